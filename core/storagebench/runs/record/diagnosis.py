"""Naming what limited a phase, with the evidence and the next thing to try.

The first rule that holds names the cause. A wrong cause costs its reader more than none, so each
rule asks for a wide margin, and the answer is `unclear` where two causes would look the same.
"""

from collections.abc import Callable

from storagebench.harness.result import Diagnosis, HostLoad, Phase, Result
from storagebench.measure.histogram import bucket_bounds_ns
from storagebench.runs.record.audit import (
    CPU_SHARE_LIMIT,
    STRAGGLER_RATIO,
    faster_engine,
    last_rank,
)
from storagebench.runs.record.call_times import data_calls
from storagebench.runs.record.phase_facts import SATURATED_SHARE, PhaseFacts
from storagebench.runs.record.slowdown import find_slowdown
from storagebench.runs.record.state import RunState
from storagebench.units import (
    KIB,
    MIB,
    NS_PER_SECOND,
    format_bytes,
    format_rate,
    format_seconds,
    format_share,
)

SHORTEST_SECONDS = 0.25
# Of the phase's time, for one part of it to be the cause.
MAIN_SHARE = 0.5
# Ranks that share one device unfairly can finish twice as late as the others, with no fault.
ONE_HOST_STRAGGLER_RATIO = 2.5
OTHER_LOAD_SHARE = 0.3
# What a file system may move for its journal and folders, for each object and in all.
_METADATA_BYTES_PER_OBJECT = 256 * KIB
_METADATA_BYTES = 16 * MIB
# A flash drive is "100% busy" with one request, so it must also show one of these.
DEEP_QUEUE = 32
DEEP_QUEUE_BYTES = 8 * MIB
LONG_WAIT_SECONDS = 0.005
RESENT_SHARE = 0.02
_MIN_SENT = 1000
# A call this small spends its time on the round trip, not on its bytes.
SMALL_CALL_BYTES = 256 * KIB


def diagnose(
    result: Result, state: RunState, kept_up: bool | None, preparing_phases: tuple[str, ...] = ()
) -> Result:
    """Add each phase's diagnosis. The run's is its longest phase's, or while it runs its latest."""
    phases = [_diagnose_phase(result, phase, state, kept_up) for phase in result.phases]
    judged = [phase for phase in phases if phase.diagnosis]
    if result.status != "running":
        judged.sort(key=lambda phase: (phase.name not in preparing_phases, phase.seconds))
    diagnosis = judged[-1].diagnosis if judged else None
    return result.model_copy(update={"phases": phases, "diagnosis": diagnosis})


def _diagnose_phase(result: Result, phase: Phase, state: RunState, kept_up: bool | None) -> Phase:
    if not phase.elapsed_seconds_by_kind or not phase.seconds:
        return phase
    # `kept_up` is about the last phase. One before it, such as datagen, runs flat out.
    is_last = phase.name == result.plan.phases[-1].name
    facts = PhaseFacts(result, phase, state.totals[phase.name], kept_up if is_last else None)
    diagnosis = next(filter(None, (rule(facts) for rule in _RULES)), None) or _unclear(facts)
    slowdown = None if diagnosis.cause == "paced" else find_slowdown(state, phase)
    return phase.model_copy(update={"diagnosis": diagnosis, "slowdown": slowdown})


def _too_short(facts: PhaseFacts) -> Diagnosis | None:
    if facts.phase.seconds >= SHORTEST_SECONDS:
        return None
    why = f"{format_seconds(facts.phase.seconds)} is too short to show a limit."
    return facts.diagnosis("unclear", why, "Run for longer.")


def _paced(facts: PhaseFacts) -> Diagnosis | None:
    is_paced = facts.planned_seconds or facts.result.requests
    # A client that is short of CPU leaves the storage idle too.
    client_share = max(facts.cpu_use[1], facts.cpu_wait_share)
    has_room = facts.share("idle") >= MAIN_SHARE and client_share < MAIN_SHARE
    if facts.kept_up is False or not (facts.kept_up or (is_paced and has_room)):
        return None
    return facts.diagnosis(
        "paced",
        "The load set the pace: the storage did all that was asked, and was idle "
        f"{format_share(facts.share('idle'))} of the time.",
        "Raise the load to find the storage's limit.",
    )


def _straggler(facts: PhaseFacts) -> Diagnosis | None:
    if not (found := last_rank(facts.phase, facts.planned_seconds)):
        return None
    last, lateness = found
    hosts = {row.host for row in facts.phase.ranks}
    if lateness < (STRAGGLER_RATIO if len(hosts) > 2 else ONE_HOST_STRAGGLER_RATIO):
        return None
    return facts.diagnosis(
        "straggler",
        f"One slow rank held up the rest: rank {last.rank} on {last.host} took {lateness:.1f}x "
        "as long as the others.",
        "Check that host and its path to the storage, or run without it.",
        rank=last.rank,
        host=last.host,
        lateness=lateness,
    )


