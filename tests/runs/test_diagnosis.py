"""The rules' thresholds, on runs made of chosen counters: each cause beside its look-alikes."""

import random
from dataclasses import replace
from functools import cache

import pytest
from rich.console import Console

from storagebench.cluster.inventory import Host, Link, Mount
from storagebench.measure.histogram import Histogram
from storagebench.runs.record import events
from storagebench.runs.record.diagnosis import diagnose
from storagebench.runs.record.slowdown import Interval, find_drop
from storagebench.runs.record.state import RunState
from storagebench.runs.record.summary import build_result
from storagebench.runs.running.merger import Merger
from storagebench.runs.running.packing import Packer
from storagebench.runs.stored.compare import compare
from storagebench.runs.stored.history import Selection, StoredRun
from storagebench.storage.target import TargetInfo
from storagebench.units import GIB, KIB, MIB
from storagebench_tui.report.blocks import draw_all
from storagebench_tui.report.comparison import comparison_blocks
from storagebench_tui.report.result import result_blocks
from storagebench_tui.widgets.live_figures import finding_lines
from tests.runs.synthetic import heartbeat, started_event

SECONDS = 10
NS = 10**9
started_once = cache(started_event)


def calls(count, seconds, fastest=None):
    """A histogram of `count` equal calls that take `seconds` in all, and perhaps a faster one."""
    histogram = Histogram()
    for _ in range(count):
        histogram.record(round(seconds / count * NS))
    if fastest:
        histogram.record(round(fastest * NS))
    return histogram


def report(rank=0, *, seconds=SECONDS, data=39, count=1000, size=4 * MIB, done=True, **more):
    """One rank's step. `data`, `open` and `flush` are seconds summed over its four threads."""
    objects = more.pop("objects", 100)
    histograms = {
        "storage.write.request": calls(count, data, more.pop("fastest", None)),
        "calls.open": calls(objects, more.pop("open", 0.01)),
        "calls.flush": calls(objects, more.pop("flush", 0.01)),
    }
    counters = {
        "storage.write.bytes": count * size,
        "storage.write.requests": count,
        "calls.data_ns": round(data * NS),
        "drive.0.busy_ns": round(more.pop("busy", seconds) * NS),
        "load.clock_us": round(seconds * 1e6),
    }
    one = heartbeat(rank, 0, seconds, counters | more.pop("counters", {}), done=done)
    assert not more
    one.totals.histograms = histograms
    return one


def state_of(
    *reports,
    threads=4,
    store=(),
    location="/data",
    mount=None,
    paced=None,
    hosts=None,
    options=None,
):
    ranks = len({one.rank for one in reports})
    started = started_once(ranks)
    planned = {"planned_seconds": paced, "planned_bytes": None}
    plan = started.plan.model_copy(
        update={
            "io": replace(started.plan.io, threads=threads),
            "targets": [TargetInfo(location=location)],
            "phases": [started.plan.phases[0].model_copy(update=planned)],
        }
    )
    state, merger = RunState(started.model_copy(update={"plan": plan})), Merger(ranks)
    merger.host_of.update(enumerate(hosts or ["a"] * ranks))
    unknown = dict.fromkeys(("mount_point", "source", "device", "free_bytes"))
    traits = {"system": "Linux", "kernel": "6", "cpus": 8, "allowed_cpus": 8, "memory_bytes": GIB}
    traits["links"] = [Link(name="eth0.5", bits_per_second=4 * 10**9)]
    traits["mounts"] = [Mount(location=location, file_system=mount, options=options, **unknown)]
    described = [Host(name=name, **traits) for name in dict.fromkeys(merger.host_of.values())]
    state.apply(events.HostsJoined(t=0, hosts=described))
    store = {"kind": "file", "io_engine": "native", "io_mode": "direct"} | dict(store)
    state.apply(events.FactEvent(t=0, rank=0, name="store", value=store))
    packers = [Packer() for _ in range(ranks)]
    for number, one in enumerate(reports, 1):
        step = merger.add(merger.unpack(packers[one.rank](one)), number / 2)
        state.apply(merger.sample(number / 2))
        if step:
            state.apply(step)
    if reports[-1].done:
        ended = {"error": None, "kept_data": [], "dashboard_cpu_seconds": None}
        state.apply(events.Ended(t=state.t, status="completed", **ended))
    return state


