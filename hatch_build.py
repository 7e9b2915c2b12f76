"""Compiles the native I/O engine into the package. Without a compiler the build goes on."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ENGINE = Path("core/storagebench/engine")
FLAGS = ("-O3", "-std=gnu11", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden")


class NativeEngineHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        library = Path(self.root, ENGINE, "libnative.so")
        library.unlink(missing_ok=True)
        sources = sorted(map(str, Path(self.root, ENGINE, "c").glob("*.c")))
        compiler = shlex.split(os.environ.get("CC") or "cc")
        more_flags = shlex.split(os.environ.get("CFLAGS", ""))
        try:
            subprocess.run([*compiler, *FLAGS, *more_flags, *sources, "-o", library], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Building without the native I/O engine: {error}")
            return
        # An editable install finds the library where it lies.
        if version != "editable":
            build_data["artifacts"].append(f"/{ENGINE}/libnative.so")
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
