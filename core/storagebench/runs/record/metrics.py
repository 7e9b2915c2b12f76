"""Results as Prometheus metrics: a file for finished runs, and a server for running ones."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import get_args

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.registry import Collector

from storagebench.checks import Outcome
from storagebench.errors import BadSetting
from storagebench.harness.labels import metric_key
from storagebench.harness.result import Latency, Result, Status, Traffic
from storagebench.harness.spec import listen_address
from storagebench.runs.record.answer import why_untrusted
from storagebench.runs.record.figures import figures_of
from storagebench.runs.record.folder import RunFolder
from storagebench.runs.record.summary import build_result
from storagebench.view import MetricUnit

# 1, 2.5 and 5 in each decade from 10 us to 500 s. They are fixed, so that runs can be summed.
_BOUNDS_SECONDS = [float(f"{step}e{power}") for power in range(-5, 3) for step in (1, 2.5, 5)]
# A figure's family by its unit, and the factor that gives Prometheus's base unit.
_FIGURE_FAMILIES: dict[MetricUnit, tuple[str, float]] = {
    "bytes_per_second": ("figure_bytes_per_second", 1),
    "seconds": ("figure_seconds", 1),
    "per_second": ("figure_per_second", 1),
    "share": ("figure_ratio", 1),
    "percent": ("figure_ratio", 0.01),
    "ratio": ("figure_ratio", 1),
    "slowdown": ("figure_ratio", 1),
    "count": ("figure", 1),
}
_HELP = {
    "run_info": "Always 1; the labels describe the run.",
    "run_status": "1 for the run's status, 0 for the others.",
    "run_start_timestamp_seconds": "When the run started.",
    "run_duration_seconds": "How long the run has taken.",
    "run_progress_ratio": "The share of the plan that is done.",
    "findings": "The number of checks with each outcome.",
    "diagnosis_info": "Always 1; the label names what limited the run.",
    "phase_bytes": "Payload moved in a timed phase.",
    "phase_duration_seconds": "Timed seconds of a phase.",
    "io_bytes": "Payload moved in timed phases.",
    "io_operations": "Operations finished in timed phases.",
    "io_latency_seconds": "Latency of one operation.",
} | {name: "A figure, by its key for --figure." for name, _ in _FIGURE_FAMILIES.values()}
_TYPES = {"io_bytes": "counter", "io_operations": "counter", "io_latency_seconds": "histogram"}

# A family's name, the sample's suffix, its own labels and its value.
_Sample = tuple[str, str, dict[str, str], float]


def openmetrics_text(results: Sequence[Result]) -> bytes:
    """Finished runs as gauges and histograms, which Prometheus's older text format reads too."""
    distinct = {result.id: result for result in results}.values()
    registry = _registry(lambda: _families((result, _samples(result)) for result in distinct))
    return bytes(generate_latest(registry))  # type: ignore[no-untyped-call]


@contextmanager
def serve_metrics(address: str, folders: Sequence[RunFolder]) -> Iterator[None]:
    """Serve the metrics of whichever of these runs has started last."""
    host, port = listen_address(address)
    try:
        server, thread = start_http_server(port, host, _registry(_LiveRun(folders).families))
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "that is no host name"
        message = f"Cannot serve metrics on {host} port {port}: {cause}."
        remedy = "Give --metrics-listen a free port, on an address of this host."
        raise BadSetting("metrics-listen", message, remedy) from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


class _LiveRun:
    """Follows the event logs when it is scraped, as any other view does."""

    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self._readers = [folder.reader() for folder in folders]
        self._lock = threading.Lock()

    def families(self) -> list[Metric]:
        with self._lock:
            while len(self._readers) > 1 and self._readers[1].advance(0):
                del self._readers[0]
            if (state := self._readers[0].advance()) is None:
                return []
            result = build_result(state)
            samples = [*_samples(result), ("run_progress_ratio", "", {}, state.progress)]
        for labels, side in _traffic(result):
            samples.append(("io_bytes", "_total", labels, side.bytes))
            samples.append(("io_operations", "_total", labels, side.ops))
        return _families([(result, samples)])


def _registry(families: Callable[[], list[Metric]]) -> CollectorRegistry:
    class Families(Collector):
        def collect(self) -> list[Metric]:
            return families()

    registry = CollectorRegistry()
    registry.register(Families())
    return registry


def _families(runs: Iterable[tuple[Result, Iterable[_Sample]]]) -> list[Metric]:
    families: dict[str, Metric] = {}
    for result, samples in runs:
        # The prefix keeps users' keys apart from ours and from Prometheus's own, such as job.
        common = {f"label_{metric_key(key)}": value for key, value in result.labels.items()}
        common |= {"run": result.id, "workload": result.workload}
        for name, suffix, labels, value in samples:
            if name not in families:
                kind = _TYPES.get(name, "gauge")
                families[name] = Metric(f"storagebench_{name}", _HELP[name], kind)
            families[name].add_sample(families[name].name + suffix, common | labels, value)
    return list(families.values())


def _samples(result: Result) -> Iterator[_Sample]:
    targets = ", ".join(target.location for target in result.plan.targets)
    about = {"version": result.version, "title": result.plan.title, "target": targets}
    yield "run_info", "", about | {"preset": result.preset or ""}, 1
    for status in get_args(Status):
        yield "run_status", "", {"status": status}, float(status == result.status)
    started = datetime.fromisoformat(result.started_at)
    yield "run_start_timestamp_seconds", "", {}, started.timestamp()
    yield "run_duration_seconds", "", {}, result.elapsed_seconds
    for outcome in Outcome:
        count = sum(finding.outcome is outcome for finding in result.findings)
        yield "findings", "", {"outcome": outcome.value}, count
    if result.diagnosis:
        yield "diagnosis_info", "", {"cause": result.diagnosis.cause}, 1
    for phase in result.phases:
        yield "phase_bytes", "", {"phase": phase.name}, phase.bytes
        yield "phase_duration_seconds", "", {"phase": phase.name}, phase.seconds
    # The figures of a run that broke off or miscounted must not be charted beside sound ones.
    if result.status in ("running", "completed") and not why_untrusted(result):
        for figure, value in figures_of(result).items():
            name, factor = _FIGURE_FAMILIES[figure.unit]
            yield name, "", {"figure": figure.key}, value * factor
    for labels, side in _traffic(result):
        yield from _histogram(labels, side.latency_seconds)


def _traffic(result: Result) -> Iterator[tuple[dict[str, str], Traffic]]:
    for name, tier in result.tiers.items():
        if not tier.modelled:
            for direction, traffic in tier.by_direction.items():
                yield {"tier": name, "direction": direction}, traffic


def _histogram(labels: dict[str, str], latency: Latency) -> Iterator[_Sample]:
    for bound in (*_BOUNDS_SECONDS, float("inf")):
        within = sum(count for upper, count in latency.buckets if upper <= bound)
        limit = str(bound).replace("inf", "+Inf")
        yield "io_latency_seconds", "_bucket", labels | {"le": limit}, within
    yield "io_latency_seconds", "_count", labels, within
    yield "io_latency_seconds", "_sum", labels, (latency.mean or 0) * latency.count
