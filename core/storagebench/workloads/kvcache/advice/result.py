"""The answer of `kvcache advise`. Units are bytes, seconds and dollars; None is unknown."""

from storagebench.harness.advice import Advice
from storagebench.harness.result import Record
from storagebench.workloads.kvcache.sizing.result import TrafficSizing

ADVICE_FORMAT = 1


class Percentiles(Record):
    p50: float
    p99: float


class Option(Record):
    """One way to equip every node. Times and costs are for all the nodes together."""

    name: str
    cpu_bytes: int
    drives: int
    # Without drives, None stands for write-through.
    write_policy: str | None
    token_hit_ratio: float
    ttft_seconds: Percentiles
    # The part of that time in which a request waits for its hits to be loaded.
    load_seconds: Percentiles
    prefill_gpu_seconds: float
    # The share of the time that the busiest node's GPUs, and its drives, are at work.
    prefill_load: float
    drive_load: float | None
    # For each drive of the node that writes most. A drive that is never written has no life.
    drive_writes_per_day: float | None
    drive_life_years: float | None
    # What all the nodes' drives cost to buy.
    purchase_cost: float
    # Prefill GPU time, and that price spread over the drives' life.
    cost_per_month: float
    # Why it cannot be recommended at any price, as a clause.
    obstacle: str | None = None


class KvAdvice(Advice):
    format: int = ADVICE_FORMAT
    model: str
    traffic: TrafficSizing
    # One node's, on this traffic's prompts without hits.
    prefill_tokens_per_second: float
    break_even_bytes_per_second: float
    drive_capacity_bytes: int
    nodes_needed: int
    # What the options are worked out for: `nodes_needed`, unless --num-nodes was given.
    nodes: int
    recommended: str
    options: list[Option]

    def option(self, name: str) -> Option:
        return next(option for option in self.options if option.name == name)