def _client(facts: PhaseFacts) -> Diagnosis | None:
    used, cpu_share = facts.cpu_use
    next_step = "Add ranks, cores or hosts." + faster_engine(facts.result)
    if cpu_share >= CPU_SHARE_LIMIT:
        why = used
    elif facts.cpu_wait_share >= MAIN_SHARE:
        why = f"its threads waited for a core {format_share(facts.cpu_wait_share)} of the time"
        next_step = "End other programs on the host, or give the run more cores."
    elif facts.share("client") >= MAIN_SHARE:
        why = f"making and checking data took {format_share(facts.share('client'))} of the time"
    else:
        return None
    # A device that is saturated all the same would gain nothing from a faster client.
    if _device(facts):
        return None
    return facts.diagnosis(
        "client",
        f"The client was the limit, not the storage: {why}.",
        next_step,
        cpu_share=cpu_share,
        cpu_wait_share=facts.cpu_wait_share,
    )


def _client_partly_busy(facts: PhaseFacts) -> Diagnosis | None:
    if not facts.client_is_partly_busy:
        return None
    return facts.diagnosis(
        "unclear",
        "The client was short of CPU for part of the time, which hides the storage's own limit.",
        "End other programs on the host, or add ranks, cores or hosts.",
        cpu_share=facts.cpu_use[1],
        cpu_wait_share=facts.cpu_wait_share,
    )


def _flush(facts: PhaseFacts) -> Diagnosis | None:
    if facts.share("flush") < MAIN_SHARE or facts.flush_moves_data:
        return None
    what = "Flushing (fsync)"
    next_step = "Try larger files, or a drive with power-loss protection, which flushes at once."
    if facts.is_remote:
        what, next_step = "Completing uploads", "Try a larger --chunk-size, for fewer parts."
    elif facts.is_buffered:
        next_step = "Buffered writes are sent during the flush; try --io-mode direct."
    each = facts.mean_seconds("flush")
    return facts.diagnosis(
        "flush",
        f"{what} took {format_share(facts.share('flush'))} of the time, "
        f"{format_seconds(each)} each.",
        next_step,
        mean_seconds=each,
    )


def _metadata(facts: PhaseFacts) -> Diagnosis | None:
    share = facts.share("open") + facts.share("other")
    if share < MAIN_SHARE:
        return None
    kind = max(("open", "other"), key=facts.share)
    calls = {
        "open": "starting an upload" if facts.is_remote else "opening a file",
        "other": "closing, evicting or deleting",
    }
    return facts.diagnosis(
        "metadata",
        f"Metadata calls took {format_share(share)} of the time; {calls[kind]} took "
        f"{format_seconds(facts.mean_seconds(kind))} on average.",
        "Try fewer, larger objects, and check the metadata server if there is one.",
        mean_seconds=facts.mean_seconds(kind),
    )


def _other_load(facts: PhaseFacts) -> Diagnosis | None:
    phase = facts.phase
    if not (phase.device_bytes and facts.busiest_device and _device_took_the_time(facts)):
        return None
    # With this option, ext4 itself writes all data a second time.
    if any("data=journal" in (mount.options or "") for mount in facts.mounts):
        return None
    device_bytes = sum(phase.device_bytes.values())
    # The kernel's count for our processes includes padding and read-ahead.
    other_bytes = device_bytes - max(phase.bytes, sum((phase.kernel_bytes or {}).values()))
    objects = phase.call_latency_seconds["open"].count
    unexplained_bytes = other_bytes - _METADATA_BYTES - objects * _METADATA_BYTES_PER_OBJECT
    if unexplained_bytes < OTHER_LOAD_SHARE * device_bytes:
        return None
    return facts.diagnosis(
        "other-load",
        f"Something else was using the device: {format_share(other_bytes / device_bytes)} of "
        f"its traffic, {format_rate(other_bytes / phase.seconds)}, was not this run's.",
        "Find that program (iotop shows it), or repeat the run when the device is idle.",
        device_bytes=device_bytes,
        other_bytes=other_bytes,
    )


def _device_took_the_time(facts: PhaseFacts) -> bool:
    """Whether the device was busy, and our data calls waited in it rather than above it."""
    if not (facts.busiest_device and facts.device_is_busy) or facts.data_share < MAIN_SHARE:
        return False
    wait_seconds = facts.busiest_device[1].wait_seconds or 0
    # The kernel may split a call into requests that are served one after the other.
    return facts.mean_seconds("data") <= 4 * wait_seconds * max(facts.call_bytes / MIB, 1)


def _device(facts: PhaseFacts) -> Diagnosis | None:
    if not (facts.busiest_device and _device_took_the_time(facts)):
        return None
    host, device = facts.busiest_device
    devices = sum(len(one.devices) for one in facts.phase.hosts)
    queued_bytes = (facts.phase.bytes_per_second or 0) * (device.wait_seconds or 0) / devices
    is_slow = device.queue_depth >= 2 and (device.wait_seconds or 0) >= LONG_WAIT_SECONDS
    if not (is_slow or device.queue_depth >= DEEP_QUEUE or queued_bytes >= DEEP_QUEUE_BYTES):
        return None
    return facts.diagnosis(
        "device",
        f"The device was the limit: {device.name}{_on(facts, host)} was "
        f"{format_share(device.utilisation)} busy, with {device.queue_depth:.0f} requests queued "
        f"for {format_seconds(device.wait_seconds)} each.",
        "Use a faster drive or more drives; on a cloud volume, check its provisioned speed.",
        host=host.host,
        device=device.model_dump(),
    )


