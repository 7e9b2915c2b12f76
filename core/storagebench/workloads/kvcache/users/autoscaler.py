"""Changes the number of users during a run, to find the load that the storage sustains."""

import math
import statistics
from collections import deque
from typing import Literal, NamedTuple

from pydantic import JsonValue

from storagebench.measure.histogram import Histogram
from storagebench.units import NS_PER_SECOND
from storagebench.workloads.kvcache.execution import MAX_ACTIVE_REQUESTS, Limits
from storagebench.workloads.kvcache.mlperf_tool.config import WorkloadConfig
from storagebench.workloads.kvcache.users.pool import Users

_FLAT_VARIATION = 0.1
_ROUNDS_OF_REST = 3
_CAPACITY_STEP_USERS = (5, 100)
_CAPACITY_GAIN = 1.01
_CAPACITY_FAILURES = 2


class Decision(NamedTuple):
    users: int
    saturation: float
    tokens_per_second: float
    is_final: bool = False


class Autoscaler:
    """Adjusts the users: `qos` mode holds a target saturation, `capacity` seeks peak throughput."""

    def __init__(
        self, mode: Literal["qos", "capacity"], target_saturation: float, config: WorkloadConfig
    ) -> None:
        self.samples_per_decision = config.saturation_detection.history_window_size
        self._mode = mode
        self._target = target_saturation
        self._rules = config.autoscaler
        self._slow_seconds = config.saturation_detection.read_latency_p95_threshold_ms / 1000
        self._read_p95: deque[float] = deque(maxlen=self.samples_per_decision)
        self._throughput: deque[float] = deque(maxlen=self.samples_per_decision)
        self._rounds_over_target = 0
        self._resting_rounds = 0
        self._peak_throughput: float | None = None
        self._failures = 0

    def sample(self, read_p95_seconds: float, tokens_per_second: float) -> None:
        self._read_p95.append(read_p95_seconds)
        self._throughput.append(tokens_per_second)

    def decide(self, users: int) -> Decision:
        saturation, throughput = self._saturation(), statistics.fmean(self._throughput)
        if self._mode == "qos":
            wanted = self._hold_saturation(users, saturation)
        else:
            wanted = self._seek_peak(users, throughput)
        if wanted != users:
            wanted = max(self._rules.min_users, min(wanted, self._rules.max_users))
        return Decision(wanted, saturation, throughput, self._failures >= _CAPACITY_FAILURES)

    def _saturation(self) -> float:
        latencies, rates = list(self._read_p95), self._throughput
        half = len(latencies) // 2
        is_rising = half > 0 and max(latencies[half:]) > max(latencies[:half])
        is_flat = statistics.pstdev(rates) <= _FLAT_VARIATION * statistics.fmean(rates)
        slowness = min(1.0, max(latencies) / self._slow_seconds)
        return slowness if is_flat and is_rising else slowness / 2

    def _hold_saturation(self, users: int, saturation: float) -> int:
        if self._resting_rounds:
            self._resting_rounds -= 1
            return users
        is_over = saturation > 1.1 * self._target
        self._rounds_over_target = self._rounds_over_target + 1 if is_over else 0
        if self._rounds_over_target >= self._rules.consecutive_samples_required:
            self._rounds_over_target, self._resting_rounds = 0, _ROUNDS_OF_REST
            return math.floor(users * self._rules.scale_down_factor)
        if saturation < 0.9 * self._target:
            return math.ceil(users * self._rules.scale_up_factor)
        return users

    def _seek_peak(self, users: int, throughput: float) -> int:
        peak = self._peak_throughput
        if peak is not None and throughput <= peak * _CAPACITY_GAIN:
            self._failures += 1
            return users
        self._peak_throughput, self._failures = throughput, 0
        smallest, largest = _CAPACITY_STEP_USERS
        return users + max(smallest, min(largest, int(users * (0.4 if peak is None else 0.2))))


class LoadControl:
    """Feeds an autoscaler with samples, and applies what it decides to a running server."""

    def __init__(
        self,
        scaler: Autoscaler,
        interval_seconds: float,
        users: Users,
        limits: Limits,
        recent_read_ns: deque[int],
    ) -> None:
        self._scaler = scaler
        self._interval_seconds = interval_seconds
        self._users = users
        self._limits = limits
        self._recent_read_ns = recent_read_ns
        self._sampled_at = 0.0
        self._decided_at = 0.0
        self._tokens_sampled = 0

    def tick(self, now: float, output_tokens: int) -> dict[str, JsonValue] | None:
        """Take a sample, and return the autoscaler's decision if one was due."""
        scaler, users = self._scaler, self._users
        since_sample = now - self._sampled_at
        if now >= self._limits.seconds:
            return None
        if since_sample < self._interval_seconds / scaler.samples_per_decision:
            return None
        reads = Histogram()
        while self._recent_read_ns:
            reads.record(self._recent_read_ns.pop())
        read_p95 = reads.percentile_seconds(95) or reads.max_ns / NS_PER_SECOND
        scaler.sample(read_p95, (output_tokens - self._tokens_sampled) / since_sample)
        self._sampled_at, self._tokens_sampled = now, output_tokens
        if now - self._decided_at < self._interval_seconds:
            return None
        self._decided_at, before = now, users.count
        decision = scaler.decide(before)
        users.resize(decision.users, now)
        self._limits.active_requests = min(users.count, MAX_ACTIVE_REQUESTS)
        if decision.is_final:
            self._limits.seconds = now
        return {
            "seconds": now,
            "from_users": before,
            "to_users": users.count,
            "saturation": decision.saturation,
            "tokens_per_second": decision.tokens_per_second,
        }
