"""Works out KV-cache advice from the settings. It reads only the files that they name."""

from collections.abc import Container, Mapping
from itertools import islice
from typing import get_args

from storagebench.checks import worst_first
from storagebench.errors import BadSetting, Refused
from storagebench.harness.advice import Inputs, MeasuredRun, format_money, format_span
from storagebench.harness.result import Result
from storagebench.units import GIB, format_bytes, format_rate, format_share, listed, shortest_size
from storagebench.view import Direction
from storagebench.workloads.kvcache.advice import choice
from storagebench.workloads.kvcache.advice.checks import caveats, measured_caveats
from storagebench.workloads.kvcache.advice.nodes import (
    MAX_PREFILL_LOAD,
    NodeTraffic,
    route_without_offload,
    size_fleet,
)
from storagebench.workloads.kvcache.advice.options import CandidateDrive, Fleet
from storagebench.workloads.kvcache.advice.result import KvAdvice
from storagebench.workloads.kvcache.advice.spec import MAX_NODES, KvAdviceSpec
from storagebench.workloads.kvcache.paged import WritePolicy
from storagebench.workloads.kvcache.policy import CPU, STORAGE
from storagebench.workloads.kvcache.prefill import (
    DEFAULT_DWPD,
    H100_TFLOPS,
    Prefill,
    node_prefill,
)
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.sizing.result import Sizing

DRIVE_CAPACITY_BYTES = 15_360_000_000_000
DRIVE_COST_PER_BYTE = 100 / 1e12
# Sizing's findings about its own storage tier, which the options replace.
_OF_ONE_STORAGE_TIER = ("storage-not-reached", "storage-too-slow", "speeds-of-several-drives")


def advise(
    spec: KvAdviceSpec,
    sizing: Sizing,
    measured: Result | None,
    flags: Container[str],
    inherited: Mapping[str, str],
) -> KvAdvice:
    """Compare the offload options and recommend one.

    `flags` names the settings that were typed, and `inherited` says where the others came from.
    """
    cache = Scenario.of(spec)
    run = MeasuredRun(measured) if measured else None
    prefill, drive = _prefill(spec, cache, flags), _drive(spec, run)
    if not (seconds := sizing.traffic.seconds):
        message = "The requests all arrive at once, so there is no load to advise on."
        raise BadSetting("request-rate", message, "Give --request-rate, or a trace with times.")

    if drive.capacity_bytes < sizing.block_bytes:
        message = f"A drive of {format_bytes(drive.capacity_bytes)} holds less than one block."
        raise BadSetting("drive-capacity", message, "Give its size with a unit, such as 15.36TB.")

    requests = list(islice(cache.requests(spec.seed), sizing.traffic.requests))
    whole = NodeTraffic(cache, requests)
    tokens_per_second = sizing.traffic.prompt_tokens / float(
        prefill.seconds(whole.prompt_tokens * 1.0).sum()
    )
    nodes_needed, by_node = size_fleet(whole, prefill, seconds)
    nodes = spec.num_nodes or nodes_needed
    if nodes > MAX_NODES:
        raise Refused(
            f"This traffic needs {nodes:,} nodes to prefill it, over the limit of {MAX_NODES}.",
            "Advise on a part of it: lower --request-rate, --trace-speedup or --num-users.",
        )
    if nodes != nodes_needed:
        by_node = whole.spread(nodes, prefill)

    policies = [spec.write_policy] if "write-policy" in flags else _write_policies(cache)
    by_node_without_offload = route_without_offload(whole, by_node, nodes, prefill, seconds)
    fleet = Fleet(spec, nodes, by_node, by_node_without_offload, seconds, prefill, drive)
    options = list(fleet.options(cache.capacities()[CPU], policies))
    options = choice.with_obstacles(options, spec.min_drive_years)
    inputs = Inputs(spec, inherited)
    _add_traffic(inputs, spec, sizing)
    _add_node(inputs, spec, nodes, prefill, tokens_per_second)
    _add_drive(inputs, spec, drive, run)
    source = "your engine offers them" if policies[1:] else "no tier is above the drives"
    inputs.add("write_policy", "Write policies", [*policies], listed([*policies]), source)
    advice = KvAdvice(
        answer=choice.answer(options, nodes, sizing.traffic, bool(run and run.is_small)),
        model=sizing.model,
        traffic=sizing.traffic,
        prefill_tokens_per_second=tokens_per_second,
        break_even_bytes_per_second=tokens_per_second * sizing.block_bytes / sizing.block_tokens,
        drive_capacity_bytes=drive.capacity_bytes,
        nodes_needed=nodes_needed,
        nodes=nodes,
        recommended=choice.recommend(options).name,
        options=options,
        assumptions=inputs.assumptions,
        findings=[],
    )
    findings = [
        *caveats(advice, drive.read_speed),
        *(finding for finding in sizing.findings if finding.rule not in _OF_ONE_STORAGE_TIER),
        *(measured_caveats(run, _drives_in(run)) if run else ()),
    ]
    return advice.model_copy(update={"findings": worst_first(findings)})


def _write_policies(cache: Scenario) -> list[WritePolicy]:
    """The policies to compare. Without a tier above the drives, all act as write-through."""
    return list(get_args(WritePolicy)) if any(cache.capacities()[:STORAGE]) else ["write-through"]


def _drives_in(run: MeasuredRun) -> int:
    return len(run.result.plan.targets) * run.hosts