def run(*reports, **setting):
    return build_result(state_of(*reports, **setting))


def device(busy=0.99, queue=16, wait_ms=10, moved=4000 * MIB):
    own = {"busy_ms": busy * SECONDS * 1000, "queue_ms": queue * SECONDS * 1000}
    own |= {"requests": 1000, "wait_ms": 1000 * wait_ms}
    counters = {f"load.device.sda.{name}": round(amount) for name, amount in own.items()}
    return counters | {"device.read.bytes": 0, "device.write.bytes": moved}


def link(share):
    return {"load.link.eth0.5.out_bytes": round(share * 5e9), "load.link.eth0.5.in_bytes": 0}


def tcp(resent):
    return {"load.tcp.sent": 100_000, "load.tcp.resent": resent}


S3 = {"location": "s3://bucket/prefix"}
NFS_RETRIES = {"load.nfs.calls": 2000, "load.nfs.transmissions": 2100, "load.nfs.round_trip_ms": 40}
SMALL = {"size": 4 * KIB, "count": 10_000}
ONE_FLASH_CALL = {"data": 9.5, "counters": device(queue=0.9, wait_ms=0.8, moved=40 * MIB), **SMALL}
# The expected cause, what the rank counted, and the run's setting.
CASES = {
    "most time in flushes": ("flush", {"data": 15, "flush": 25}, {}),
    "some time in flushes": ("unclear", {"data": 25, "flush": 15}, {}),
    "one long flush of one file": ("flush", {"data": 16, "flush": 6, "objects": 1}, {}),
    "a buffered flush to a busy device": (
        "device",
        {"data": 2, "flush": 38, "counters": device()},
        {"store": {"io_mode": "buffered"}},
    ),
    "completing uploads": ("flush", {"data": 15, "flush": 25}, S3),
    "a library that sends parts on close": (
        "unclear",
        {"data": 15, "flush": 25, "counters": {"hidden.requests": 1}},
        S3,
    ),
    "most time in opens": ("metadata", {"data": 15, "open": 25}, {}),
    "a busy, deep device": ("device", {"counters": device()}, {}),
    "a device with idle time": ("unclear", {"counters": device(busy=0.8)}, {}),
    "a busy device that answers far sooner than our calls end": (
        "unclear",
        {"counters": device(queue=40, wait_ms=0.5)},
        {},
    ),
    "flash, busy with a shallow queue": (
        "unclear",
        {"counters": device(queue=4, wait_ms=3, moved=40 * MIB), **SMALL},
        {},
    ),
    "flash, one small call at a time": ("concurrency", ONE_FLASH_CALL, {"threads": 1}),
    "another writer": ("other-load", {"counters": device(moved=8000 * MIB)}, {}),
    "our own read-ahead": (
        "device",
        {
            "counters": device(moved=8000 * MIB)
            | {"kernel.read.bytes": 4000 * MIB, "kernel.write.bytes": 4000 * MIB}
        },
        {},
    ),
    "the journal of many small files": (
        "device",
        {"objects": 10_000, "counters": device(moved=900 * MIB), **SMALL},
        {},
    ),
    "a full link": ("network", {"counters": link(0.9)}, S3),
    "a link with room": ("unclear", {"counters": link(0.8)}, S3),
    "a full link beside a local drive": ("unclear", {"counters": link(0.9)}, {}),
    "a link full of others' traffic": ("unclear", {"size": MIB, "counters": link(0.9)}, S3),
    "many retransmits": ("network", {"counters": tcp(3000)}, S3),
    "few retransmits": ("unclear", {"counters": tcp(1000)}, S3),
    "NFS retries": ("network", {"counters": NFS_RETRIES}, {"mount": "nfs4"}),
    "a distant store": ("concurrency", SMALL, S3),
    "a store at which calls queue": ("unclear", {"fastest": 0.001, **SMALL}, S3),
    "a distant store, with threads to spare": ("unclear", SMALL, S3 | {"threads": 16}),
    "all cores in use": ("client", {"counters": {"cpu_ns": 75 * NS}}, {}),
    "threads without a core": ("client", {"counters": {"cpu_wait_ns": 25 * NS}}, {}),
    "slow making of data": ("client", {"data": 15, "counters": {"data_wait_ns": 6 * NS}}, {}),
    "a busy host that does not delay us": (
        "flush",
        {"data": 5, "flush": 35, "counters": {"host.cpu_busy_ms": 99, "host.cpu_total_ms": 100}},
        {},
    ),
    "slow flushes on a host short of cores": (
        "unclear",
        {"data": 5, "flush": 35, "counters": {"cpu_wait_ns": 12 * NS}},
        {},
    ),
    "a paced load": ("paced", {"data": 2, "busy": 2}, {"paced": SECONDS}),
    "an idle drive under no pace": ("unclear", {"data": 2, "busy": 2}, {}),
    "a paced load that fills the device": ("device", {"counters": device()}, {"paced": SECONDS}),
    "a paced load that Python cannot offer": (
        "client",
        {"data": 2, "busy": 2, "counters": {"interpreter_cpu_ns": 9.5 * NS}, **SMALL},
        {"paced": SECONDS},
    ),
    "a paced load whose threads have no core": (
        "client",
        {"data": 2, "busy": 2, "counters": {"cpu_wait_ns": 7 * NS}},
        {"paced": SECONDS},
    ),
    "a file system that journals data": (
        "device",
        {"counters": device(moved=8000 * MIB)},
        {"options": "rw,data=journal"},
    ),
    "a moment": ("unclear", {"seconds": 0.2, "data": 0.1, "flush": 0.7}, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause(case):
    cause, counted, setting = CASES[case]
    result = run(report(**counted), **setting)
    assert result.diagnosis.cause == cause, result.diagnosis
    assert result.diagnosis.message.endswith(result.diagnosis.next_step)
    (phase,) = result.phases
    assert sum(phase.elapsed_seconds_by_kind.values()) == pytest.approx(phase.seconds)
    assert type(result).model_validate_json(result.model_dump_json()) == result


@pytest.mark.parametrize(
    ("kept_up", "busy", "is_paced"), [(True, 9, True), (False, 2, False), (None, 9, False)]
)
def test_a_workloads_own_verdict_on_its_pace_counts(kept_up, busy, is_paced):
    state = state_of(report(data=busy, busy=busy), paced=SECONDS)
    assert (diagnose(build_result(state), state, kept_up).diagnosis.cause == "paced") == is_paced


def test_a_phase_before_the_paced_one_is_not_called_paced():
    state = state_of(report(data=9, busy=9))
    result = build_result(state)
    (first,) = result.plan.phases
    phases = [first, first.model_copy(update={"name": "train"})]
    result = result.model_copy(update={"plan": result.plan.model_copy(update={"phases": phases})})
    assert diagnose(result, state, True).diagnosis.cause != "paced"


def test_a_longer_phase_that_only_prepares_does_not_give_the_runs_diagnosis():
    state = state_of(report(data=9, busy=9))
    result = build_result(state)
    (first,) = result.phases
    state.totals["train"] = state.totals[first.name]
    last = first.model_copy(update={"name": "train", "seconds": first.seconds / 2})
    planned = [result.plan.phases[0].model_copy(update={"name": p.name}) for p in (first, last)]
    plan = result.plan.model_copy(update={"phases": planned})
    result = result.model_copy(update={"phases": [first, last], "plan": plan})
    assert diagnose(result, state, None).diagnosis.evidence["phase"] == first.name
    assert diagnose(result, state, None, (first.name,)).diagnosis.evidence["phase"] == "train"


@pytest.mark.parametrize(
    ("hosts", "others_seconds", "is_named"),
    [("aaa", 3, True), ("aaa", 5, False), ("abc", 6, True), ("abc", 7, False)],
)
def test_a_straggler_needs_a_wider_margin_on_one_host(hosts, others_seconds, is_named):
    others = [report(rank, seconds=others_seconds, data=4) for rank in (0, 1)]
    diagnosis = run(*others, report(2), hosts=hosts).diagnosis
    assert (diagnosis.cause == "straggler") == is_named
    assert (f"rank 2 on {hosts[2]}" in diagnosis.message) == is_named


def test_load_is_kept_by_host_and_is_null_where_unseen():
    pressed = device() | link(0.5) | NFS_RETRIES | {"load.pressure.io_us": 4_000_000}
    result = run(report(0), report(1, counters=pressed), hosts="ab")
    blind, seen = result.phases[0].hosts
    assert (blind.host, blind.devices, blind.tcp_retransmits, blind.nfs) == ("a", [], None, None)
    assert seen.pressure == {"cpu": None, "io": 0.4, "memory": None}
    assert [tuple(dict(one).values()) for one in seen.devices] == [("sda", 0.99, 16, 0.01)]
    assert [(one.name, one.utilisation) for one in seen.links] == [("eth0.5", 0.5)]
    assert dict(seen.nfs) == {"calls": 2000, "retries": 100, "round_trip_seconds": 0.00002}
    assert "sda on b" in result.diagnosis.message


def test_a_step_in_progress_has_a_cause_on_the_live_screen():
    result = run(report(counters=device(), done=False))
    assert (result.status, result.diagnosis.cause) == ("running", "device")
    assert "sda was 99% busy" in next(finding_lines(result)).plain


def test_a_run_from_before_calls_were_timed_has_no_diagnosis():
    result = run(heartbeat(0, 0, SECONDS, {"storage.write.bytes": GIB, "call_ns": NS}))
    assert (result.diagnosis, result.phases[0].call_seconds_by_kind) == (None, None)


def text_of(renderable):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(renderable)
    return captured.get()


def half_seconds(*mib_and_busy):
    return [
        report(seconds=at / 2, data=2, count=1, size=mib * MIB, busy=busy, done=False)
        for at, (mib, busy) in enumerate(mib_and_busy, 1)
    ]


def test_a_drop_is_reported_with_both_rates():
    result = run(*half_seconds(*[(400, 0.5)] * 6, *[(100, 0.5)] * 6, (9000, 0.5)))
    assert "from 800 MiB/s to 200 MiB/s after 2.34 GiB (3.00 s)" in text_of(
        draw_all(result_blocks(result))
    )


def test_ranks_that_have_finished_are_no_drop():
    assert run(*half_seconds(*[(400, 0.5)] * 6, *[(100, 0.1)] * 6)).phases[0].slowdown is None


def drop_in(rates):
    return find_drop([Interval(at, at, rate) for at, rate in enumerate(rates)])


@pytest.mark.parametrize(
    "rates",
    [
        [10] * 9 + [8] * 9,
        [3] * 9 + [10] * 9,
        [10] * 9 + [0] * 9,
        [10] * 9 + [3],
        [10] * 9 + [3] * 3 + [10] * 9,
        [10, 3] * 9,
    ],
    ids=["slight", "rise", "last flush", "tail", "dip", "sawtooth"],
)
def test_what_is_no_lasting_drop(rates):
    assert drop_in(rates) is None


def test_noise_neither_makes_a_drop_nor_hides_one():
    draws = random.Random(1)
    for _ in range(200):
        noise = [draws.uniform(0.8, 1.2) for _ in range(30)]
        at = draws.randrange(4, 26)
        assert drop_in(noise) is None
        found = drop_in([rate * (1 if n < at else 0.3) for n, rate in enumerate(noise)])
        assert found.at_seconds == at


def compared(*results):
    return compare([Selection(r.id, [StoredRun(result=r, folder=None)]) for r in results])


def test_a_comparison_says_where_the_time_went():
    before = report(seconds=4, data=16, objects=1)
    after = report(seconds=10, data=16, flush=6.01, objects=1)
    comparison = compared(run(before), run(after))
    (found,) = comparison.sections[0].time_differences
    assert found.seconds == pytest.approx(sum(found.seconds_by_kind.values()))
    sentence = "In B, the write phase took 6.00 s more: 6.00 s more in flushing."
    assert sentence in text_of(draw_all(comparison_blocks(comparison)))


def test_a_comparison_explains_neither_like_times_nor_older_runs():
    older = heartbeat(0, 0, 2 * SECONDS, {"storage.write.bytes": GIB})
    for other in (report(seconds=10.2), older):
        assert compared(run(report()), run(other)).sections[0].time_differences == []
