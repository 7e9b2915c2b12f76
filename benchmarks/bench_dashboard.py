"""What the dashboard costs a run, and how quickly it opens a long one."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle
from pathlib import Path

from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from benchmarks.terminal import OnTerminal
from storagebench.harness.heartbeat import HEARTBEAT_SECONDS
from storagebench.runs.record import events
from storagebench.runs.record.event_log import SNAPSHOT_SECONDS
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.state import RunState
from storagebench.runs.record.timeline import MAX_POINTS
from storagebench.units import format_bytes, format_rate
from storagebench_tui.watch import Watch

CHECKPOINTING = (
    "checkpointing run --checkpoint-size 1GiB --num-processes 2 --num-checkpoints-write 1 "
    "--time-between-checkpoints 0"
)
KVCACHE = "kvcache run --preset quickstart --duration 10"
DAY_SECONDS = 86_400
_RUN_NUMBERS = count()


def _run(command: str, scratch: Path, *flags: str) -> RunFolder:
    results = scratch / f"runs-{next(_RUN_NUMBERS)}"
    places = ("--target", scratch / "data", "--results-dir", results)
    terminal = OnTerminal(*command.split(), *places, *flags)
    if "--no-ui" not in flags:
        terminal.answer(" Play", "q")
    code, printed = terminal.finish()
    if code:
        raise RuntimeError(printed)
    return RunFolder(next(results.glob("*/result.json")).parent)


def _throughput(scratch: Path, *flags: str) -> float:
    phases = _run(CHECKPOINTING, scratch, *flags).result().phases
    return sum(phase.bytes for phase in phases) / sum(phase.seconds for phase in phases)


def _stretched_to_a_day(source: RunFolder, folder: RunFolder) -> None:
    """The source's samples over and over, with a full-sized snapshot each minute."""
    lines = source.events_path.read_bytes().splitlines(keepends=True)
    started, *parsed = map(events.EVENT_ADAPTER.validate_json, lines)
    samples = [one for one in parsed if isinstance(one, events.Sample) and one.step is not None]
    state = RunState(started)
    for number, sample in zip(range(1, MAX_POINTS + 1), cycle(samples)):
        state.apply(sample.model_copy(update={"t": number * HEARTBEAT_SECONDS}))

    def after_time(event: events.Event) -> bytes:
        return event.model_dump_json(exclude={"type", "t"}).encode()[1:]

    bodies, snapshot = cycle([after_time(one) for one in samples]), after_time(state.snapshot([]))
    folder.path.mkdir()
    with folder.events_path.open("wb") as log:
        log.write(lines[0])
        for number in range(1, round(DAY_SECONDS / HEARTBEAT_SECONDS) + 1):
            t = number * HEARTBEAT_SECONDS
            log.write(b'{"type":"sample","t":%.1f,%s\n' % (t, next(bodies)))
            if t % SNAPSHOT_SECONDS == 0:
                log.write(b'{"type":"snapshot","t":%.1f,%s\n' % (t, snapshot))


def _seconds_to_frame(watch: Watch, t: float | None) -> float:
    before = time.perf_counter()
    frame = watch.frame(0, t)
    seconds = time.perf_counter() - before
    if frame is None or abs(frame.state.t - (t or DAY_SECONDS)) > HEARTBEAT_SECONDS:
        raise RuntimeError(f"The log did not open at {t}.")
    return seconds


def against_headless(scratch: Path) -> Iterator[Figure]:
    pairs = alternate(partial(_throughput, scratch), partial(_throughput, scratch, "--no-ui"))
    shown, headless = map(format_rate, medians(pairs))
    yield ratio_figure(
        "throughput with the dashboard open, against headless",
        pairs,
        f"1 GiB written and read by 2 ranks, on a 120x36 terminal: {shown} against {headless}",
        at_least=0.97,
    )


def watching(scratch: Path) -> Iterator[Figure]:
    source = _run(KVCACHE, scratch)
    result = source.result()
    yield Figure(
        "the dashboard's share of one core",
        100 * result.dashboard_cpu_seconds / result.elapsed_seconds,
        "%",
        f"all panes of a KV run at 120x36: "
        f"{result.dashboard_cpu_seconds:.2f} s of CPU in {result.elapsed_seconds:.1f} s",
        at_most=15,
    )
    day = RunFolder(scratch / "day")
    _stretched_to_a_day(source, day)
    log = f"a {format_bytes(day.events_path.stat().st_size)} log of that run's samples repeated"
    opening = statistics.median(_seconds_to_frame(Watch([day]), None) for _ in range(5))
    yield Figure("opening a 24-hour run", opening, " s", f"{log}, in the page cache", at_most=0.5)
    watch = Watch([day])
    watch.frame(0)
    seeks = [_seconds_to_frame(watch, DAY_SECONDS * share) for share in (0.9, 0.1, 0.5, 0.33)]
    yield Figure("seeking in it", max(seeks), " s", "the slowest of four jumps", at_most=0.5)


def measure() -> Iterator[Figure]:
    with scratch_folder() as scratch:
        yield from against_headless(scratch)
        yield from watching(scratch)
