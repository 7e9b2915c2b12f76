import functools

import pytest

from storagebench.mlperf.editions import Division, Edition
from tests.submission.trees import Tree


@pytest.fixture(scope="session")
def valid_tree(tmp_path_factory):
    """Gives a shared valid tree, which must not be changed: change its `copy`."""

    @functools.cache
    def build(edition=Edition.V3, division=Division.CLOSED):
        return Tree.valid(tmp_path_factory.mktemp("valid"), edition, division)

    return build


@pytest.fixture
def tree(valid_tree, tmp_path):
    return valid_tree().copy(tmp_path)
