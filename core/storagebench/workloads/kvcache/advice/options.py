"""Works out each way to equip the nodes: no offload, RAM alone, and RAM with drives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from storagebench.units import SECONDS_PER_DAY, count_of
from storagebench.workloads.kvcache.advice.clock import Speeds, simulate
from storagebench.workloads.kvcache.advice.nodes import NodeTraffic
from storagebench.workloads.kvcache.advice.result import Option, Percentiles
from storagebench.workloads.kvcache.advice.spec import KvAdviceSpec
from storagebench.workloads.kvcache.policy import STORAGE
from storagebench.workloads.kvcache.prefill import RATED_YEARS, Prefill, drive_life_years
from storagebench.workloads.kvcache.sizing.demand import Amounts

HOURS_PER_MONTH = 730
NO_OFFLOAD, RAM_ALONE = "no offload", "RAM alone"
# Writes that begin later are averaged over this last share of the traffic.
_MIN_WRITING_SHARE = 0.1


@dataclass(frozen=True)
class CandidateDrive:
    capacity_bytes: int
    read_speed: float
    write_speed: float
    dwpd: float
    cost: float


@dataclass(frozen=True)
class Fleet:
    """The nodes, their traffic, and the kind of drive on offer."""

    spec: KvAdviceSpec
    nodes: int
    by_node: Sequence[NodeTraffic]
    by_node_without_offload: Sequence[NodeTraffic]
    seconds: float
    prefill: Prefill
    drive: CandidateDrive

    def options(self, cpu_bytes: int, write_policies: Sequence[str]) -> Iterator[Option]:
        yield self._option(NO_OFFLOAD, 0, 0, None)
        if cpu_bytes:
            yield from self._ram_alone(cpu_bytes, *write_policies)
        for policy in write_policies:
            for drives in range(1, self.spec.max_drives + 1):
                name = f"{count_of(drives, 'drive')}, {policy}"
                yield self._option(name, cpu_bytes, drives, policy)

    def _ram_alone(self, cpu_bytes: int, policy: str, *others: str) -> Iterator[Option]:
        """RAM alone under one policy, and under each other one that reuses more.

        Otherwise drives would get the credit for hits that their policy finds in the RAM.
        """
        first = self._option(RAM_ALONE, cpu_bytes, 0, None if policy == "write-through" else policy)
        yield first
        for other in others:
            option = self._option(f"{RAM_ALONE}, {other}", cpu_bytes, 0, other)
            if option.token_hit_ratio > first.token_hit_ratio:
                yield option

    def _option(self, name: str, cpu_bytes: int, drives: int, policy: str | None) -> Option:
        spec, drive = self.spec, self.drive
        # What the drives hold passes through the host's memory, so that caps their speed.
        read_speed, write_speed = (
            min(spec.cpu_speed, max(1, drives) * speed)
            for speed in (drive.read_speed, drive.write_speed)
        )
        speeds = Speeds(spec.cpu_speed, read_speed, write_speed)
        capacity_bytes, replicas = drives * drive.capacity_bytes, spec.replicas
        waits, work_seconds, write_rates, drive_loads, reused_tokens = [], [], [], [], 0.0
        for node in self.by_node if cpu_bytes or drives else self.by_node_without_offload:
            demands = node.demands(cpu_bytes, capacity_bytes, policy or "write-through")
            seconds = node.prefill_seconds(demands, self.prefill)
            waits.append(simulate(node.arrival_seconds, demands, seconds, speeds, replicas))
            work_seconds.append(float(seconds.sum()))
            reused_tokens += sum(float(demand.reused_tokens.sum()) for demand in demands)
            storage = demands[STORAGE]
            writing_seconds = self._writing_seconds(node.arrival_seconds, storage.write_bytes)
            write_rates.append(float(storage.write_bytes.sum()) / writing_seconds)
            read_rate = float(storage.read_bytes.sum()) / writing_seconds
            drive_loads.append(read_rate / read_speed + write_rates[-1] / write_speed)

        writes_per_day = max(write_rates) * SECONDS_PER_DAY / capacity_bytes if drives else None
        life_years = drive_life_years(writes_per_day or 0, drive.dwpd)
        gpu_seconds = sum(work_seconds) * replicas * spec.tensor_parallel
        gpu_cost = gpu_seconds / self.seconds * HOURS_PER_MONTH * spec.gpu_hour_cost
        purchase_cost = self.nodes * drives * drive.cost
        months_of_use = 12 * min(life_years or RATED_YEARS, RATED_YEARS)
        return Option(
            name=name,
            cpu_bytes=cpu_bytes,
            drives=drives,
            write_policy=policy,
            token_hit_ratio=reused_tokens / sum(int(s.prompt_tokens.sum()) for s in self.by_node),
            ttft_seconds=_percentiles([wait.first_token for wait in waits]),
            load_seconds=_percentiles([wait.load for wait in waits]),
            prefill_gpu_seconds=gpu_seconds,
            prefill_load=max(work_seconds) / self.seconds,
            drive_load=max(drive_loads) if drives else None,
            drive_writes_per_day=writes_per_day,
            drive_life_years=life_years,
            purchase_cost=purchase_cost,
            cost_per_month=gpu_cost + purchase_cost / months_of_use,
        )

    def _writing_seconds(self, arrivals: Amounts, write_bytes: Amounts) -> float:
        """The time since the first write: write-back only starts once the RAM has filled."""
        first = float(arrivals[np.argmax(write_bytes > 0)] - arrivals[0])
        return max(self.seconds - first, _MIN_WRITING_SHARE * self.seconds)


def _percentiles(by_node: Sequence[Amounts]) -> Percentiles:
    p50, p99 = np.percentile(np.concatenate(by_node), (50, 99), method="inverted_cdf").tolist()
    return Percentiles(p50=max(0.0, p50), p99=max(0.0, p99))
