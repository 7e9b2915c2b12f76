"""Settings to KV-cache advice. It reads the files that they name and does no other I/O."""

from collections.abc import Container, Iterator
from itertools import islice
from typing import get_args

from pydantic import JsonValue

from storagebench.checks import Finding, worst_first
from storagebench.errors import BadSetting, Refused
from storagebench.harness.advice import (
    GPU_HOUR_COST_SOURCE,
    Assumption,
    MeasuredRun,
    format_span,
)
from storagebench.harness.result import Result
from storagebench.settings import flag_name
from storagebench.units import count_of, format_bytes, format_rate, format_share
from storagebench.view import Direction
from storagebench.workloads.kvcache.advice import choice
from storagebench.workloads.kvcache.advice.checks import DRIVES_EXTRAPOLATED, caveats
from storagebench.workloads.kvcache.advice.nodes import (
    MAX_PREFILL_LOAD,
    NodeTraffic,
    nodes_for,
    shares_without_offload,
)
from storagebench.workloads.kvcache.advice.options import Drive, Fleet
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
from storagebench.workloads.kvcache.sizing.estimate import size_cache
from storagebench.workloads.kvcache.sizing.result import Sizing

DRIVE_CAPACITY_BYTES = 15_360_000_000_000
DRIVE_COST_PER_BYTE = 100 / 1e12
_EXAMPLE = {"source": "an example, or the preset's"}
# Sizing's findings about its own storage tier, which the options replace.
_OF_ONE_STORAGE_TIER = ("storage-not-reached", "storage-too-slow", "speeds-of-several-drives")


def advise(spec: KvAdviceSpec, measured: Result | None, flags: Container[str]) -> KvAdvice:
    """Compare the offload options and recommend one.

    `flags` names the settings that were typed, as opposed to those of a profile or preset.
    """
    cache = Scenario.of(spec)
    run = MeasuredRun(measured) if measured else None
    inputs = _Inputs(spec, flags)
    prefill, drive = inputs.prefill(cache), inputs.drive(run)
    sizing = size_cache(spec, flags)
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
    nodes_needed, shares = nodes_for(whole, prefill, seconds)
    nodes = spec.num_nodes or nodes_needed
    if nodes > MAX_NODES:
        raise Refused(
            f"This traffic needs {nodes:,} nodes to prefill it, over the limit of {MAX_NODES}.",
            "Advise on a part of it: lower --request-rate, --trace-speedup or --num-users.",
        )
    if nodes != nodes_needed:
        shares = whole.spread(nodes, prefill)

    policies = [spec.write_policy] if "write-policy" in flags else _write_policies(cache)
    bare_shares = shares_without_offload(whole, shares, nodes, prefill, seconds)
    fleet = Fleet(spec, nodes, shares, bare_shares, seconds, prefill, drive)
    options = list(fleet.options(cache.capacities()[CPU], policies))
    options = choice.with_obstacles(options, spec.min_drive_years)
    inputs.note_the_rest(sizing, cache, tokens_per_second, nodes)
    advice = KvAdvice(
        answer=choice.answer(options, nodes, sizing.traffic),
        model=sizing.model,
        traffic=sizing.traffic,
        prefill_tokens_per_second=tokens_per_second,
        break_even_bytes_per_second=tokens_per_second * sizing.block_bytes / sizing.block_tokens,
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
        *(_about_the_run(run) if run else ()),
    ]
    return advice.model_copy(update={"findings": worst_first(findings)})


def _write_policies(cache: Scenario) -> list[WritePolicy]:
    """The policies to compare. Without a tier above the drives, all act as write-through."""
    return list(get_args(WritePolicy)) if any(cache.capacities()[:STORAGE]) else ["write-through"]


def _drives_in(run: MeasuredRun) -> int:
    return len(run.result.plan.targets) * run.hosts


def _about_the_run(run: MeasuredRun) -> Iterator[Finding]:
    yield from run.caveats()
    yield DRIVES_EXTRAPOLATED.flag(
        f"The measured run's storage is counted as {count_of(_drives_in(run), 'drive')}, one for "
        "each target on each host. Speeds are assumed to add up over drives and nodes, which "
        "they do not on shared storage or behind one link."
    )


