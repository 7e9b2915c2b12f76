"""A run's course over time, in a bounded number of points however long it runs."""

from dataclasses import dataclass, field

from storagebench.harness.heartbeat import HEARTBEAT_SECONDS
from storagebench.measure.meters import Totals, add_counters

MAX_POINTS = 240
# Bytes are counted when their call ends, so a shorter interval can show a rate never reached.
SHORTEST_POINT_SECONDS = 0.9 * HEARTBEAT_SECONDS
_UNCHARTED = ("reader.", "load.")
_CHARTED_LATENCIES = ("storage.", "cpu.", "gpu.", "requests")


@dataclass(slots=True)
class Point:
    """An interval that ends at `t`. Latencies are those of its slowest half-second."""

    t: float
    seconds: float
    stage: str
    counters: dict[str, int]
    p50_seconds: dict[str, float]
    p99_seconds: dict[str, float]
    max_seconds: dict[str, float]

    @classmethod
    def of(cls, t: float, seconds: float, stage: str, totals: Totals) -> "Point":
        counters = {n: v for n, v in totals.counters.items() if v and not n.startswith(_UNCHARTED)}
        point = cls(t, seconds, stage, counters, {}, {}, {})
        for name, histogram in totals.histograms.items():
            if name.startswith(_CHARTED_LATENCIES):
                for percent, values in ((50, point.p50_seconds), (99, point.p99_seconds)):
                    if (value := histogram.percentile_seconds(percent)) is not None:
                        values[name] = value
                point.max_seconds[name] = histogram.max_ns / 1e9
        return point

    def rate(self, counter: str) -> float:
        return self.counters.get(counter, 0) / self.seconds if self.seconds else 0.0

    def joined(self, later: "Point") -> "Point":
        counters = dict(self.counters)
        add_counters(counters, later.counters)
        return Point(
            later.t,
            self.seconds + later.seconds,
            self.stage if self.seconds > later.seconds else later.stage,
            counters,
            _larger(self.p50_seconds, later.p50_seconds),
            _larger(self.p99_seconds, later.p99_seconds),
            _larger(self.max_seconds, later.max_seconds),
        )


def _larger(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
    return first | {name: max(value, first.get(name, 0)) for name, value in second.items()}


@dataclass(slots=True)
class Timeline:
    points: list[Point] = field(default_factory=list)
    samples_per_point: int = 1
    samples_in_last: int = 0

    def add(self, point: Point) -> None:
        if 0 < self.samples_in_last < self.samples_per_point:
            self.points[-1] = self.points[-1].joined(point)
            self.samples_in_last += 1
            return
        if len(self.points) == MAX_POINTS:
            pairs = zip(self.points[::2], self.points[1::2], strict=True)
            self.points = [first.joined(second) for first, second in pairs]
            self.samples_per_point *= 2
        self.points.append(point)
        self.samples_in_last = 1
