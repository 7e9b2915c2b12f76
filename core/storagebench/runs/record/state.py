"""What is known of a run after some of its events: the one fold that every view shares."""

from collections import deque
from dataclasses import dataclass, field

from storagebench.checks import Finding
from storagebench.cluster.inventory import Host
from storagebench.harness.heartbeat import Annotation
from storagebench.harness.plan import PhasePlan
from storagebench.measure.meters import Totals
from storagebench.runs.record import events
from storagebench.runs.record.timeline import SHORTEST_POINT_SECONDS, Point, Timeline

RECENT_POINTS = 120


@dataclass
class RunState:
    started: events.Started
    t: float = 0
    hosts: list[Host] = field(default_factory=list)
    sample: events.Sample = field(default_factory=lambda: events.Sample(t=0))
    # By phase or untimed stage.
    totals: dict[str, Totals] = field(default_factory=dict)
    peak_gauges: dict[str, float] = field(default_factory=dict)
    steps: list[events.StepEnded] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    facts: list[Annotation] = field(default_factory=list)
    # The whole run, coarsely, and its last minute in full.
    timeline: Timeline = field(default_factory=Timeline)
    recent: deque[Point] = field(default_factory=lambda: deque(maxlen=RECENT_POINTS))
    # What a step's end cut too short to be a point; it joins the next one.
    short_point: Point | None = None
    ended: events.Ended | None = None
    # Lines of the log that could not be read, whose counts are therefore missing.
    damaged_lines: int = 0

    def apply(self, event: events.Event) -> None:
        self.t = max(self.t, event.t)
        match event:
            case events.Sample():
                self._add_sample(event)
            case events.HostsJoined():
                self.hosts = event.hosts
            case events.StepEnded():
                self.steps.append(event)
            case events.FindingEvent():
                self.findings.append(event.finding)
            case events.FactEvent():
                self.facts.append(Annotation(event.rank, event.name, event.value))
            case events.Snapshot():
                self.totals, self.sample = event.totals, event.last_sample
                self.peak_gauges, self.timeline = event.peak_gauges, event.timeline
                self.short_point = event.short_point
            case events.Ended():
                self.ended = event
                self._close_timeline()

    def snapshot(self, milestone_offsets: list[int]) -> events.Snapshot:
        return events.Snapshot(
            t=self.t,
            totals=self.totals,
            last_sample=self.sample,
            peak_gauges=self.peak_gauges,
            timeline=self.timeline,
            short_point=self.short_point,
            milestone_offsets=milestone_offsets,
        )

    def phase_steps(self, phase: str) -> list[events.StepEnded]:
        return [ended for ended in self.steps if ended.phase == phase]

    def open_step_seconds(self, phase: str) -> float | None:
        """The clock of the phase's step in progress; after a crash, its last known reading."""
        sample = self.sample
        is_open = sample.stage == phase and sample.step == len(self.phase_steps(phase))
        return sample.step_seconds if is_open else None

    def phase_progress(self, phase: PhasePlan) -> float:
        steps = [ended.step for ended in self.phase_steps(phase.name)]
        if sum(step.complete for step in steps) >= phase.steps:
            return 1.0
        if phase.name not in self.totals:
            return 0.0
        if phase.planned_bytes:
            share = self.totals[phase.name].storage_bytes / phase.planned_bytes
        elif phase.planned_seconds:
            seconds = sum(step.seconds for step in steps)
            share = (seconds + (self.open_step_seconds(phase.name) or 0)) / phase.planned_seconds
        else:
            share = self.sample.gauges.get("progress", 0)
        return min(share, 1.0)

    @property
    def progress(self) -> float:
        phases = self.started.plan.phases
        return sum(map(self.phase_progress, phases)) / len(phases)

    def _add_sample(self, sample: events.Sample) -> None:
        interval = Totals()
        for stage, totals in sample.totals.items():
            self.totals.setdefault(stage, Totals()).merge(totals)
            interval.merge(totals)
        seconds = sample.reach_t - self.sample.reach_t
        point = Point.of(sample.reach_t, seconds, sample.stage, interval)
        self.short_point = self.short_point.joined(point) if self.short_point else point
        if self.short_point.seconds >= SHORTEST_POINT_SECONDS:
            self.timeline.add(self.short_point)
            self.recent.append(self.short_point)
            self.short_point = None
        for name, value in sample.gauges.items():
            self.peak_gauges[name] = max(value, self.peak_gauges.get(name, value))
        self.sample = sample

    def _close_timeline(self) -> None:
        if (rest := self.short_point) is None:
            return
        self.short_point = None
        for points in (self.timeline.points, self.recent):
            points.append(points.pop().joined(rest) if points else rest)