class _Inputs:
    """Settles each input's value, and notes where it came from."""

    def __init__(self, spec: KvAdviceSpec, flags: Container[str]) -> None:
        self.assumptions: list[Assumption] = []
        self._spec = spec
        self._flags = flags

    def prefill(self, cache: Scenario) -> Prefill:
        spec = self._spec
        prefill = node_prefill(spec, cache.model, spec.replicas * spec.tensor_parallel)
        if prefill is None:
            which, cause = "parameters", ""
            if cache.model.total_parameters:
                which, cause = "active parameters", " without num_experts_per_tok"
            raise BadSetting(
                "prefill-tokens-per-second",
                f"The {which} of {cache.model.name} are not known{cause}, so its prefill speed "
                "cannot be derived.",
                "Give --prefill-tokens-per-second, or the model's active_parameters in --config.",
            )
        if prefill.active_parameters is None:
            if "gpu-tflops" in self._flags:
                spec.refuse_changed("gpu_tflops", reason="with --prefill-tokens-per-second")
            return prefill
        tflops, dtype = spec.gpu_tflops or H100_TFLOPS, prefill.compute_dtype
        self._note("gpu_tflops", "GPU peak", tflops, f"{tflops:,g} TFLOPS", "an H100 in 16 bits")
        self._note("compute_dtype", "Computed in", dtype, str(dtype), "the weights' type")
        share, source = prefill.utilization, "near published rates"
        self._note("gpu_utilization", "Share of peak", share, format_share(share), source)
        return prefill

    def drive(self, run: MeasuredRun | None) -> Drive:
        spec = self._spec
        if run and spec.drive_read_speed and spec.drive_write_speed:
            spec.refuse_changed("measured", reason="when both drive speeds are given")
        capacity = spec.drive_capacity or DRIVE_CAPACITY_BYTES
        self._note(
            "drive_capacity", "Drive size", capacity, format_bytes(capacity), "a usual 15.36 TB"
        )
        read_speed = self._speed("read", spec.drive_read_speed, spec.storage_read_speed, run)
        write_speed = self._speed("write", spec.drive_write_speed, spec.storage_write_speed, run)
        dwpd = spec.drive_dwpd or DEFAULT_DWPD
        self._note("drive_dwpd", "Drive writes a day", dwpd, f"{dwpd:g}", "a read-intensive drive")
        cost = capacity * DRIVE_COST_PER_BYTE if spec.drive_cost is None else spec.drive_cost
        self._note("drive_cost", "Drive price", cost, f"${cost:,.0f}", "a round $100 a TB")
        return Drive(capacity, read_speed, write_speed, dwpd, cost)

    def note_the_rest(
        self, sizing: Sizing, cache: Scenario, tokens_per_second: float, nodes: int
    ) -> None:
        spec, note, traffic = self._spec, self._note, sizing.traffic
        years, price = spec.min_drive_years, spec.gpu_hour_cost
        note("min_drive_years", "Least drive life", years, f"{years:g} years", "a usual lease")
        note("gpu_hour_cost", "GPU hour", price, f"${price:,.2f}", GPU_HOUR_COST_SOURCE)
        rate, source = f"{tokens_per_second:,.0f} tokens/s", "from the model and the GPUs"
        note("prefill_tokens_per_second", "A node's prefill", tokens_per_second, rate, source)
        note("model", "Model", sizing.model, sizing.model)
        note("request_trace", "Traffic", traffic.source, traffic.source, "MLPerf's users")
        if traffic.synthetic and traffic.seconds:
            per_second = traffic.requests / traffic.seconds
            load = f"{per_second:,.1f} a second for {format_span(traffic.seconds)}"
            note("request_rate", "Requests", per_second, load, "the users' own pace")
            if self.assumptions[-1].origin == "assumed" and spec.request_rate:
                self.assumptions[-1] = self.assumptions[-1].model_copy(update=_EXAMPLE)
        source = f"keeps prefill under {MAX_PREFILL_LOAD:.0%} busy"
        note("num_nodes", "Nodes", nodes, f"{nodes:,}", source)
        gpus = f"{spec.num_gpus} of {spec.gpu_mem_gb:g} GiB, TP={spec.tensor_parallel}"
        note("num_gpus", "A node's GPUs", spec.num_gpus, gpus)
        cpu_bytes = cache.capacities()[CPU]
        note("cpu_mem_gb", "A node's RAM for KV", cpu_bytes, format_bytes(cpu_bytes))
        note("cpu_speed", "RAM to GPU", spec.cpu_speed, format_rate(spec.cpu_speed))

    def _speed(
        self, direction: Direction, given: int | None, of_tier: int, run: MeasuredRun | None
    ) -> float:
        measured = run.bytes_per_second(direction) if run and not given else None
        speed = given or of_tier / self._spec.storage_drives
        source = "a PCIe 4 NVMe drive"
        if f"storage_{direction}_speed" in self._spec.model_fields_set:
            source = "the hardware profile"
        if run and measured:
            speed = measured / _drives_in(run)
        elif run and not given:
            raise BadSetting(
                "measured",
                f"Run {run.result.id} measured no {direction}s.",
                f"Give --drive-{direction}-speed as well, or name another run.",
            )
        field = f"drive_{direction}_speed"
        self._note(field, f"Drive {direction}s", speed, format_rate(speed), source)
        if run and measured:
            self.assumptions[-1] = self.assumptions[-1].measured_by(run)
        return speed

    def _note(
        self, field: str, name: str, value: JsonValue, shown: str, source: str = "the default"
    ) -> None:
        noted = Assumption.of(self._spec, field, name, value, shown, source)
        if noted.origin == "given" and flag_name(field) not in self._flags:
            inherited = {"origin": "assumed", "source": "profile or preset"}
            noted = noted.model_copy(update=inherited)
        self.assumptions.append(noted)
