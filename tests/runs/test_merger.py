from storagebench.runs.running.merger import SLOWEST_SHOWN, Merger
from tests.runs.synthetic import heartbeat, result_of

WRITTEN = "storage.write.bytes"


def test_hosts_whose_clocks_disagree_are_each_timed_by_their_own():
    heartbeats = [
        heartbeat(0, 0, 1002, {WRITTEN: 1}, started_seconds=1000),
        heartbeat(1, 0, 8, {WRITTEN: 1}, started_seconds=5),
    ]
    (step,) = result_of(heartbeats, hosts=["a", "b"]).phases[0].steps
    assert (step.first_done_seconds, step.seconds) == (2, 3)


def test_percentiles_come_from_all_samples_and_not_from_each_ranks_own():
    fast, slow = heartbeat(0, 0, 1, {WRITTEN: 1}), heartbeat(1, 0, 1, {WRITTEN: 1})
    for one, count, duration_ns in ((fast, 980, 1_000_000), (slow, 20, 1_000_000_000)):
        for _ in range(count):
            one.totals.histogram("storage.write.request").record(duration_ns)
    latency = result_of([fast, slow]).tiers["storage"].write.latency_seconds
    assert (round(latency.p95, 4), round(latency.p99, 1)) == (0.001, 1)


def test_live_rows_are_the_slowest_hosts_however_many_there_are():
    merger = Merger(64)
    merger.host_of.update({rank: f"node{rank // 4}" for rank in range(64)})
    for rank in range(64):
        merger.add(heartbeat(rank, 0, 1, {WRITTEN: 100 - rank}, done=False), 1)
    rows = merger.sample(1).slowest_hosts
    assert len(rows) == SLOWEST_SHOWN
    assert [(row.host, row.bytes) for row in rows[:2]] == [("node15", 154), ("node14", 170)]
