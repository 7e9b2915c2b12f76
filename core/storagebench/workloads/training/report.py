"""What training runs show: their metrics, their reports and their live panes."""

from collections.abc import Iterator

from storagebench.harness.result import Result
from storagebench.units import count_of, format_bytes, format_rate, format_seconds, format_share
from storagebench.view import (
    Block,
    LivePanes,
    LiveRow,
    Metric,
    Note,
    Pairs,
    Reading,
    Table,
    Tone,
    folded,
)
from storagebench.workloads.training.details import DatagenDetails, TrainingDetails, describe_limit
from storagebench.workloads.training.plan import PHASE

AU = Metric("au_percent", "utilization", "percent", headline=True)
SAMPLES = Metric("samples_per_second", "samples", "per_second", headline=True)
MOST = Metric("max_accelerators", "most accelerators", "count", headline=True)
FILES = Metric("files_per_second", "files written", "per_second", direction="write")
_LIVE_TRIALS = 5


def metrics(result: Result, details: TrainingDetails) -> Iterator[Reading]:
    if details.trials:
        yield MOST, details.max_accelerators
    if result.spec.get("computation-time"):
        yield AU, details.au_percent
    yield SAMPLES, details.samples_per_second


def answer(result: Result, details: TrainingDetails) -> str | None:
    au, rate = details.au_percent, details.samples_per_second
    if au is None or rate is None:
        return None
    count = count_of(details.accelerators, "accelerator")
    if not result.spec.get("computation-time"):
        return f"With no compute time, {count} read {rate:,.1f} samples a second."
    verdict = "fed" if au >= details.au_floor_percent else "could not feed"
    limit = f"; {describe_limit(details).lower()}" if details.limit else "."
    # After a full run that failed, the search may have stepped down by more than one.
    failed = {trial.accelerators for trial in details.trials if not trial.passed}
    is_most = details.limit == "storage" and verdict == "fed" and details.accelerators + 1 in failed
    most = "at most " * is_most
    return (
        f"This storage {verdict} {most}{count}: {au:.1f}% busy against a floor of "
        f"{details.au_floor_percent:g}%, at {rate:,.1f} samples a second{limit}"
    )


def report(result: Result, details: TrainingDetails) -> Iterator[Block]:
    phase = next((phase for phase in result.phases if phase.name == PHASE), None)
    if phase and details.au_percent is not None:
        rows = [
            ("Samples", SAMPLES.format(details.samples_per_second)),
            ("Really read", f"{format_bytes(phase.bytes)}, {format_rate(phase.bytes_per_second)}"),
            ("Waiting for data", format_share(details.data_wait_share)),
        ]
        if result.spec.get("computation-time"):
            au = f"{details.au_percent:.1f}% (floor {details.au_floor_percent:g}%)"
            rows.insert(0, ("Utilization", au))
        if details.accelerators > 1:
            rows.append(("Waiting for ranks", format_share(details.rank_wait_share)))
            if slowest := details.slowest:
                name = f"rank {slowest.rank}" + (f" on {slowest.host}" if slowest.host else "")
                held_up = format_seconds(slowest.held_up_seconds)
                rows.append(("Slowest", f"{name}, which cost all {held_up}"))
        yield Pairs(rows)
    if details.trials:
        trials = [
            [
                "full run" if trial.is_full_run else "trial",
                "passed" if trial.passed else "failed",
                f"{trial.accelerators:,}",
                AU.format(trial.au_percent),
                format_share(trial.cpu_share),
            ]
            for trial in details.trials
        ]
        yield Table(("Search", "", "Accelerators", "AU", "Client CPU"), trials, labels=2)
    if details.epochs:
        epochs = [
            [
                str(epoch.number),
                AU.format(epoch.au_percent),
                SAMPLES.format(epoch.samples_per_second),
                *map(
                    format_seconds,
                    (epoch.seconds, epoch.data_wait_seconds, epoch.rank_wait_seconds),
                ),
            ]
            for epoch in details.epochs
        ]
        columns = ("Epoch", "AU", "Samples", "Time", "Data wait", "Rank wait")
        note = f"{count_of(details.steps_per_epoch, 'step')} an epoch; AU leaves out the first."
        yield folded("Epochs", Table(columns, epochs), Note(note, "dim"))


def live(result: Result, details: TrainingDetails | None) -> LivePanes:
    rows: list[LiveRow | Note] = [Note("No step has been counted yet.", "dim")]
    if details and details.au_percent is not None:
        tone: Tone = "good" if details.au_percent >= details.au_floor_percent else "bad"
        slowest = details.slowest
        rows = [
            LiveRow(
                "AU", AU.format(details.au_percent), f"floor {details.au_floor_percent:g}%", tone
            ),
            LiveRow(
                "slowest",
                f"rank {slowest.rank}" if slowest else "none",
                (slowest.host or "") if slowest else "",
            ),
            LiveRow("samples", SAMPLES.format(details.samples_per_second)),
            LiveRow("data wait", format_share(details.data_wait_share)),
            LiveRow("rank wait", format_share(details.rank_wait_share)),
        ]
    elif details and details.trials:
        rows = [
            LiveRow(
                f"{trial.accelerators:,} tried",
                AU.format(trial.au_percent),
                "passed" if trial.passed else "failed",
                "good" if trial.passed else "bad",
            )
            for trial in details.trials[-_LIVE_TRIALS:]
        ]
    return LivePanes(title="Epochs", side_title="Accelerators", side_rows=rows)


def datagen_metrics(result: Result, details: DatagenDetails) -> Iterator[Reading]:
    yield FILES, details.files_per_second


def datagen_answer(result: Result, details: DatagenDetails) -> str:
    files = f"The dataset's {count_of(details.files, 'file')}"
    if not (details.files_written and result.phases):
        return f"{files} had been written before, so nothing was measured."
    rate = format_rate(result.phases[-1].bytes_per_second)
    return f"{files} are ready: this run wrote {details.files_written:,} of them, at {rate}."


def datagen_report(result: Result, details: DatagenDetails) -> Iterator[Block]:
    rate = FILES.format(details.files_per_second)
    rows = [
        ("Dataset", details.dataset),
        ("Written", f"{details.files_written:,} of {details.files:,} files, {rate}"),
    ]
    yield Pairs(rows)
    if result.partial and result.kept_data:
        yield Note("The same command goes on from here.")
