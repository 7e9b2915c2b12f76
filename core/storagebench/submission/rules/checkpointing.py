"""The checkpointing rules that need a finished run. `mlperf.checkpoint_rules` has the others."""

from itertools import pairwise

from storagebench.checks import Outcome
from storagebench.mlperf.checkpoint_rules import SYNC_CLOCKS
from storagebench.mlperf.editions import Division, Edition
from storagebench.mlperf.rulebook import (
    MissingInput,
    Rulebook,
    Ruling,
    Rulings,
    Scope,
    check_each,
    known,
    require,
)
from storagebench.submission.dlio_runs import CheckpointRun
from storagebench.submission.rules.shared import RESTORE, separate_filesystems
from storagebench.submission.workloads import CheckpointDir

RULES = Rulebook()
MAX_GAP_SECONDS = 30


def _gap_seconds(earlier: CheckpointRun, later: CheckpointRun) -> float:
    return (later.started.time - earlier.ended.time).total_seconds()


def _describe_gap(earlier: CheckpointRun, later: CheckpointRun) -> str:
    seconds = _gap_seconds(earlier, later)
    return f"{seconds:.1f} s from {earlier.ended.source} to {later.started.source}"


def _write_and_read_runs(
    workload: CheckpointDir,
) -> tuple[CheckpointRun, CheckpointRun] | None:
    """The write run and the read run after it, if the result is split."""
    pairs = pairwise(workload.runs)
    return next(((a, b) for a, b in pairs if not a.counts.reads and not b.counts.writes), None)


@RULES.add(
    "2.1.24",
    "The checkpoint runs follow one another without a pause.",
    Scope.CHECKPOINT_FOLDER,
    "Start the second command as soon as the first ends.",
)
def checkpoint_gap(workload: CheckpointDir) -> Rulings:
    """The time between two checkpoint runs must be shorter than the longer of them."""

    def check(pair: tuple[CheckpointRun, CheckpointRun]) -> Rulings:
        longer = max((run.ended.time - run.started.time).total_seconds() for run in pair)
        yield require(
            _gap_seconds(*pair) < longer,
            "The pause before this run is longer than a run.",
            f"under {longer:.0f} s",
            _describe_gap(*pair),
            path=pair[1].path,
        )

    yield from check_each(check, pairwise(workload.runs))


@RULES.add(
    "4.4.2",
    "Checkpoints and results are on different file systems.",
    Scope.CHECKPOINT_RUN,
    "Put --results-dir on another file system than the one under test.",
    only=Edition.V3,
)
def checkpoint_filesystems(run: CheckpointRun) -> Rulings:
    """As rule 3.4.2, for the checkpoint folder."""
    yield from separate_filesystems(run, "checkpoint_folder")


@RULES.add(
    "4.7.1",
    "Reading starts within 30 seconds of the last write.",
    Scope.CHECKPOINT_FOLDER,
    "Start the read command from a script, straight after clearing the caches.",
    only=Edition.V3,
)
def handover_gap(workload: CheckpointDir) -> Rulings:
    """When writes and reads are separate commands, the reads start at most 30 seconds after the
    writes end, and the two do not overlap. The finding names the timestamps used. A negative gap
    is taken for clock skew and warns, unless the summaries too overlap by more than 30 seconds.
    So does an excess that the tool's start-up time could explain."""
    if (pair := _write_and_read_runs(workload)) is None:
        return
    write, read = pair
    gap, found = _gap_seconds(*pair), _describe_gap(*pair)
    expected = f"0 to {MAX_GAP_SECONDS} s"
    if gap < 0:
        overlap = known(lambda: (write.summary.end - read.summary.start).total_seconds()) or 0
        is_forbidden = overlap > MAX_GAP_SECONDS and write.division is Division.CLOSED
        outcome = Outcome.FAIL if is_forbidden else Outcome.WARNING
        problem = "Reads are dated before the writes end: they overlap, or the clocks differ."
        yield Ruling(outcome, problem, expected, found, read.path, SYNC_CLOCKS)
        return
    launched = known(lambda: (read.named_time - write.ended.time).total_seconds())
    may_be_start_up = (
        not read.metadata.has("started")
        and launched is not None
        and 0 <= launched <= MAX_GAP_SECONDS
    )
    yield require(
        gap <= MAX_GAP_SECONDS,
        "The reads start more than 30 seconds after the writes end.",
        expected,
        found,
        otherwise=Outcome.WARNING if may_be_start_up else Outcome.FAIL,
        path=read.path,
    )


