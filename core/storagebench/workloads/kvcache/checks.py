"""What is doubtful about a cache and its traffic, whether they are run or sized."""

from collections.abc import Iterator

from storagebench.checks import Finding, Outcome
from storagebench.mlperf.kv_models import GPU_MEMORY_SHARE
from storagebench.units import format_bytes
from storagebench.workloads.kvcache.model_config import BY_HAND, ConfiguredModel
from storagebench.workloads.kvcache.policy import GPU
from storagebench.workloads.kvcache.scenario import Scenario


def warning(rule: str, message: str, remedy: str) -> Finding:
    return Finding(rule=rule, outcome=Outcome.WARNING, message=message, remedy=remedy)


def check_scenario(cache: Scenario) -> Iterator[Finding]:
    if isinstance(cache.model, ConfiguredModel):
        yield from _about_the_model(cache.model)
    if (ranks := cache.setup.tensor_parallel).bit_count() > 1:
        yield warning(
            "tensor-parallel",
            f"TP={ranks} is not a power of two, which few models can be split by.",
            "Check --tensor-parallel.",
        )
    if cache.pattern == "paged" and cache.setup.gpu_mem_gb:
        yield from _about_gpu_room(cache)
    for caveat in cache.trace.caveats if cache.trace else ():
        yield warning("trace-assumed", caveat.message, caveat.remedy)
    if cache.pattern == "paged" and cache.setup.write_policy == "write-through":
        yield from _about_small_tiers(cache)
    yield from _about_the_trace(cache)


def _about_the_model(model: ConfiguredModel) -> Iterator[Finding]:
    if model.doubts:
        yield warning(
            "model-not-understood",
            f"{model.name} may be sized wrongly, at {model.bytes_per_token:,} bytes a token. "
            + " ".join(model.doubts),
            BY_HAND,
        )
    if model.recurrent_layers:
        yield Finding(
            rule="recurrent-state",
            outcome=Outcome.UNCHECKED,
            message=f"{model.name} has linear attention or Mamba in {model.recurrent_layers} of "
            "its layers. Their fixed-size state is not counted.",
            remedy="Allow for more bytes if your engine saves that state with each prefix.",
        )


def _about_gpu_room(cache: Scenario) -> Iterator[Finding]:
    if cache.model.weights_size is None:
        yield warning(
            "weights-unknown",
            f"The size of {cache.model.name}'s weights is not known, so the GPU tier is too large.",
            "Give the model a weights_size in --config, or lower --gpu-mem-gb by a GPU's part.",
        )
    elif not cache.capacities()[GPU]:
        yield warning(
            "no-gpu-room",
            f"The weights take {format_bytes(cache.layout.weights_bytes)} of each GPU, which "
            f"leaves no room for KV within {GPU_MEMORY_SHARE:.0%} of its memory.",
            "Raise --gpu-mem-gb or --tensor-parallel, or name a --hardware profile.",
        )


def _about_small_tiers(cache: Scenario) -> Iterator[Finding]:
    """With write-through, a tier holds the newest blocks too, so only its excess adds hits."""
    gpu_bytes, cpu_bytes, storage_bytes = cache.capacities()
    # In the lower tiers' terms: each GPU holds a copy of a shard that is offloaded once.
    gpu = gpu_bytes * cache.shards // cache.gpu_shards, "GPU"
    tiers = (
        ("CPU", "cpu-mem-gb", cpu_bytes, gpu),
        ("storage", "storage-capacity-gb", storage_bytes, max(gpu, (cpu_bytes, "CPU"))),
    )
    for name, flag, size_bytes, (above_bytes, above) in tiers:
        if 0 < size_bytes <= above_bytes:
            yield warning(
                "tier-too-small",
                f"The {name} tier, {format_bytes(size_bytes)}, is no larger than the {above} "
                f"tier's {format_bytes(above_bytes)} of KV. With write-through it holds only "
                "blocks that the faster tier has too, so it adds no reuse.",
                f"Raise --{flag}, or use --write-policy write-back.",
            )


def _about_the_trace(cache: Scenario) -> Iterator[Finding]:
    setup, trace = cache.setup, cache.trace
    if trace is None or not trace.has_times:
        return
    if cache.pattern == "paged" and not trace.block_tokens:
        yield warning(
            "no-reuse-data",
            "This trace does not say which prompts share a prefix, so no token is reused: "
            "reads are too low and writes too high.",
            "Use a trace with block ids, as in the Mooncake format.",
        )
    if cache.pattern == "mlperf" and trace.block_tokens:
        yield warning(
            "no-reuse-data",
            "The mlperf pattern ignores this trace's block ids, so no prompt token is reused.",
            "Use --pattern paged.",
        )
    if setup.request_rate and setup.trace_speedup and (summary := trace.summary()).seconds:
        recorded_rate = summary.requests / summary.seconds * setup.trace_speedup
        if setup.request_rate < recorded_rate:
            yield warning(
                "trace-slowed",
                f"--request-rate holds the trace to {setup.request_rate:g} of its "
                f"{recorded_rate:,.1f} requests a second, so it needs less of the storage.",
                "Give --request-rate 0 for the trace's own pace.",
            )
