"""The submission checker against merely parsing the same files, and as a tree grows."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from benchmarks.harness import Figure, alternate, median_ratio, medians, scratch_folder
from storagebench.mlperf.editions import Edition
from storagebench.submission.check import check_submission
from storagebench.submission.example.submission import SUBMITTER, start_system

RUNS_PER_SYSTEM = 10
RUNS = 2_000
GROWTH = 10


def write_tree(root: Path, runs: int) -> Path:
    """Systems of eight training and two checkpoint folders. Their files are hard links."""
    writer = start_system(root, "system-0", Edition.V3)
    writer.training("unet3d")
    writer.checkpointing("llama3-8b", 10, 0)
    writer.checkpointing("llama3-8b", 0, 10)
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


def measure() -> Iterator[Figure]:
    with scratch_folder() as scratch:
        root = write_tree(scratch / "small" / SUBMITTER, RUNS)
        pairs = alternate(
            lambda: seconds(lambda: check(root, RUNS)),
            lambda: seconds(lambda: parse_files(root)),
            3,
        )
        ours, theirs = medians(pairs)
        yield Figure(
            f"Checking {RUNS:,} run folders, over parsing them",
            median_ratio(pairs),
            "x",
            f"{ours:.2f} s for every rule and table, against {theirs:.2f} s to walk the tree and "
            "load each JSON and YAML file with json and libyaml; warm cache",
            at_most=2,
        )
        large = write_tree(scratch / "large" / SUBMITTER, RUNS * GROWTH)
        grown = seconds(lambda: check(large, RUNS * GROWTH))
        yield Figure(
            f"Time per run folder at {RUNS * GROWTH:,} folders, over that at {RUNS:,}",
            grown / GROWTH / ours,
            "x",
            f"{grown:.1f} s against {ours:.2f} s; 1 is linear growth",
            at_most=1.25,
        )
