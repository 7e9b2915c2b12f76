"""Counts requests, and the bytes of modelled tiers. Real tiers count their own I/O."""

from collections import deque
from collections.abc import Callable, Sequence

from storagebench.measure.meters import COMPLETED, OFFERED, OLDEST_UNFINISHED, Meters, Totals
from storagebench.units import NS_PER_SECOND
from storagebench.workloads.kvcache.execution import InFlightRequest
from storagebench.workloads.kvcache.policy import (
    DELETE,
    EVICT,
    READ,
    Occupancy,
    Operation,
    Qos,
    TierLevel,
)

_QOS_NAMES = [f"qos.{qos.label}" for qos in Qos]
_QOS_ON_TIME_NAMES = [f"{name}.on_time" for name in _QOS_NAMES]
_HIT_NAMES = [f"{tier.label}.hits" for tier in TierLevel]


class RequestStats:
    """Counts requests, each once its I/O is done rather than when the policy decides it.

    Hits and misses are prompt tokens, so reading an entry again while decoding earns nothing.
    """

    def __init__(
        self,
        meters: Meters,
        modelled: Sequence[bool],
        sla_seconds: Sequence[float],
        occupancy: Callable[[TierLevel], Occupancy],
    ) -> None:
        self.output_tokens = 0
        self._meters = meters
        self._modelled = modelled
        self._sla_seconds = sla_seconds
        self._occupancy = occupancy
        self._batch = Totals()
        self._longest_wait = 0.0
        self._published_tokens = 0
        # For each request: its prompt tokens, then those reused from each tier.
        self._prompts: list[tuple[int, ...]] = []
        self._policy_counts: dict[str, int] = {}
        # By tier and kind of operation: entries, objects, bytes.
        self._moved = [[[0, 0, 0] for _ in range(4)] for _ in TierLevel]
        # By tier: the entries and bytes that left it.
        self._evicted = [[0, 0] for _ in TierLevel]
        self._offered = [0] * len(Qos)
        self._not_yet_due: list[deque[tuple[float, int]]] = [deque() for _ in Qos]

    def loaded(self, active: InFlightRequest, now: float) -> None:
        batch, io_plan = self._batch, active.io_plan
        self._count(io_plan.awaited)
        batch.histogram("load").record(int((now - active.admitted_at) * NS_PER_SECOND))
        self._longest_wait = max(
            self._longest_wait, active.admitted_at - active.request.arrival_seconds
        )
        self._prompts.append((io_plan.prompt_tokens, *io_plan.reused_tokens))
        counts = self._policy_counts
        for name, count in io_plan.counts.items():
            counts[name] = counts.get(name, 0) + count

    def stored(self, active: InFlightRequest) -> None:
        self._count(active.io_plan.deferred)

    def answered(self, active: InFlightRequest, now: float, generation_seconds: float) -> None:
        batch, request = self._batch, active.request
        seconds = now - request.arrival_seconds
        latency_ns = int(seconds * NS_PER_SECOND)
        batch.histogram(_QOS_NAMES[request.qos]).record(latency_ns)
        batch.histogram("request_io").record(int(active.io_seconds * NS_PER_SECOND))
        batch.histogram("generation").record(int(generation_seconds * NS_PER_SECOND))
        self.output_tokens += request.output_tokens
        if seconds <= self._sla_seconds[request.qos]:
            batch.add(_QOS_ON_TIME_NAMES[request.qos], 1)

    def publish(self, now: float, offered: Sequence[int], oldest_arrival: float) -> None:
        batch, self._batch = self._batch, Totals()
        self._add_answered(batch)
        self._add_offered(batch, now, offered)
        for name, count in self._policy_counts.items():
            batch.add(f"policy.{name}", count)
        self._policy_counts = {}
        for tier in TierLevel:
            self._add_moved(batch, tier)
            entries, used_bytes = self._occupancy(tier)
            self._meters.set_gauge(f"{tier.label}.entries", entries)
            self._meters.set_gauge(f"{tier.label}.used_bytes", used_bytes)
        batch.counters = {name: count for name, count in batch.counters.items() if count}
        self._meters.merge(batch)
        # Tells a run without evictions from a log written before they were counted.
        self._meters.set_gauge("max.counts_evictions", 1)
        self._meters.set_gauge("max.queue_seconds", self._longest_wait)
        self._meters.set_gauge(OLDEST_UNFINISHED, max(0.0, now - oldest_arrival))

    def _count(self, operations: Sequence[Operation]) -> None:
        moved = self._moved
        for action, tier, _, shard_bytes, shards, phase, _, times in operations:
            if action is DELETE:
                sums = self._evicted[tier]
                sums[0] += 1
                sums[1] += shards * shard_bytes
            else:
                sums = moved[tier][(action is READ) + 2 * (phase is EVICT)]
                sums[0] += times
                sums[1] += times * shards
                sums[2] += times * shards * shard_bytes

    def _add_moved(self, batch: Totals, tier: TierLevel) -> None:
        batch.add(f"{tier.label}.evictions", self._evicted[tier][0])
        batch.add(f"{tier.label}.evictions_bytes", self._evicted[tier][1])
        self._evicted[tier] = [0, 0]
        for kind, (entries, objects, size_bytes) in enumerate(self._moved[tier]):
            if not entries:
                continue
            self._moved[tier][kind] = [0, 0, 0]
            name = f"{tier.label}.{'read' if kind % 2 else 'write'}"
            cause = "demotions" if kind >= 2 else "entries"
            batch.add(f"{name}.{cause}", entries)
            batch.add(f"{name}.{cause}_bytes", size_bytes)
            if self._modelled[tier]:
                batch.add(f"{name}.ops", objects)
                batch.add(f"{name}.bytes", size_bytes)

    def _add_answered(self, batch: Totals) -> None:
        for name in _QOS_NAMES:
            if histogram := batch.histograms.get(name):
                batch.histogram("requests").merge(histogram)
                batch.add(COMPLETED, histogram.count)
        batch.add("output_tokens", self.output_tokens - self._published_tokens)
        self._published_tokens = self.output_tokens
        if self._prompts:
            prompt_tokens, *reused_tokens = map(sum, zip(*self._prompts, strict=True))
            self._prompts.clear()
            batch.add("misses", prompt_tokens - sum(reused_tokens))
            for name, tokens in zip(_HIT_NAMES, reused_tokens, strict=True):
                batch.add(name, tokens)

    def _add_offered(self, batch: Totals, now: float, offered: Sequence[int]) -> None:
        """Count arrived requests, and as due those older than their class's target."""
        for qos, name in enumerate(_QOS_NAMES):
            if arrived := offered[qos] - self._offered[qos]:
                self._offered[qos] = offered[qos]
                self._not_yet_due[qos].append((now + self._sla_seconds[qos], arrived))
                batch.add(OFFERED, arrived)
                batch.add(f"{name}.offered", arrived)
            waiting = self._not_yet_due[qos]
            while waiting and waiting[0][0] <= now:
                batch.add(f"{name}.due", waiting.popleft()[1])
