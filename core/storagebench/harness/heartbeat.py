"""What a rank tells its supervisor, and the thread that tells it twice a second."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import JsonValue

from storagebench.cluster.group import Group
from storagebench.measure.load import LoadProbe
from storagebench.measure.meters import Meters, Totals, add_counters

HEARTBEAT_SECONDS = 0.5
# The fact in which rank 0 records `Store.describe`.
STORE_FACT = "store"
BETWEEN_STEPS = "between steps"


def seconds_to_next_heartbeat(offset_seconds: float = 0) -> float:
    """Time to the next report. Ranks share a schedule, so each sample has one report from each."""
    return HEARTBEAT_SECONDS - (time.time() - offset_seconds) % HEARTBEAT_SECONDS


class Stage(NamedTuple):
    """A timed step of a phase, counted from 0; or, without `step`, untimed work."""

    name: str
    step: int | None = None


@dataclass(slots=True)
class RankReport:
    rank: int
    stage: Stage
    # How long the rank has been in `stage` since its last report.
    interval_ns: int
    # What was counted since the rank's last report, all of it within `stage`.
    totals: Totals
    gauges: dict[str, float]
    # False if the rank is neither advancing nor waiting on purpose.
    progressing: bool
    # This host's monotonic clock: when the step began, and now or when it ended.
    started_ns: int | None
    clock_ns: int
    done: bool
    idle: bool
    # The stage's last report from this rank.
    last: bool


class Annotation(NamedTuple):
    """A value that a rank passes to its workload's summary. Stored whole, so keep it small."""

    rank: int
    name: str
    value: JsonValue


class Reporter:
    """Sends a rank's counters to the supervisor, twice a second and at each change of stage."""

    def __init__(
        self, group: Group, meters: Meters, probe: LoadProbe, pack: Callable[[RankReport], object]
    ) -> None:
        self.stage = Stage("setup")
        self.waiting = False
        self.advanced = False
        self.started_ns: int | None = None
        self.ended_ns: int | None = None
        self._reported_ns = time.monotonic_ns()
        self._idle = False
        self._group = group
        self._meters = meters
        self.probe = probe
        self._pack = pack
        self._lock = threading.RLock()
        self._closed = threading.Event()
        threading.Thread(target=self._keep_reporting, name="report", daemon=True).start()

    def enter(self, stage: Stage, *, idle: bool = False) -> None:
        """Close the present stage, with everything counted so far, and begin another."""
        with self._lock:
            self.advanced = True
            self._report(last=True)
            self.stage, self.started_ns, self.ended_ns = stage, None, None
            self._idle = idle

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._report(last=True)

    def _keep_reporting(self) -> None:
        while not self._closed.wait(seconds_to_next_heartbeat()):
            with self._lock:
                if not self._closed.is_set():
                    self._report(last=False)

    def _report(self, *, last: bool) -> None:
        # Read before draining: a report that says "done" must hold all of the step's bytes.
        started_ns, ended_ns = self.started_ns, self.ended_ns
        totals = self._meters.drain()
        advanced, self.advanced = self.advanced or bool(totals.counters), False
        before_ns, self._reported_ns = self._reported_ns, time.monotonic_ns()
        add_counters(totals.counters, self.probe.counters())
        heartbeat = RankReport(
            rank=self._group.rank,
            stage=self.stage,
            interval_ns=self._reported_ns - before_ns,
            totals=totals,
            gauges=self._meters.gauges() | self.probe.gauges(),
            progressing=advanced or self.waiting,
            started_ns=started_ns,
            clock_ns=ended_ns or self._reported_ns,
            done=ended_ns is not None,
            idle=self._idle,
            last=last,
        )
        self._group.send(self._pack(heartbeat))
