"""The executor against tiers that check every rule of an operation's dependencies."""

import threading
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storagebench.errors import RunFailed
from storagebench.measure.meters import Meters
from storagebench.mlperf.kv_models import RankLayout
from storagebench.workloads.kvcache.execution import InFlightRequest, Limits
from storagebench.workloads.kvcache.paged import PagedPolicy
from storagebench.workloads.kvcache.policy import (
    PREFILL,
    STORAGE,
    WRITE,
    IoPlan,
    Operation,
    Qos,
    Request,
    Segment,
    TierLevel,
)
from storagebench.workloads.kvcache.serving.arrivals import OnDemandArrivals
from storagebench.workloads.kvcache.serving.server import Server
from storagebench.workloads.kvcache.serving.stats import RequestStats
from storagebench.workloads.kvcache.tiers.executor import RealExecutor
from storagebench.workloads.kvcache.tiers.scheduler import Scheduler
from storagebench.workloads.kvcache.traffic.blocks import BlockSplitter
from storagebench.workloads.kvcache.waterfall import WaterfallPolicy, WaterfallRules
from tests.kvcache.strict_tier import StrictTier


def executor_of(tiers, capacities, max_writes=0):
    scheduler = Scheduler(tiers, capacities, Meters(), max_writes)
    executor = RealExecutor(scheduler, lambda: None)
    executor.occupancy = scheduler.occupancy
    executor.close = lambda: [tier.close() for tier in tiers if tier]
    return executor


def serve_all(executor, serve, requests, limits=None):
    meters, arrivals = Meters(), OnDemandArrivals(iter(requests))
    tally = RequestStats(meters, [False] * 3, [1, 1, 1], executor.occupancy)
    server = Server(executor, arrivals, serve, limits or Limits(50, seconds=60), tally)
    with closing(executor):
        server.run(lambda now: tally.publish(now, arrivals.offered(now), 0))
    return meters.drain()


def write(key, shards=1):
    return Operation(WRITE, STORAGE, key, 1, shards, PREFILL)


def service(awaited=(), deferred=()):
    return IoPlan(awaited, deferred, 0, (0, 0, 0))


def policy_of(kind, capacities):
    if kind == "waterfall":
        return WaterfallPolicy(capacities, WaterfallRules(2, tensor_parallel=2, shards=2))
    layout = RankLayout(2, 2, 1, 0, 0, 0)
    return PagedPolicy(capacities, layout, BlockSplitter(16), write_policy=kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["waterfall", "write-through", "write-back", "selective"])
@settings(max_examples=25)
@given(
    capacities=st.tuples(st.integers(0, 300), st.integers(0, 300), st.integers(100, 600)),
    turns=st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=10, max_size=30),
)
def test_trap_9_order_and_capacity_hold_however_the_threads_interleave(kind, capacities, turns):
    requests = [
        Request(
            0, f"k{key}", 10 + 7 * key, 40, Qos(key % 3), None, (Segment(f"k{old}", 10 + 7 * old),)
        )
        for key, old in turns
    ]
    policy, tiers = policy_of(kind, capacities), [StrictTier(size) for size in capacities]
    executor = executor_of(tiers, capacities, max_writes=3)
    assert serve_all(executor, policy.serve, requests)["requests.completed"] == len(requests)
    for tier in TierLevel:
        assert executor.occupancy(tier) == policy.occupancy(tier)
        assert sum(tiers[tier].sizes.values()) == policy.occupancy(tier).used_bytes


def test_writes_at_once_are_capped():
    tier = StrictTier(threads=8)
    executor = executor_of([None, None, tier], [0, 0, 1000], max_writes=2)
    requests = [Request(0, f"k{n}", 1, 1) for n in range(20)]
    serve_all(executor, lambda request: service([write(request.key, shards=4)]), requests)
    assert len(tier.complete) == 80
    assert tier.most_writing <= 2


def test_loads_go_before_writes_behind_and_higher_classes_first():
    tier = StrictTier(threads=1)
    tier.open.clear()
    with closing(executor_of([None, None, tier], [0, 0, 1000])) as executor:
        tickets = [
            (Qos.INTERACTIVE, service([write("first")])),
            (Qos.INTERACTIVE, service(deferred=[write("behind")])),
            (Qos.BATCH, service([write("batch")])),
            (Qos.INTERACTIVE, service([write("urgent")])),
        ]
        for number, (qos, work) in enumerate(tickets):
            executor.submit(InFlightRequest(number, Request(0, "k", 1, 1, qos), work, 0))
            while not tier.started:
                executor.wait(executor.now() + 0.001)
        executor.wait(0)
        tier.open.set()
        while len(tier.complete) < len(tickets):
            executor.wait(60)
    assert tier.started == ["first", "urgent", "batch", "behind"]


def test_trap_3_the_window_ends_when_the_io_under_way_does_and_nothing_more_starts():
    tier = StrictTier(threads=1)
    tier.open.clear()
    with closing(executor_of([None, None, tier], [0, 0, 1000])) as executor:
        for number in range(3):
            executor.submit(
                InFlightRequest(number, Request(0, "k", 1, 1), service([write(f"k{number}")]), 0)
            )
        while not tier.started:
            executor.wait(executor.now() + 0.001)
        threading.Timer(0.2, tier.open.set).start()
        finished = executor.halt()
    assert len(finished) == len(tier.complete) == len(tier.started) >= 1


def test_trap_15_a_failed_operation_ends_the_run_and_is_no_hit():
    class FailingTier(StrictTier):
        def open_writer(self, key, size_bytes):
            raise RunFailed("The disk is gone.")

    executor = executor_of([None, None, FailingTier()], [0, 0, 1000])
    with pytest.raises(RunFailed, match="The disk is gone"):
        serve_all(executor, lambda _: service([write("k")]), [Request(0, "k", 1, 1)])
    assert executor.occupancy(STORAGE) == (0, 0)
