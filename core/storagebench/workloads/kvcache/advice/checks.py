"""What a buyer must know before trusting KV-cache advice."""

from collections.abc import Iterator

from storagebench.checks import Check, Finding
from storagebench.harness.advice import MeasuredRun, format_span
from storagebench.units import count_of, format_rate, format_share
from storagebench.workloads.kvcache.advice.result import KvAdvice
from storagebench.workloads.kvcache.sizing.result import TrafficSizing

TOPIC = "KV-cache advice"
MIN_REQUESTS = 100
MIN_TRAFFIC_SECONDS = 1800

TTFT_MODELLED = Check(
    TOPIC,
    "ttft-modelled",
    "Time to first token",
    "advice is given: its times come from a model",
    "Compare options by it. Before promising a time, measure your engine.",
    "unchecked",
)
SEVERAL_NODES = Check(
    TOPIC,
    "several-nodes",
    "Nodes for the traffic",
    "one node's GPUs cannot prefill the traffic",
    "Give --num-nodes, or --prefill-tokens-per-second as your engine measures it.",
)
GPUS_OVERLOADED = Check(
    TOPIC,
    "gpus-overloaded",
    "Prefill load",
    "an option leaves a node more prefill than it has time for",
    "Raise --num-nodes.",
)
SLOWER_THAN_RECOMPUTING = Check(
    TOPIC,
    "drives-below-break-even",
    "Drives against recomputing",
    "drives add hits, and those recommended, or else the most considered, are slower than "
    "recomputing",
    "Buy more or faster drives if the time to first token matters at quiet times.",
)
SHORT_TRAFFIC = Check(
    TOPIC,
    "short-traffic",
    "Amount of traffic",
    f"advice rests on under {MIN_REQUESTS} requests or {MIN_TRAFFIC_SECONDS // 60} minutes",
    "Give an hour or more of your traffic with --request-trace.",
)
DRIVES_EXTRAPOLATED = Check(
    TOPIC,
    "drives-extrapolated",
    "Measured drive speeds",
    "a measured run's speeds are applied to any number of drives",
    "Confirm with a run that has a --cache-dir for each drive that you would buy.",
)


def is_short(traffic: TrafficSizing) -> bool:
    return traffic.requests < MIN_REQUESTS or (traffic.seconds or 0) < MIN_TRAFFIC_SECONDS


def measured_caveats(run: MeasuredRun, drives: int) -> Iterator[Finding]:
    yield from run.caveats()
    yield DRIVES_EXTRAPOLATED.flag(
        f"The measured run's storage is counted as {count_of(drives, 'drive')}, one for "
        "each target on each host. Speeds are assumed to add up over drives and nodes, which "
        "they do not on shared storage or behind one link."
    )


def caveats(advice: KvAdvice, read_speed: float) -> Iterator[Finding]:
    """The caveats on an advice. `read_speed` is one drive's."""
    traffic, chosen = advice.traffic, advice.option(advice.recommended)
    if advice.nodes_needed > 1:
        yield SEVERAL_NODES.flag(
            f"Without offload, prefill alone needs {advice.nodes_needed:,} nodes. Every option is "
            f"worked out for {count_of(advice.nodes, 'node')}, with requests routed by prefix.",
            found=advice.nodes_needed,
        )
    if overloaded := [option for option in advice.options if option.prefill_load > 1]:
        named = chosen if chosen in overloaded else overloaded[0]
        yield GPUS_OVERLOADED.flag(
            f"With {named.name}, a node has prefill for {format_share(named.prefill_load)} of its "
            "time. Its times to first token are mostly queueing, and grow with longer traffic.",
            found=named.prefill_load,
        )
    drives = chosen.drives or advice.options[-1].drives
    could_help = chosen.drives or any(
        o.token_hit_ratio > chosen.token_hit_ratio for o in advice.options
    )
    if could_help and 0 < drives * read_speed < advice.break_even_bytes_per_second:
        yield SLOWER_THAN_RECOMPUTING.flag(
            f"With {count_of(drives, 'drive')}, a node reads {format_rate(drives * read_speed)}, "
            f"and its GPUs recompute {format_rate(advice.break_even_bytes_per_second)}. A hit "
            "saves GPU time, but on an idle node it delays the first token.",
            expected=advice.break_even_bytes_per_second,
            found=drives * read_speed,
        )
    if is_short(traffic):
        yield SHORT_TRAFFIC.flag(
            f"The advice rests on {count_of(traffic.requests, 'request')} in "
            f"{format_span(traffic.seconds or 0)}, from empty caches. Longer traffic may reuse "
            "more, and fill tiers that this does not."
        )
    yield TTFT_MODELLED.flag(
        "Time to first token is modelled as queueing, loading hits and prefilling misses. It "
        "leaves out the GPU time and memory that decoding takes, tokenizing, the network, the "
        "engine's overhead and a drive's latency per object, so expect longer times."
    )
