"""The submission checker against merely parsing the same files, and as a tree grows."""

import json
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from benchmarks.harness import Figure, alternate, medians, ratio_figure, scratch_folder
from storagebench.mlperf.editions import Edition
from storagebench.submission.check import check_submission
from storagebench.submission.example.runs import write_files
from storagebench.submission.example.submission import SUBMITTER, start_system

RUNS_PER_SYSTEM = 10
RUNS = 2_000
GROWTH = 10
# The generated files hold only what rules read. Published ones have about this many more values:
# Hydra's own settings, a host's cpuinfo and meminfo, and the arguments in v2.0's small metadata.
MORE_VALUES = {"hydra.yaml": 90, "summary.json": 80, "*_metadata.json": 80}


def pad_to_published_size(system: Path) -> None:
    for pattern, count in MORE_VALUES.items():
        more = {f"setting_number_{number}": f"{number * 4096} kB" for number in range(count)}
        for path in system.rglob(pattern):
            write_files(path.parent, {path.name: yaml.safe_load(path.read_text()) | {"more": more}})


def write_tree(root: Path, runs: int, *, padded: bool = True) -> Path:
    """Systems of eight training and two checkpoint folders. Their files are hard links."""
    writer = start_system(root, "system-0", Edition.V3)
    writer.training("unet3d")
    writer.checkpointing("llama3-8b", 10, 0)
    writer.checkpointing("llama3-8b", 0, 10)
    if padded:
        pad_to_published_size(writer.system)
    described = writer.system.parent.parent / "systems"
    for number in range(1, runs // RUNS_PER_SYSTEM):
        copy = writer.system.with_name(f"system-{number}")
        shutil.copytree(writer.system, copy, copy_function=os.link)
        for suffix in ("yaml", "pdf"):
            os.link(described / f"system-0.{suffix}", described / f"{copy.name}.{suffix}")
    return root


def parse_files(root: Path) -> None:
    for folder, _, names in os.walk(root):
        for name in names:
            if name.endswith((".json", ".yaml")):
                with open(f"{folder}/{name}", "rb") as file:
                    content = file.read()
                if name.endswith(".json"):
                    json.loads(content)
                else:
                    yaml.load(content, yaml.CSafeLoader)


def check(root: Path, runs: int) -> None:
    report = check_submission(root)
    if not report.valid or report.runs != runs:
        raise AssertionError(f"the tree is not {runs} valid runs: {report.findings[0]}")


def seconds(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def against_parsing(root: Path, files: str, at_most: float | None) -> tuple[Figure, list[float]]:
    pairs = alternate(
        lambda: seconds(lambda: check(root, RUNS)), lambda: seconds(lambda: parse_files(root)), 3
    )
    ours, theirs = medians(pairs)
    method = (
        f"{ours:.2f} s for every rule and table, against {theirs:.2f} s to walk the tree and "
        "load each JSON and YAML file with json and libyaml; warm cache"
    )
    name = f"Checking {RUNS:,} run folders over parsing them, {files}"
    return ratio_figure(name, pairs, method, at_most=at_most), [one for one, _ in pairs]


def measure() -> Iterator[Figure]:
    with scratch_folder() as scratch:
        root = write_tree(scratch / "published" / SUBMITTER, RUNS)
        yield against_parsing(root, "files of published size", at_most=2)[0]
        root = write_tree(scratch / "bare" / SUBMITTER, RUNS, padded=False)
        figure, small_seconds = against_parsing(root, "files cut to what rules read", at_most=None)
        yield figure
        root = write_tree(scratch / "large" / SUBMITTER, RUNS * GROWTH, padded=False)
        large_seconds = seconds(lambda: check(root, RUNS * GROWTH))
        yield ratio_figure(
            f"Time per run folder at {RUNS * GROWTH:,} folders over that at {RUNS:,}",
            [(large_seconds / GROWTH, small) for small in small_seconds],
            f"{large_seconds:.1f} s against {statistics.median(small_seconds):.2f} s, "
            "on cut files; 1 is linear",
            at_most=1.25,
        )
