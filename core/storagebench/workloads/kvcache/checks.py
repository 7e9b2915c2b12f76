"""The checks that need no I/O: of a scenario, whether it is run or sized, and of a run's plan."""

from collections.abc import Iterator, Sequence

from storagebench.checks import Check, Finding
from storagebench.mlperf.kv_models import GPU_MEMORY_SHARE
from storagebench.storage.checks import SPACE
from storagebench.storage.target import TargetInfo
from storagebench.units import format_bytes
from storagebench.workloads.kvcache.forecast import (
    PREFILLED_ENTRIES_PER_USER,
    Forecast,
    filler_tokens,
    precondition_bytes,
)
from storagebench.workloads.kvcache.model_config import BY_HAND, ConfiguredModel
from storagebench.workloads.kvcache.policy import GPU, STORAGE
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.spec import KvCacheSpec

TOPIC = "KV cache"
TENSOR_PARALLEL = Check(
    TOPIC,
    "tensor-parallel",
    "Tensor parallelism",
    "TP is not a power of two",
    "Check --tensor-parallel.",
)
MODEL_NOT_UNDERSTOOD = Check(
    TOPIC,
    "model-not-understood",
    "The model's config",
    "the model's config has a family, key or kind of layer that is not known",
    BY_HAND,
)
RECURRENT_STATE = Check(
    TOPIC,
    "recurrent-state",
    "Recurrent state",
    "the model has linear-attention or Mamba layers, whose state is not counted",
    "Allow for more bytes if your engine saves that state with each prefix.",
    "unchecked",
)
WEIGHTS_UNKNOWN = Check(
    TOPIC,
    "weights-unknown",
    "Size of the weights",
    "the size of the model's weights is unknown, so the paged GPU tier is too large",
    "Give the model a weights_size in --config, or lower --gpu-mem-gb by a GPU's part.",
)
NO_GPU_ROOM = Check(
    TOPIC,
    "no-gpu-room",
    "GPU memory for KV",
    "the weights leave no GPU memory for KV",
    "Raise --gpu-mem-gb or --tensor-parallel, or name a --hardware profile.",
)
TIER_TOO_SMALL = Check(
    TOPIC,
    "tier-too-small",
    "Sizes of the tiers",
    "with write-through, a tier is no larger than a faster one, so it adds no reuse",
    "Enlarge that tier, or use --write-policy write-back.",
)
NO_REUSE_DATA = Check(
    TOPIC,
    "no-reuse-data",
    "Prefix reuse in the trace",
    "the trace has no block ids, or the pattern ignores them",
    "Use a trace with block ids, as in the Mooncake format.",
)
TRACE_ASSUMED = Check(
    TOPIC,
    "trace-assumed",
    "Assumptions about the trace",
    "a trace's rows leave its unit, block size or order open, or a copy of a file was left out; "
    "in a replay too",
    "State what was assumed with the flag that the message names.",
)
TRACE_SLOWED = Check(
    TOPIC,
    "trace-slowed",
    "Pace of the trace",
    "`--request-rate` is below the trace's own rate",
    "Give --request-rate 0 for the trace's own pace.",
)
STORAGE_NOT_REACHED = Check(
    TOPIC,
    "storage-not-reached",
    "Traffic to storage",
    "no data reached storage, in a run or in sizing",
    "Shrink the GPU and CPU tiers, run for longer, or add --warm-up.",
)
SHARED_DRIVE = Check(
    TOPIC,
    "shared-drive",
    "One drive for each cache folder",
    "two cache folders are on one file system",
    "Give one --cache-dir for each drive.",
)
STORAGE_OUT_OF_REACH = Check(
    TOPIC,
    "storage-out-of-reach",
    "Expected traffic to storage",
    "the plan expects the GPU and CPU tiers to hold all the traffic",
    "Lengthen --duration, shrink those tiers, or fill them first with --warm-up 30m.",
)


def check_scenario(scenario: Scenario) -> Iterator[Finding]:
    if isinstance(scenario.model, ConfiguredModel):
        yield from _about_the_model(scenario.model)
    if (ranks := scenario.setup.tensor_parallel).bit_count() > 1:
        yield TENSOR_PARALLEL.flag(
            f"TP={ranks} is not a power of two, which few models can be split by."
        )
    if scenario.pattern == "paged" and scenario.setup.gpu_mem_gb:
        yield from _about_gpu_room(scenario)
    for caveat in scenario.trace.caveats if scenario.trace else ():
        yield TRACE_ASSUMED.flag(caveat.message, remedy=caveat.remedy)
    if scenario.pattern == "paged" and scenario.setup.write_policy == "write-through":
        yield from _about_small_tiers(scenario)
    yield from _about_the_trace(scenario)


def _about_the_model(model: ConfiguredModel) -> Iterator[Finding]:
    if model.warnings:
        yield MODEL_NOT_UNDERSTOOD.flag(
            f"{model.name} may be sized wrongly, at {model.bytes_per_token:,} bytes a token. "
            + " ".join(model.warnings)
        )
    if model.recurrent_layers:
        yield RECURRENT_STATE.flag(
            f"{model.name} has linear attention or Mamba in {model.recurrent_layers} of "
            "its layers. Their fixed-size state is not counted."
        )


