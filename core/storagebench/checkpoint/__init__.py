"""The public functions for planning the restore of a sharded checkpoint."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from storagebench.checkpoint.planner import BadChunks, ReadPlan, plan_reads
from storagebench.checkpoint.read_items import create_read_items_for_chunk_list

if TYPE_CHECKING:
    from storagebench.checkpoint.load_planner import LoadPlanner as LoadPlanner

# LoadPlanner is public too. It is left out so that `import *` works without torch.
__all__ = ["BadChunks", "ReadPlan", "create_read_items_for_chunk_list", "plan_reads"]


def __getattr__(name: str) -> Any:
    if name == "LoadPlanner":
        return import_module("storagebench.checkpoint.load_planner").LoadPlanner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
