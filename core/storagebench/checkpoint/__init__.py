"""The public functions for planning the restore of a sharded checkpoint."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from storagebench.workloads.checkpoint.reshard.planner import BadChunks, ReadPlan, plan_reads

__all__ = ["BadChunks", "ReadPlan", "plan_reads"]


def __getattr__(name: str) -> Any:
    # On demand, so that reading the spec does not import numpy.
    if name in __all__:
        from storagebench.workloads.checkpoint.reshard import planner

        return getattr(planner, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
