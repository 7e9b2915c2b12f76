"""NFS, ZFS and GPFS cannot be mounted here, so their answers are injected."""

import errno
import os
from contextlib import closing

import pytest

from storagebench.cluster.inventory import Mount, describe_host
from storagebench.errors import RunFailed
from storagebench.runs.running.run_data import Marker, open_for_clean_up, remove_left_data
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings
from tests.product import outcomes
from tests.runs.test_summary import cached

MARKER = Marker(id="1", workload="objects", supervisor_host="", run_folder="", key_pattern="a")


def stale(*_, **__):
    raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))


@pytest.mark.parametrize("call", ["unlink", "scandir"])
def test_clean_up_tolerates_a_stale_file_but_not_a_stale_mount(tmp_path, monkeypatch, call):
    place = Location.parse(str(tmp_path)), StoreSettings()
    with closing(open_for_clean_up(*place)) as store:
        MARKER.write(store)
    with monkeypatch.context() as nfs:
        nfs.setattr(os, call, stale)
        remove_left_data(*place, MARKER, lambda: None)
        nfs.setattr(
            os, "stat", lambda path, **_: stale() if path == str(tmp_path) else os.lstat(path)
        )
        with pytest.raises(RunFailed, match="Stale"):
            remove_left_data(*place, MARKER, lambda: None)


@pytest.mark.parametrize(
    ("file_system", "share", "outcome", "reported"),
    [
        ("xfs", 0, "pass", 0),
        ("zfs", 0, "unchecked", None),
        ("gpfs", 0, "unchecked", None),
        ("zfs", 0.5, "warning", 0.5),
    ],
)
def test_an_empty_page_cache_proves_nothing_beside_another_cache(
    monkeypatch, file_system, share, outcome, reported
):
    mount = Mount(
        **dict.fromkeys(Mount.model_fields) | {"location": "/x", "file_system": file_system}
    )
    monkeypatch.setattr(
        "tests.runs.synthetic.describe_host", lambda name: describe_host(name, [mount])
    )
    result = cached(share)
    assert outcomes(result, "cached-reads") == {outcome}
    assert result.phases[0].cached_share == reported