def _about_gpu_room(scenario: Scenario) -> Iterator[Finding]:
    if scenario.model.weights_size is None:
        yield WEIGHTS_UNKNOWN.flag(
            f"The size of {scenario.model.name}'s weights is not known, so the GPU tier is "
            "too large."
        )
    elif not scenario.capacities()[GPU]:
        yield NO_GPU_ROOM.flag(
            f"The weights take {format_bytes(scenario.layout.weights_bytes)} of each GPU, which "
            f"leaves no room for KV within {GPU_MEMORY_SHARE:.0%} of its memory."
        )


def _about_small_tiers(scenario: Scenario) -> Iterator[Finding]:
    """Warn of a write-through tier that is no larger than a faster one, and so adds no hits."""
    gpu_bytes, cpu_bytes = scenario.memory_tier_bytes()
    gpu, storage_bytes = (gpu_bytes, "GPU"), scenario.capacities()[STORAGE]
    tiers = (
        ("CPU", "cpu-mem-gb", cpu_bytes, gpu),
        ("storage", "storage-capacity-gb", storage_bytes, max(gpu, (cpu_bytes, "CPU"))),
    )
    for name, flag, size_bytes, (above_bytes, above) in tiers:
        if 0 < size_bytes <= above_bytes:
            yield TIER_TOO_SMALL.flag(
                f"The {name} tier, {format_bytes(size_bytes)}, is no larger than the {above} "
                f"tier's {format_bytes(above_bytes)} of KV. With write-through it holds only "
                "blocks that the faster tier has too, so it adds no reuse.",
                remedy=f"Raise --{flag}, or use --write-policy write-back.",
            )


def _about_the_trace(scenario: Scenario) -> Iterator[Finding]:
    setup, trace = scenario.setup, scenario.trace
    if trace is None or not trace.has_times:
        return
    if scenario.pattern == "paged" and not trace.block_tokens:
        yield NO_REUSE_DATA.flag(
            "This trace does not say which prompts share a prefix, so no token is reused: "
            "reads are too low and writes too high."
        )
    if scenario.pattern == "mlperf" and trace.block_tokens:
        yield NO_REUSE_DATA.flag(
            "The mlperf pattern ignores this trace's block ids, so no prompt token is reused.",
            remedy="Use --pattern paged.",
        )
    if setup.request_rate and setup.trace_speedup and (summary := trace.summary()).seconds:
        recorded_rate = summary.requests / summary.seconds * setup.trace_speedup
        if setup.request_rate < recorded_rate:
            yield TRACE_SLOWED.flag(
                f"--request-rate holds the trace to {setup.request_rate:g} of its "
                f"{recorded_rate:,.1f} requests a second, so it needs less of the storage."
            )


def check_plan(
    spec: KvCacheSpec,
    scenario: Scenario,
    storage_bytes: int,
    expected: Forecast,
    targets: Sequence[TargetInfo],
    space_bytes: int,
) -> Iterator[Finding]:
    yield from check_scenario(scenario)
    if spec.warm_up and targets and not space_bytes:
        yield SPACE.unchecked(
            "The plan found no figure for the space that the window needs. "
            "The run works it out after the warm-up, and checks it before its first write."
        )
    shared = [t.file_system_id for t in targets if t.file_system_id is not None]
    if len(set(shared)) < len(shared):
        yield SHARED_DRIVE.flag(
            "Some of the cache folders are on one file system, so their figures are one drive's."
        )
    yield from _storage_out_of_reach(spec, scenario, storage_bytes, expected)


def _storage_out_of_reach(
    spec: KvCacheSpec, scenario: Scenario, storage_bytes: int, expected: Forecast
) -> Iterator[Finding]:
    made_bytes = expected.made_bytes
    if spec.decode_only:
        entries = PREFILLED_ENTRIES_PER_USER * spec.num_users
        tokens = entries * filler_tokens(spec, scenario)
        made_bytes = int(tokens * scenario.stored_bytes_per_token)
    if spec.precondition:
        made_bytes += precondition_bytes(spec, storage_bytes)
    verb, absorbed_bytes = "reach", sum(scenario.memory_tier_bytes())
    if scenario.pattern == "mlperf":
        absorbed_bytes = int(absorbed_bytes * scenario.watermarks[0])
    elif spec.write_policy != "write-back":
        verb, absorbed_bytes = "read from", max(scenario.memory_tier_bytes())
    if made_bytes < absorbed_bytes:
        yield STORAGE_OUT_OF_REACH.flag(
            f"The run will hardly {verb} storage: it makes about {format_bytes(made_bytes)} of "
            f"KV, and the GPU and CPU tiers hold {format_bytes(absorbed_bytes)}.",
            remedy="Lengthen --warm-up." if spec.warm_up else STORAGE_OUT_OF_REACH.remedy,
        )