def _prefill(spec: KvAdviceSpec, cache: Scenario, flags: Container[str]) -> Prefill:
    if spec.prefill_tokens_per_second and "gpu-tflops" in flags:
        spec.refuse_changed("gpu_tflops", reason="with --prefill-tokens-per-second")
    if prefill := node_prefill(spec, cache.model, spec.num_gpus):
        return prefill
    which, cause = "parameters", ""
    if cache.model.total_parameters:
        which, cause = "active parameters", " without num_experts_per_tok"
    raise BadSetting(
        "prefill-tokens-per-second",
        f"The {which} of {cache.model.name} are not known{cause}, so its prefill speed "
        "cannot be derived.",
        "Give --prefill-tokens-per-second, or the model's active_parameters in --config.",
    )


def _drive(spec: KvAdviceSpec, run: MeasuredRun | None) -> CandidateDrive:
    """The drive on offer. Its speeds are given, else measured, else the hardware profile's."""
    given: dict[Direction, int | None] = {
        "read": spec.drive_read_speed,
        "write": spec.drive_write_speed,
    }
    totals: dict[Direction, float] = {
        "read": spec.storage_read_speed,
        "write": spec.storage_write_speed,
    }
    drives = spec.storage_drives
    if run:
        if all(given.values()):
            spec.refuse_changed("measured", reason="when both drive speeds are given")
        totals, drives = run.speeds_not_in(given), _drives_in(run)
        for direction in given:
            if not (given[direction] or direction in totals):
                raise BadSetting(
                    "measured",
                    f"Run {run.result.id} measured no {direction}s.",
                    f"Give --drive-{direction}-speed as well, or name another run.",
                )
    capacity = spec.drive_capacity or DRIVE_CAPACITY_BYTES
    return CandidateDrive(
        capacity_bytes=capacity,
        read_speed=given["read"] or totals["read"] / drives,
        write_speed=given["write"] or totals["write"] / drives,
        dwpd=spec.drive_dwpd or DEFAULT_DWPD,
        cost=capacity * DRIVE_COST_PER_BYTE if spec.drive_cost is None else spec.drive_cost,
    )


def _add_traffic(inputs: Inputs, spec: KvAdviceSpec, sizing: Sizing) -> None:
    add, traffic = inputs.add, sizing.traffic
    add("model", "Model", sizing.model, sizing.model)
    size = sizing.bytes_per_token
    add("kv_dtype", "A token's KV", size, format_bytes(size), "the model's own type")
    add("request_trace", "Traffic", traffic.source, traffic.source, "MLPerf's users")
    assert traffic.seconds
    rate = traffic.requests / traffic.seconds
    load = f"{rate:,.{1 if rate >= 0.95 else 3}f} a second for {format_span(traffic.seconds)}"
    field = "request_rate" if traffic.synthetic or spec.request_rate else "trace_speedup"
    add(field, "Requests", rate, load, "the traffic's own pace")


def _add_node(
    inputs: Inputs, spec: KvAdviceSpec, nodes: int, prefill: Prefill, tokens_per_second: float
) -> None:
    add = inputs.add
    add(
        "num_nodes",
        "Nodes",
        nodes,
        f"{nodes:,}",
        f"keeps prefill under {MAX_PREFILL_LOAD:.0%} busy",
    )
    add("num_gpus", "A node's GPUs", spec.num_gpus, f"{spec.num_gpus}")
    add("tensor_parallel", "Tensor parallelism", spec.tensor_parallel, f"{spec.tensor_parallel}")
    for field, name, size in (
        ("gpu_mem_gb", "A GPU's memory", int(spec.gpu_mem_gb * GIB)),
        ("cpu_mem_gb", "A node's RAM for KV", int(spec.cpu_mem_gb * GIB)),
    ):
        add(field, name, size, format_bytes(size))
    add("cpu_speed", "RAM to GPU", spec.cpu_speed, format_rate(spec.cpu_speed))
    if prefill.active_parameters:
        tflops, dtype = spec.gpu_tflops or H100_TFLOPS, prefill.compute_dtype
        add("gpu_tflops", "GPU peak", tflops, f"{tflops:,g} TFLOPS", "an H100 in 16 bits")
        add("compute_dtype", "Computed in", dtype, str(dtype), "the weights' type")
        share = prefill.utilization
        add("gpu_utilization", "Share of peak", share, format_share(share), "near published rates")
    rate, source = f"{tokens_per_second:,.0f} tokens/s", "from the model and the GPUs"
    add("prefill_tokens_per_second", "A node's prefill", tokens_per_second, rate, source)
    inputs.add_gpu_hour_cost()


def _add_drive(
    inputs: Inputs, spec: KvAdviceSpec, drive: CandidateDrive, run: MeasuredRun | None
) -> None:
    add, size = inputs.add, drive.capacity_bytes
    add("drive_capacity", "Drive size", size, shortest_size(size), "a usual size")
    for direction, speed, given in (
        ("read", drive.read_speed, spec.drive_read_speed),
        ("write", drive.write_speed, spec.drive_write_speed),
    ):
        source = inputs.inherited.get(f"storage-{direction}-speed", "a PCIe 4 NVMe drive")
        field, name = f"drive_{direction}_speed", f"Drive {direction}s"
        add(field, name, speed, format_rate(speed), source, None if given else run)
    rating = f"{drive.dwpd:g} DWPD (drive writes a day)"
    add("drive_dwpd", "Drive endurance", drive.dwpd, rating, "a read-intensive drive")
    add("drive_cost", "Drive price", drive.cost, format_money(drive.cost), "a round $100 a TB")
    years = spec.min_drive_years
    add("min_drive_years", "Least drive life", years, f"{years:g} years", "a usual lease")
