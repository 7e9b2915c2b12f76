"""Works out a sizing answer from the settings. It reads only the files that they name."""

import math
from collections.abc import Container, Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np

from storagebench.errors import BadSetting
from storagebench.settings import flag_name
from storagebench.units import SECONDS_PER_DAY
from storagebench.workloads.kvcache.policy import (
    CPU,
    GPU,
    STORAGE,
    UNBOUNDED_BYTES,
    Request,
    TierLevel,
)
from storagebench.workloads.kvcache.scenario import Scenario
from storagebench.workloads.kvcache.sizing.checks import check_sizing
from storagebench.workloads.kvcache.sizing.curve import NEVER, HitCurve, Reuse
from storagebench.workloads.kvcache.sizing.demand import (
    Amounts,
    Demand,
    block_bytes_by_tier,
    peak_per_second,
    tier_demands,
)
from storagebench.workloads.kvcache.sizing.result import (
    CurvePoint,
    Knee,
    Rate,
    Sizing,
    TierSizing,
    TrafficSizing,
)
from storagebench.workloads.kvcache.sizing.spec import SizingSpec

CURVE_POINTS = 96
KNEE_SHARES = (0.5, 0.9, 0.99)


def size_cache(spec: SizingSpec, flags: Container[str] = ()) -> Sizing:
    """Size a cache for its traffic. `flags` are the settings that the user typed."""
    cache = Scenario.of(spec)
    if cache.trace and cache.trace.has_times:
        idle = [name for name in ("num_users", "seed") if flag_name(name) in flags]
        spec.refuse_changed(*idle, reason="on the size of a trace with times")
    sizing = _Estimate(spec, cache).sizing()
    return sizing.model_copy(update={"findings": list(check_sizing(sizing, cache, flags))})


