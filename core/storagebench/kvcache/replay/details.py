"""A replay's own section of `result.json`. The slice's figures are in the plan."""

from storagebench.kvcache.details import Drive, StorageSide
from storagebench.workload.result import Latency, Record


class ReplayDetails(Record):
    """Flat out, there is no schedule, no lag and no verdict."""

    scheduled_seconds: float | None
    # From when a read or write was due until it started.
    lag_seconds: Latency | None
    kept_up: bool | None
    storage: dict[str, StorageSide]
    drives: list[Drive]
