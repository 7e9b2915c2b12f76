"""A replay's own section of `result.json`. The slice's figures are in the plan."""

from storagebench.harness.result import Latency, Record
from storagebench.workloads.kvcache.details import Drive, StorageSide


class ReplayDetails(Record):
    """A replay's results. An unpaced replay has no schedule, lag or verdict."""

    scheduled_seconds: float | None
    # From when a read or write was due until it started.
    lag_seconds: Latency | None
    kept_up: bool | None
    storage: dict[str, StorageSide]
    drives: list[Drive]
