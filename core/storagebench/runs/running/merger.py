"""Merging the ranks' reports into events whose size does not grow with the number of ranks."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from storagebench.harness.heartbeat import HEARTBEAT_SECONDS, RankReport, Stage
from storagebench.harness.result import RankRow, ReaderRow, Step
from storagebench.measure.load import HOST_COUNTERS
from storagebench.measure.meters import (
    ERRORS,
    HIDDEN_REQUESTS,
    HIDDEN_RETRIES,
    READ_REQUESTS,
    RETRIES,
    WRITE_REQUESTS,
    Totals,
    add_counters,
)
from storagebench.runs.record.events import RankProgress, Sample, StepEnded
from storagebench.runs.running.packing import PackedReport, Unpacker
from storagebench.units import NS_PER_SECOND

SLOWEST_SHOWN = 8


@dataclass(slots=True)
class _RankInStep:
    host: str
    totals: Totals = field(default_factory=Totals)
    clock_ns: int = 0
    done: bool = False


class _OpenStep:
    def __init__(self) -> None:
        self.ranks: dict[int, _RankInStep] = {}
        self.idle_ranks: set[int] = set()
        self.closed_ranks = 0
        self.hosts: dict[str, dict[str, int]] = {}
        # A rank that leaves the barrier late is timed from when the first on its host left.
        self._started_ns_by_host: dict[str, int] = {}

    def add(self, heartbeat: RankReport, host: str) -> None:
        self.closed_ranks += heartbeat.last
        counters = heartbeat.totals.counters
        if "load.clock_us" in counters:
            own = {name: n for name, n in counters.items() if name.startswith(HOST_COUNTERS)}
            add_counters(self.hosts.setdefault(host, {}), own)
        if heartbeat.idle:
            self.idle_ranks.add(heartbeat.rank)
            return
        rank = self.ranks.get(heartbeat.rank) or self.ranks.setdefault(
            heartbeat.rank, _RankInStep(host)
        )
        add_counters(rank.totals.counters, counters)
        if heartbeat.started_ns is not None:
            rank.clock_ns, rank.done = heartbeat.clock_ns, heartbeat.done
            if heartbeat.started_ns < self._started_ns_by_host.get(host, heartbeat.started_ns + 1):
                self._started_ns_by_host[host] = heartbeat.started_ns

    def seconds(self, rank: _RankInStep) -> float:
        started_ns = self._started_ns_by_host.get(rank.host, rank.clock_ns)
        return max(rank.clock_ns - started_ns, 0) / NS_PER_SECOND

    def slowest_ranks(self) -> list[RankProgress]:
        progresses = (
            _Progress(rank.done, rank.totals.storage_bytes, self.seconds(rank), number, rank.host)
            for number, rank in self.ranks.items()
        )
        return _slowest(progresses)

    def slowest_hosts(self) -> list[RankProgress]:
        by_host: dict[str, list[_RankInStep]] = {}
        for rank in self.ranks.values():
            by_host.setdefault(rank.host, []).append(rank)
        return _slowest(
            _Progress(
                all(rank.done for rank in ranks),
                sum(rank.totals.storage_bytes for rank in ranks),
                max(map(self.seconds, ranks)),
                None,
                host,
            )
            for host, ranks in by_host.items()
        )


class _Progress(NamedTuple):
    done: bool
    bytes: int
    seconds: float
    rank: int | None
    host: str


def _slowest(progresses: Iterable[_Progress]) -> list[RankProgress]:
    """The slowest first: unfinished ones by fewest bytes, then finished ones by longest time."""
    slowest = heapq.nsmallest(
        SLOWEST_SHOWN,
        progresses,
        key=lambda one: (one.done, -one.seconds if one.done else one.bytes),
    )
    return [RankProgress(**progress._asdict()) for progress in slowest]


def _rank_row(number: int, rank: _RankInStep, seconds: float) -> RankRow:
    totals = rank.totals
    requests = totals[READ_REQUESTS] + totals[WRITE_REQUESTS]
    readers = {int(name.split(".")[1]) for name in totals.counters if name.startswith("reader.")}
    return RankRow(
        rank=number,
        host=rank.host,
        bytes=totals.storage_bytes,
        seconds=seconds,
        requests=None if totals[HIDDEN_REQUESTS] else requests,
        retries=None if totals[HIDDEN_RETRIES] else totals[RETRIES],
        errors=totals[ERRORS],
        readers=[
            ReaderRow(
                reader=reader,
                bytes=totals[f"reader.{reader}.bytes"],
                requests=totals[f"reader.{reader}.requests"],
                call_seconds=totals[f"reader.{reader}.call_ns"] / NS_PER_SECOND,
            )
            for reader in sorted(readers)
        ],
    )


class Merger:
    """Adds up the ranks' reports into samples, and into a `StepEnded` once all have left a step."""

    def __init__(self, size: int) -> None:
        self.host_of: dict[int, str] = {}
        self._size = size
        self._unpacker = Unpacker(size)
        self._totals: dict[str, Totals] = {}
        self._gauges: dict[int, dict[str, float]] = {}
        self._open_steps: dict[Stage, _OpenStep] = {}
        self._untimed_stage = "start-up"
        self._untimed_seconds: dict[str, float] = {}
        self._setup_seconds = 0.0
        self._timing_began = False
        self._reported_t = 0.0

    def unpack(self, packed: PackedReport) -> RankReport:
        """Unpack a report for `add`. Its packed entries go into the next sample."""
        return self._unpacker.unpack(packed)

    def add(self, heartbeat: RankReport, t: float) -> StepEnded | None:
        """Merge a rank's report, and return the step that it completes, if any."""
        stage, self._reported_t = heartbeat.stage, t
        totals = self._totals.get(stage.name) or self._totals.setdefault(stage.name, Totals())
        totals.merge(heartbeat.totals)
        self._gauges[heartbeat.rank] = heartbeat.gauges
        if heartbeat.rank == 0:
            self._follow_rank_zero(heartbeat, t)
        if stage.step is None:
            return None
        step = self._open_steps.get(stage) or self._open_steps.setdefault(stage, _OpenStep())
        step.add(heartbeat, self.host_of[heartbeat.rank])
        return self._end_step(stage, t) if step.closed_ranks == self._size else None

    def end_open_steps(self, t: float) -> list[StepEnded]:
        """End the unfinished steps of an interrupted run with what they had reached."""
        return [self._end_step(stage, t) for stage in list(self._open_steps)]

    def sample(self, t: float) -> Sample:
        totals, self._totals = self._totals, {}
        for name, packed in self._unpacker.drain().items():
            totals.setdefault(name, Totals()).merge(packed)
        stage, step = next(iter(self._open_steps.items()), (Stage(self._untimed_stage), None))
        return Sample(
            t=t,
            # Time goes on while the ranks are silent.
            counted_t=max(self._reported_t, t - HEARTBEAT_SECONDS),
            stage=stage.name,
            step=stage.step,
            step_seconds=max(map(step.seconds, step.ranks.values()), default=0) if step else None,
            totals=totals,
            gauges=self._merged_gauges(),
            slowest_ranks=step.slowest_ranks() if step else [],
            slowest_hosts=step.slowest_hosts() if step else [],
            setup_seconds=self._setup_seconds,
            untimed_seconds=dict(self._untimed_seconds),
        )

    def _follow_rank_zero(self, heartbeat: RankReport, t: float) -> None:
        seconds = heartbeat.interval_ns / NS_PER_SECOND
        self._untimed_seconds.setdefault("start-up", max(t - seconds, 0))
        if heartbeat.stage.step is not None:
            self._timing_began = True
            return
        name = self._untimed_stage = heartbeat.stage.name
        self._untimed_seconds[name] = self._untimed_seconds.get(name, 0) + seconds
        if not self._timing_began:
            self._setup_seconds = sum(self._untimed_seconds.values())

    def _merged_gauges(self) -> dict[str, float]:
        values_by_name: defaultdict[str, list[float]] = defaultdict(lambda: [0])
        for gauges in self._gauges.values():
            for name, value in gauges.items():
                values_by_name[name].append(value)
        return {
            name: max(values) if name.startswith("max.") else sum(values)
            for name, values in values_by_name.items()
        }

    def _end_step(self, stage: Stage, t: float) -> StepEnded:
        step = self._open_steps.pop(stage)
        rows = [_rank_row(n, rank, step.seconds(rank)) for n, rank in sorted(step.ranks.items())]
        done_seconds = [step.seconds(rank) for rank in step.ranks.values() if rank.done]
        ended = Step(
            bytes=sum(row.bytes for row in rows),
            seconds=max((row.seconds for row in rows), default=0),
            first_done_seconds=min(done_seconds, default=None),
            complete=len(done_seconds) + len(step.idle_ranks) == self._size,
        )
        return StepEnded(t=t, phase=stage.name, step=ended, ranks=rows, hosts=step.hosts)
