import threading
from contextlib import closing

from storagebench.runs.run_data import Marker, open_for_clean_up, remove_run_data
from storagebench.storage.location import Location
from storagebench.storage.settings import StoreSettings


def test_objects_are_removed_many_at_a_time_and_the_marker_last(bucket, proxy):
    marker = Marker(id="a", workload="", supervisor_host="", run_folder="", key_pattern=r"\d+")
    for name in (*range(8), "theirs", "run.json"):
        bucket.put(f"data/{marker.prefix}{name}", b"")
    together = threading.Barrier(8, timeout=10)
    proxy.on(
        lambda request: request.method == "DELETE" and request.is_data,
        lambda request, forward: (together.wait(), forward())[1],
    )
    settings = StoreSettings.parse({"endpoint": proxy.endpoint})
    with closing(open_for_clean_up(Location.parse(bucket.location), settings)) as store:
        remove_run_data(store, marker, lambda: None)
    assert bucket.keys() == [f"data/{marker.prefix}theirs"]
    assert [r.path for r in proxy.requests if r.method == "DELETE"][-1].endswith("run.json")
