import pytest

from storagebench.checks import Check, Outcome, all_checks, check_title
from storagebench.storage.checks import SPACE


def test_only_a_check_that_is_not_met_carries_its_effect_and_remedy():
    findings = SPACE.require(False, "a", found=1), SPACE.require(True, "b"), SPACE.unchecked("c")
    assert [(finding.outcome, finding.remedy) for finding in findings] == [
        (Outcome.FAIL, SPACE.remedy),
        (Outcome.PASS, None),
        (Outcome.UNCHECKED, None),
    ]
    assert SPACE.require(True, "d", remedy="Only if it is not met.").remedy is None


def test_an_id_cannot_be_declared_twice():
    with pytest.raises(ValueError, match="declared twice"):
        Check("Another topic", "space", "Space", "there is none", "Make some.")


def test_titles_can_stand_in_for_ids():
    titles = [check_title(name) for name in all_checks()]
    assert len(set(titles)) == len(titles)
    assert (check_title("space"), check_title("3.3.2")) == ("Free space", "3.3.2")