class _Estimate:
    def __init__(self, spec: SizingSpec, cache: Scenario) -> None:
        self._spec = spec
        self._cache = cache
        self._capacities = cache.capacities()
        self._is_paged = cache.pattern == "paged"
        self._block_tokens = cache.block_tokens
        self._block_bytes = block_bytes_by_tier(cache)
        if not cache.has_arrival_times:
            spec.refuse_changed("duration", "peak_window", reason="on requests without times")
            if not spec.cycles:
                message = "An endless replay of requests without times has no size."
                raise BadSetting("replay-cycles", message, "Give a number of cycles.")
        self._reuse = Reuse.of(self._requests(), cache.splitter)
        self._curve = HitCurve(self._reuse)
        self._prompt_tokens = int(self._reuse.prompt_tokens.sum())
        if not self._prompt_tokens:
            message = f"No request arrives within {spec.window_seconds:g} s."
            raise BadSetting("duration", message, "Raise --duration.")
        self._seconds = self._traffic_seconds()
        self._peak_seconds = min(spec.peak_window, self._seconds) if self._seconds else None

    def sizing(self) -> Sizing:
        spec, cache, reuse = self._spec, self._cache, self._reuse
        model, layout = cache.model, cache.layout
        demands = tier_demands(cache, self._capacities, reuse, self._requests())
        gpu, cpu, storage = map(self._tier, TierLevel, demands)
        write_rate = storage.write.mean_bytes_per_second
        per_day = None if write_rate is None else write_rate * SECONDS_PER_DAY
        capacity = storage.capacity_bytes
        largest = max(2, reuse.distinct_blocks)
        spread = np.unique(np.geomspace(1, largest, CURVE_POINTS).round().astype(int))
        whole_curve = [self._point(blocks) for blocks in spread.tolist()]
        best = self._point(NEVER).token_hit_ratio
        half = HitCurve(reuse, len(reuse.arrival_seconds) // 2)
        mlperf_rank_bytes = model.mlperf_rank_bytes(1, spec.tensor_parallel)
        paths = cache.trace.paths if cache.trace else ()
        source = Path(spec.trace_path or "").name if len(paths) != 1 else paths[0].name
        return Sizing(
            model=model.name,
            pattern=cache.pattern,
            tensor_parallel=spec.tensor_parallel,
            shards=cache.shards,
            bytes_per_token=model.bytes_per_token,
            bytes_per_token_per_rank=layout.bytes_per_token
            if self._is_paged
            else mlperf_rank_bytes,
            mlperf_bytes_per_token_per_rank=mlperf_rank_bytes,
            growth_bytes_per_token_per_rank=layout.full_bytes_per_token,
            window_bytes_per_rank=layout.window_bytes_per_token * layout.window_tokens,
            weights_bytes=model.weights_size,
            block_tokens=self._block_tokens,
            block_bytes=self._block_bytes[STORAGE],
            traffic=TrafficSizing(
                source=source or f"{spec.num_users:,} synthetic users",
                synthetic=cache.trace is None,
                requests=len(reuse.arrival_seconds),
                seconds=self._seconds,
                prompt_tokens=self._prompt_tokens,
                longest_prompt_tokens=int(reuse.prompt_tokens.max()),
                block_references=len(reuse.distance),
                distinct_blocks=reuse.distinct_blocks,
                trace=cache.trace.reading if cache.trace else None,
            ),
            tiers={"gpu": gpu, "cpu": cpu, "storage": storage},
            storage_drives=spec.storage_drives,
            peak_window_seconds=self._peak_seconds,
            storage_written_bytes_per_day=per_day,
            drive_writes_per_day=per_day / capacity if per_day is not None and capacity else None,
            best_token_hit_ratio=best,
            knees=[self._knee(share) for share in KNEE_SHARES if best],
            half_traffic_knee_bytes=half.capacity_for(KNEE_SHARES[-1]) * self._block_bytes[STORAGE],
            curve=[self._point(blocks) for blocks in spec.capacity_blocks] or whole_curve,
            whole_curve=whole_curve,
            findings=[],
        )

    def _requests(self) -> Iterator[Request]:
        end = self._spec.window_seconds or math.inf
        requests = self._cache.requests(self._spec.seed)
        return takewhile(lambda request: request.arrival_seconds < end, requests)

    def _traffic_seconds(self) -> float | None:
        """The window, unless a finite trace ran out before it did."""
        spec, trace = self._spec, self._cache.trace
        if not self._cache.has_arrival_times:
            return None
        arrivals = self._reuse.arrival_seconds
        if trace is None or not spec.cycles:
            return spec.window_seconds
        if spec.window_seconds and self._reaches(spec.window_seconds):
            return spec.window_seconds
        return float(arrivals[-1]) or None

    def _reaches(self, seconds: float) -> bool:
        return any(r.arrival_seconds >= seconds for r in self._cache.requests(self._spec.seed))

    def _capacity_blocks(self, tier: TierLevel) -> int:
        return self._capacities[tier] // self._block_bytes[tier]

    def _tokens(self, tier: TierLevel) -> int:
        if self._is_paged:
            return self._capacity_blocks(tier) * self._block_tokens
        fill = 1 if tier is STORAGE else self._cache.watermarks[0]
        return int(fill * self._capacities[tier] * self._block_tokens / self._block_bytes[tier])

    def _tier(self, tier: TierLevel, demand: Demand) -> TierSizing:
        spec = self._spec
        read_speed, write_speed = {
            GPU: (spec.gpu_speed, spec.gpu_speed),
            CPU: (spec.cpu_speed, spec.cpu_speed),
            STORAGE: (spec.storage_read_speed, spec.storage_write_speed),
        }[tier]
        busy_seconds = demand.read_bytes / read_speed + demand.write_bytes / write_speed
        mean_load, peak_load = self._mean_and_peak(busy_seconds * self._cache.share_divisor)
        is_bounded = self._capacities[tier] != UNBOUNDED_BYTES
        holds_copies = self._is_paged and spec.write_policy != "write-back"
        counted = [tier] if holds_copies else list(TierLevel)[: tier + 1]
        curve_blocks = sum(map(self._tokens, counted)) // self._block_tokens
        return TierSizing(
            capacity_bytes=self._capacities[tier] if is_bounded else None,
            tokens=self._tokens(tier) if is_bounded else None,
            curve_blocks=curve_blocks if is_bounded else None,
            token_hit_ratio=float(demand.reused_tokens.sum()) / self._prompt_tokens,
            read=self._rate(demand.read_bytes),
            write=self._rate(demand.write_bytes),
            read_speed_bytes_per_second=read_speed,
            write_speed_bytes_per_second=write_speed,
            mean_load=mean_load,
            peak_load=peak_load,
        )

    def _mean_and_peak(self, amounts: Amounts) -> tuple[float | None, float | None]:
        if not self._seconds or not self._peak_seconds:
            return None, None
        mean = float(amounts.sum()) / self._seconds
        peak = peak_per_second(self._reuse.arrival_seconds, amounts, self._peak_seconds)
        return mean, max(mean, peak)

    def _rate(self, amounts: Amounts) -> Rate:
        mean, peak = self._mean_and_peak(amounts)
        total = round(float(amounts.sum()))
        return Rate(bytes=total, mean_bytes_per_second=mean, peak_bytes_per_second=peak)

    def _point(self, capacity_blocks: int) -> CurvePoint:
        hits = self._curve.at(capacity_blocks)
        return CurvePoint(
            capacity_blocks=capacity_blocks,
            capacity_bytes=capacity_blocks * self._block_bytes[STORAGE],
            hit_blocks=hits.blocks,
            block_hit_ratio=hits.blocks / max(1, len(self._reuse.distance)),
            token_hit_ratio=hits.tokens / self._prompt_tokens,
        )

    def _knee(self, share: float) -> Knee:
        point = self._point(self._curve.capacity_for(share))
        return Knee(share_of_best=share, **point.model_dump())