def _full_link(facts: PhaseFacts) -> Diagnosis | None:
    links = [(host, link) for host in facts.phase.hosts for link in host.links]
    if not links or not facts.is_networked or facts.data_share < MAIN_SHARE:
        return None
    host, link = max(links, key=lambda pair: pair[1].utilisation or 0)
    if not link.bits_per_second or (link.utilisation or 0) < SATURATED_SHARE:
        return None
    own_rate = (facts.phase.bytes_per_second or 0) / len(facts.phase.hosts)
    # A full link that carries little of ours may not even be on the path to the storage.
    if own_rate < MAIN_SHARE * link.bits_per_second / 8:
        return None
    return facts.diagnosis(
        "network",
        f"The network was the limit: {link.name}{_on(facts, host)} ran at "
        f"{format_share(link.utilisation)} of its {link.bits_per_second / 1e9:.3g} Gbit/s.",
        "Use a faster link or more hosts.",
        host=host.host,
        link=link.model_dump(),
    )


def _lossy_network(facts: PhaseFacts) -> Diagnosis | None:
    if not facts.is_networked or facts.data_share < MAIN_SHARE:
        return None
    for host in facts.phase.hosts:
        counts = {"TCP segments": (host.tcp_segments or 0, host.tcp_retransmits or 0)}
        if host.nfs:
            counts["NFS calls"] = host.nfs.calls, host.nfs.retries
        for what, (sent, resent) in counts.items():
            if sent >= _MIN_SENT and resent >= RESENT_SHARE * sent:
                return facts.diagnosis(
                    "network",
                    f"The network lost traffic: {format_share(resent / sent)} of {what}"
                    f"{_on(facts, host)} were sent again.",
                    "Check the path for congestion, a bad cable or a mismatched MTU.",
                    host=host.host,
                    sent=sent,
                    resent=resent,
                )
    return None


def _concurrency(facts: PhaseFacts) -> Diagnosis | None:
    """Too little in flight: all threads were in use, yet the calls did not queue."""
    plan, calls = facts.result.plan, data_calls(facts.totals)
    slots = plan.ranks * plan.io.threads * len(plan.targets)
    median = calls.percentile_seconds(50)
    if not median or calls.count < 4 * slots or facts.in_flight < 0.75 * slots:
        return None
    stages = facts.phase.request_seconds_by_stage or {}
    waits_for_answers = (stages.get("first_byte") or 0) >= 0.8 * facts.call_seconds("data")
    if facts.data_share < MAIN_SHARE or not (
        waits_for_answers or facts.call_bytes <= SMALL_CALL_BYTES
    ):
        return None
    fastest = bucket_bounds_ns(min(calls.counts))[1] / NS_PER_SECOND
    if facts.is_networked:
        # Behind one queue, the usual call would take `slots` times as long as the first.
        # A single call in flight has no queue to show.
        has_room = slots == 1 or median <= fastest * min(1 + (slots - 1) / 4, 2)
    else:
        device = facts.busiest_device[1] if facts.busiest_device else None
        has_room = bool(
            device
            and device.utilisation >= MAIN_SHARE
            and device.queue_depth < 2
            and (device.wait_seconds or 0) < LONG_WAIT_SECONDS / 5
        )
    if not has_room:
        return None
    return facts.diagnosis(
        "concurrency",
        f"Too little was in flight: {slots} at a time, each of {format_bytes(facts.call_bytes)} "
        f"and taking {format_seconds(median)}, with no sign of queueing.",
        f"Try --io-threads {4 * plan.io.threads}.",
        median_seconds=median,
        fastest_seconds=fastest,
    )


def _unclear(facts: PhaseFacts) -> Diagnosis:
    why = "No one limit stands out."
    next_step = "Sweep --io-threads: if the rate stays the same, the storage is the limit."
    if facts.data_share >= MAIN_SHARE:
        why = f"Moving data took {format_share(facts.data_share)} of the time, but "
        if facts.busiest_device and not facts.device_is_busy:
            device = facts.busiest_device[1]
            why += f"{device.name} was only {format_share(device.utilisation)} busy."
            next_step = "Sweep --io-threads, and check for an I/O limit on the run's cgroup."
        else:
            why += "nothing that this host can see was clearly at its limit."
    return facts.diagnosis("unclear", why, next_step)


def _on(facts: PhaseFacts, host: HostLoad) -> str:
    return f" on {host.host}" if host.host and len(facts.result.hosts) > 1 else ""


_RULES: tuple[Callable[[PhaseFacts], Diagnosis | None], ...] = (
    _too_short,
    _paced,
    _straggler,
    _client,
    # These three rest on the kernel's counters, which a busy client does not distort.
    _other_load,
    _device,
    _full_link,
    _client_partly_busy,
    _flush,
    _metadata,
    _lossy_network,
    _concurrency,
)
