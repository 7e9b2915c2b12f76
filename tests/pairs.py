"""Every check needs a case that raises it and one that does not.

Any test file may supply them: mark the test with `@covers(ids)` and call `pair` for each id.
tests/runs/test_findings.py fails if a check is covered nowhere.
"""

from functools import wraps

from tests.product import outcomes

COVERED = set()
_paired = set()


def pair(rule, raised, spared, *, levels=("warning", "fail")):
    assert outcomes(raised, rule) & set(levels), f"{rule} was not raised"
    assert not outcomes(spared, rule) & set(levels), f"{rule} was raised without cause"
    _paired.add(rule)


def covers(ids):
    """Declare the checks, separated by spaces, that a test pairs. It fails if it leaves one out."""
    COVERED.update(ids.split())

    def decorate(test):
        @wraps(test)
        def checked(*args, **kwargs):
            _paired.clear()
            test(*args, **kwargs)
            assert _paired >= set(ids.split())

        return checked

    return decorate