@RULES.add(
    "4.7.2", "The total time can be worked out.", Scope.CHECKPOINT_FOLDER, RESTORE, only=Edition.V3
)
def total_time(workload: CheckpointDir) -> Rulings:
    """The time from the first write's start to the last read's end is reported. It has no limit,
    but the summaries must give it."""
    if workload.runs:
        first, last = workload.runs[0].summary, workload.runs[-1].summary
        seconds = known(lambda: (last.end - first.start).total_seconds())
        problem = "The summaries' start and end give no total time."
        found = "nothing" if seconds is None else f"{seconds:.1f} s"
        remedy = None
        if seconds is not None and seconds < 0:
            problem = "The last run ends before the first starts: the hosts' clocks may differ."
            remedy = SYNC_CLOCKS
        expected = "a start before the end"
        yield require(seconds and seconds > 0, problem, expected, found, remedy=remedy)


@RULES.add(
    "4.7.3",
    "The declared remap time fits the runs.",
    Scope.CHECKPOINT_FOLDER,
    "Declare the real remap time, and remap the storage between the write and read commands.",
)
def remap_time(workload: CheckpointDir) -> Rulings:
    """Storage that another host cannot read at once declares that delay. The gap between the write
    and read commands must be at least half of it. v2.0 adds the delay to the read time but has no
    key for it, so there a person must look."""
    description = workload.description
    if not description.has("remap_seconds") and workload.edition is Edition.V2:
        if not (description.simultaneous_write and description.simultaneous_read):
            remedy = "State the remap time in the PDF, and add it to the read time."
            raise MissingInput(
                "The storage is not shared, and v2.0 has no key for its remap time.", remedy=remedy
            )
        yield Ruling(Outcome.PASS, "", "no remap time", "shared storage")
    elif (declared := description.remap_seconds) == 0:
        yield Ruling(Outcome.PASS, "", "no remap time", 0)
    elif pair := _write_and_read_runs(workload):
        holds = _gap_seconds(*pair) >= declared / 2
        problem = "The reads began too soon for the declared remap time."
        yield require(holds, problem, f"at least {declared / 2:g} s", _describe_gap(*pair))
    else:
        reason = "A remap time is declared, but writes and reads are not separate commands."
        raise MissingInput(reason, remedy="Confirm that no remap was needed for this result.")


@RULES.add(
    "4.7.4",
    "The description says how hosts share the storage.",
    Scope.CHECKPOINT_FOLDER,
    "State the three flags under capabilities (shared_capabilities in v2.0).",
)
def shared_access(workload: CheckpointDir) -> Rulings:
    """The system description says whether several hosts can use the storage, and whether they can
    write and read at the same time. In v3.0 a false simultaneous flag is flagged. v2.0 has no
    schema, so flags that are stated in another way are left to a person."""
    description = workload.description
    description.require_readable()
    flags = ["multi_host", "simultaneous_write", "simultaneous_read"]
    stated = [flag for flag in flags if description.has(flag)]
    if workload.edition is Edition.V2 and stated != flags and all(map(description.mentions, flags)):
        reason = "The sharing flags are not true or false in the place where the example has them."
        raise MissingInput(reason, description.path, "Read them yourself: v2.0 has no schema.")
    if stated != flags or workload.edition is Edition.V2:
        yield require(
            stated == flags, "A sharing flag is missing.", flags, stated, path=description.path
        )
        return
    found = [description.simultaneous_write, description.simultaneous_read]
    yield require(
        all(found),
        "Hosts cannot write and read at the same time, so the result is listed as Failover.",
        [True, True],
        found,
        otherwise=Outcome.WARNING,
        path=description.path,
        remedy="Nothing, if that is so; the remap time must then be declared.",
    )
