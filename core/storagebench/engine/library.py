"""Where the native engine's library is, if this installation has one."""

import os
from pathlib import Path

from storagebench.errors import BadSetting

BUILD_REMEDY = (
    "On Linux, install a C compiler and then storagebench-tui again, "
    "with pip's --force-reinstall --no-cache-dir."
)


def native_library_path() -> Path:
    """STORAGEBENCH_NATIVE_LIBRARY names another build, such as one with a sanitizer."""
    default = Path(__file__).with_name("libnative.so")
    return Path(os.environ.get("STORAGEBENCH_NATIVE_LIBRARY") or default)


def has_native_engine() -> bool:
    return native_library_path().is_file()


def not_built(host: str) -> BadSetting:
    message = f"The native I/O engine is not built on {host}."
    return BadSetting("io-engine", message, f"{BUILD_REMEDY} Or use --io-engine threads.")
