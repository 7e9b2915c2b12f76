"""The engine behind storagebench-tui.

The names below, and those of `storagebench.checkpoint`, are its public API. Every other module
is internal and may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from storagebench.errors import Refused, RunFailed, Stopped, StorageBenchError
from storagebench.version import __version__

if TYPE_CHECKING:
    from storagebench.api import ask, compare, plan, read_result, run, run_preset, trend, validate

__all__ = [
    "Refused",
    "RunFailed",
    "Stopped",
    "StorageBenchError",
    "__version__",
    "ask",
    "compare",
    "plan",
    "read_result",
    "run",
    "run_preset",
    "trend",
    "validate",
]


def __getattr__(name: str) -> Any:
    # On demand, so that `--help` and each rank import only what they use.
    if name in __all__:
        return getattr(import_module("storagebench.api"), name)
    if name == "checkpoint":
        return import_module("storagebench.checkpoint")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
