"""Running the product for a benchmark."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.fio import Speed


def run_product(results_dir: Path, *arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "storagebench_tui", "--json", *map(str, arguments)]
    done = subprocess.run([*command, "--results-dir", results_dir], capture_output=True, text=True)
    if done.returncode > 1:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def phase_speed(result: dict[str, Any], name: str) -> Speed:
    phase = next(phase for phase in result["phases"] if phase["name"] == name)
    return Speed(phase["bytes"], phase["seconds"], phase["cpu_seconds"])
