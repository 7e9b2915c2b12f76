"""Marks as `slow` each test that needs a process, a server, the app, PyTorch or public data.

It follows the names that a test and its fixtures use through the suite's own helpers.
"""

import inspect
from functools import cache
from types import CodeType

import pytest

from tests.s3_server import LIBRARIES

SLOW_NAMES = {
    *("subprocess", "run_workload", "start_job", "OnTerminal"),
    *("StorageBenchApp", "torch", "torch_planner", "NO_TEST_DATA"),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of make test-quick; see tests/slow.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = [
            one.func for defs in item._fixtureinfo.name2fixturedefs.values() for one in defs
        ]
        # A fixture that is given an S3 library's name asks for the server only when it runs.
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        on_server = any(isinstance(one, str) and one in (*LIBRARIES, "azure") for one in parameters)
        # Hypothesis wraps a test in a way that `inspect.unwrap` does not see through.
        test = item.function
        test = test.hypothesis.inner_test if hasattr(test, "hypothesis") else test
        functions = [test, *fixtures, *filter(inspect.isfunction, parameters)]
        if on_server or any(map(is_slow, functions)):
            item.add_marker("slow")


@cache
def is_slow(function):
    waiting, seen = [function], set()
    while waiting:
        helper = inspect.unwrap(waiting.pop())
        if helper in seen or not helper.__module__.startswith("tests."):
            continue
        seen.add(helper)
        if inspect.isclass(helper):
            used = vars(helper).values()
        else:
            names = set(_names_in(helper.__code__))
            if names & SLOW_NAMES or ("storagebench" in names and names & {"run", "run_preset"}):
                return True
            used = list(map(helper.__globals__.get, names))
            # A helper may also be named through its module, as in `planted.slow_rank`.
            modules = [one for one in used if inspect.ismodule(one)]
            used += [vars(module).get(name) for module in modules for name in names]
        waiting += [one for one in used if inspect.isfunction(one) or inspect.isclass(one)]
    return False


def _names_in(code):
    yield from code.co_names
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            yield from _names_in(nested)
        elif nested == "torch":  # as in importorskip
            yield nested
