from storagebench.workloads.kvcache.policy import DELETE, STORAGE, Request, Segment
from storagebench.workloads.kvcache.warm_window import prepare_window
from storagebench.workloads.kvcache.waterfall import WaterfallPolicy, WaterfallRules

REQUESTS = [
    *(Request(second, f"old{second}", 10, 0) for second in range(5)),
    Request(10.5, "new", 10, 0, earlier_turns=(Segment("old3", 10), Segment("old4", 10))),
    Request(11.5, "newer", 30, 0, earlier_turns=(Segment("new", 10),)),
    Request(12.5, "late", 10, 0),
]


def window(space_limit_bytes=1000):
    policy = WaterfallPolicy((0, 0, 50), WaterfallRules(bytes_per_token=1))
    return prepare_window(policy, iter(REQUESTS), 10, 2, space_limit_bytes, lambda: None)


def test_only_entries_that_the_window_reads_are_created_or_deleted():
    prepared = window()
    assert [request.arrival_seconds for request in prepared.requests] == [0.5, 1.5]
    assert [(op.tier, op.key) for op in prepared.to_create] == [
        (STORAGE, "old3"),
        (STORAGE, "old4"),
    ]
    deleted = [op.key for s in prepared.io_plans for op in s.awaited if op.action is DELETE]
    assert deleted == ["old3"]
    assert (prepared.read_bytes, prepared.write_bytes, prepared.space_bytes) == (30, 40, 50)


def test_the_window_ends_at_the_first_request_that_does_not_fit():
    prepared = window(space_limit_bytes=49)
    assert (prepared.seconds, prepared.is_cut_short, len(prepared.io_plans)) == (1.5, True, 1)
    assert (prepared.write_bytes, prepared.space_bytes) == (10, 30)


def test_the_window_ends_with_the_trace():
    policy = WaterfallPolicy((0, 0, 50), WaterfallRules(bytes_per_token=1))
    prepared = prepare_window(policy, iter(REQUESTS), 10, 120, 1000, lambda: None)
    assert (prepared.seconds, prepared.is_cut_short, len(prepared.requests)) == (2.5, False, 3)
