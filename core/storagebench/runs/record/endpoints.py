"""A result's figures for each endpoint of an object store."""

from storagebench.harness.result import EndpointRow, Latency, Phase, Traffic
from storagebench.measure.meters import RETRIES, Direction, Totals
from storagebench.runs.record.call_times import merged
from storagebench.storage.s3.endpoints import ENDPOINT_MARK
from storagebench.units import ratio


def endpoint_rows(
    phases: list[Phase], by_stage: dict[str, Totals], timed: Totals, configured: object
) -> list[EndpointRow]:
    """A row for each configured endpoint, used or not."""
    used = {name.partition(ENDPOINT_MARK)[2] for name in timed.counters} - {""}
    listed = list(map(str, configured)) if isinstance(configured, list) else []
    return [_row(url, phases, by_stage, timed) for url in listed + sorted(used - set(listed))]


def untimed_retries(
    phases: list[Phase], by_stage: dict[str, Totals], preflight_retries: object
) -> dict[str, int]:
    """Requests that were repeated outside the timed steps, for each stage that had any."""
    timed = {phase.name for phase in phases}
    counts = {"preflight": preflight_retries} if isinstance(preflight_retries, int) else {}
    counts |= {name: by_stage[name][RETRIES] for name in by_stage if name not in timed}
    return {name: count for name, count in counts.items() if count}


def _row(url: str, phases: list[Phase], by_stage: dict[str, Totals], timed: Totals) -> EndpointRow:
    suffix = ENDPOINT_MARK + url

    def traffic(direction: Direction) -> Traffic:
        # The same time as the storage tier's, so that the endpoints' rates add up to its rate.
        moving = [p for p in phases if by_stage[p.name][f"storage.{direction}.bytes"]]
        seconds = sum(phase.seconds for phase in moving)
        moved_bytes = timed[f"{direction}.bytes{suffix}"]
        latency = Latency.of(merged(timed, direction + suffix))
        return Traffic(
            bytes=moved_bytes,
            ops=latency.count,
            bytes_per_second=ratio(moved_bytes, seconds),
            latency_seconds=latency,
        )

    hidden = timed["hidden" + suffix]
    return EndpointRow(
        endpoint=url,
        requests=None if hidden else timed["requests" + suffix],
        retries=None if hidden else timed["retries" + suffix],
        errors=timed["errors" + suffix],
        write=traffic("write"),
        read=traffic("read"),
    )
