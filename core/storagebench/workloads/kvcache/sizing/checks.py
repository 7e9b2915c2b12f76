"""What a reader must know before buying hardware on a sizing answer."""

from collections.abc import Container, Iterator

from storagebench.checks import Check, Finding
from storagebench.settings import flag_name
from storagebench.units import format_bytes, format_rate, format_seconds, format_share
from storagebench.workloads.kvcache.checks import STORAGE_NOT_REACHED, check_scenario
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.sizing.result import Sizing
from storagebench.workloads.kvcache.spec import KvCacheSpec

_NOT_SIZED = ("enable_rag", "enable_autoscaling", "prefill_only", "decode_only")
# A knee that grows by more than this from half of the traffic to all of it has not settled.
_SETTLED_GROWTH = 1.1

TOPIC = "KV cache sizing"
NOT_SIZED = Check(
    TOPIC,
    "not-sized",
    "Settings that sizing ignores",
    "the preset uses RAG, autoscaling, `--prefill-only` or `--decode-only`",
    "Trace the run itself with kvcache run --io-trace-log.",
)
SYNTHETIC_TRAFFIC = Check(
    TOPIC,
    "synthetic-traffic",
    "Synthetic traffic",
    "no request trace was given",
    "Give a trace of yours with --request-trace.",
)
NO_ARRIVAL_TIMES = Check(
    TOPIC,
    "no-arrival-times",
    "Arrival times",
    "all requests arrive at once, so there are no rates",
    "Give --request-rate.",
    "unchecked",
)
PROMPTS_TOO_LONG = Check(
    TOPIC,
    "prompts-too-long",
    "Length of the prompts",
    "the trace has prompts longer than the model's context",
    "Choose the model that served this traffic.",
)
STORAGE_TOO_SLOW = Check(
    TOPIC,
    "storage-too-slow",
    "Load on storage",
    "at its stated speeds, storage would be busy over 100% of the time, on average or at the peak",
    "Raise --storage-drives, or correct --storage-read-speed and --storage-write-speed.",
)
SPEEDS_OF_SEVERAL_DRIVES = Check(
    TOPIC,
    "speeds-of-several-drives",
    "Number of drives",
    "the hardware profile's speeds are those of several drives, and `--storage-drives` was not "
    "given",
    "Give --storage-drives, or your own --storage-read-speed and --storage-write-speed.",
)
CURVE_STILL_RISING = Check(
    TOPIC,
    "curve-still-rising",
    "Length of the traffic",
    "the capacities would grow with longer traffic",
    "Size on a longer trace, or take these capacities as lower bounds.",
)


def left_out_of(run: KvCacheSpec) -> Iterator[Finding]:
    if flags := [f"--{flag_name(name)}" for name in _NOT_SIZED if getattr(run, name)]:
        yield NOT_SIZED.flag(
            f"The preset runs with {' and '.join(flags)}, which sizing leaves out, "
            "so its run will ask other rates of the storage than these."
        )


def check_sizing(sizing: Sizing, cache: Scenario, flags: Container[str]) -> Iterator[Finding]:
    yield from _about_traffic(sizing, cache)
    yield from check_scenario(cache)
    yield from _about_storage(sizing)
    if "storage-drives" not in flags:
        yield from _about_drives(sizing)
    yield from _about_length(sizing)


def _about_traffic(sizing: Sizing, cache: Scenario) -> Iterator[Finding]:
    if cache.trace is None:
        yield SYNTHETIC_TRAFFIC.flag(
            "These figures are for MLPerf's synthetic users, who never wait for an answer. "
            "They say little about real traffic."
        )
    if sizing.traffic.seconds is None:
        yield NO_ARRIVAL_TIMES.flag("The requests all arrive at once, so there are no rates.")
    longest = cache.model.max_context_tokens
    if cache.trace and longest and sizing.traffic.longest_prompt_tokens > longest:
        yield PROMPTS_TOO_LONG.flag(
            f"Prompts have up to {sizing.traffic.longest_prompt_tokens:,} tokens, but "
            f"{sizing.model} takes {longest:,}. They are counted in full."
        )


def _about_storage(sizing: Sizing) -> Iterator[Finding]:
    storage = sizing.tiers["storage"]
    if not storage.write.bytes:
        yield STORAGE_NOT_REACHED.flag(
            "Nothing reaches the storage tier in this much traffic, so its rates say nothing.",
            remedy="Use a longer trace, more --replay-cycles or a longer --duration.",
        )
    elif storage.mean_load is not None and storage.peak_load is not None and storage.peak_load > 1:
        when = (
            f"{format_share(storage.mean_load)} of the time on average, so it falls ever further"
            if storage.mean_load > 1
            else f"{format_share(storage.peak_load)} of the time in the busiest "
            f"{format_seconds(sizing.peak_window_seconds)}, so there it falls"
        )
        yield STORAGE_TOO_SLOW.flag(
            f"At its stated speeds the storage tier would be busy {when} behind."
        )


def _about_drives(sizing: Sizing) -> Iterator[Finding]:
    """Warn if the profile's speeds are several drives', as the capacity may be one drive's."""
    storage, drives = sizing.tiers["storage"], sizing.storage_drives
    if drives > 1 and storage.capacity_bytes and storage.mean_load:
        yield SPEEDS_OF_SEVERAL_DRIVES.flag(
            f"Storage is {format_share(storage.mean_load)} busy at the speeds of the hardware "
            f"profile's {drives} striped drives, which read "
            f"{format_rate(storage.read_speed_bytes_per_second)} and write "
            f"{format_rate(storage.write_speed_bytes_per_second)}. If the "
            f"{format_bytes(storage.capacity_bytes)} is one drive, it is busier: "
            f"{format_share(storage.mean_load * drives)} at 1/{drives} of those speeds."
        )


def _about_length(sizing: Sizing) -> Iterator[Finding]:
    if not sizing.knees:
        return
    knee, half_bytes = sizing.knees[-1], sizing.half_traffic_knee_bytes
    if knee.capacity_bytes > _SETTLED_GROWTH * half_bytes:
        cause = (
            f"{knee.share_of_best:.0%} of the best reuse takes "
            f"{format_bytes(knee.capacity_bytes)} for all of it, but {format_bytes(half_bytes)} "
            "for its first half"
        )
    elif knee.capacity_blocks > sizing.traffic.distinct_blocks / 2:
        cause = "the curve rises until the cache holds most of it"
    else:
        return
    yield CURVE_STILL_RISING.flag(
        f"The useful cache size depends on the traffic's length: {cause}. Longer traffic would "
        "reward a larger cache than this shows."
    )
