"""Boundaries of the design that import contracts cannot state."""

import ast
from pathlib import Path

import storagebench
import storagebench_tui

CORE, APP = Path(storagebench.__file__).parent, Path(storagebench_tui.__file__).parent
THREAD_STARTERS = {
    *("Thread", "Timer", "start_new_thread", "to_thread", "run_in_executor"),
    *("ThreadPool", "ThreadPoolExecutor", "ProcessPoolExecutor"),
}


def places(paths, matches):
    return [
        f"{path}:{node.lineno}"
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if matches(node)
    ]


def starts_a_thread(node):
    if isinstance(node, ast.alias):
        return node.name in THREAD_STARTERS
    return isinstance(node, ast.Attribute) and node.attr in THREAD_STARTERS


def compares_a_scheme(node):
    if not isinstance(node, ast.Compare | ast.Match):
        return False
    sides = [node.subject] if isinstance(node, ast.Match) else [node.left, *node.comparators]
    return any(isinstance(side, ast.Attribute) and side.attr == "scheme" for side in sides)


def test_no_workload_starts_a_thread():
    """The I/O engine alone owns threads, so that it alone sets the queue depth."""
    assert places((CORE / "engine").rglob("*.py"), starts_a_thread)
    assert not places((CORE / "workloads").rglob("*.py"), starts_a_thread)


def test_only_stores_and_workloads_branch_on_a_scheme():
    """Everything else asks `location.kind` what the store can do."""
    assert places((CORE / "storage").rglob("*.py"), compares_a_scheme)
    exempt = ("storage", "workloads")
    others = [path for path in CORE.rglob("*.py") if path.relative_to(CORE).parts[0] not in exempt]
    assert not places([*others, *APP.rglob("*.py")], compares_a_scheme)
