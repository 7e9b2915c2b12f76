"""Changes the number of users during a run, to find the load that the storage sustains."""

import math
import statistics
from collections import deque
from typing import Literal, NamedTuple

from storagebench.kvcache.config import WorkloadConfig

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
    """`qos` holds saturation near a target; `capacity` adds users while throughput grows."""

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
