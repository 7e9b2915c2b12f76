"""The public functions for planning the restore of a sharded checkpoint."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from storagebench.workloads.checkpoint.reshard.load_planner import LoadPlanner as LoadPlanner
    from storagebench.workloads.checkpoint.reshard.planner import BadChunks, ReadPlan, plan_reads
    from storagebench.workloads.checkpoint.reshard.read_items import (
        create_read_items_for_chunk_list,
    )

# LoadPlanner is public too. It is left out so that `import *` works without torch.
__all__ = ["BadChunks", "ReadPlan", "create_read_items_for_chunk_list", "plan_reads"]

_MODULES = dict.fromkeys(__all__, "planner") | {
    "create_read_items_for_chunk_list": "read_items",
    "LoadPlanner": "load_planner",
}


def __getattr__(name: str) -> Any:
    # On demand, so that reading the spec imports neither numpy nor torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = resolve_name(f"storagebench.workloads.checkpoint.reshard.{_MODULES[name]}:{name}")
    globals()[name] = value
    return value
