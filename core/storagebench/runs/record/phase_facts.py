"""The figures of one phase from which its bottleneck is diagnosed."""

from dataclasses import dataclass
from functools import cached_property

from pydantic import JsonValue

from storagebench.cluster.inventory import Mount
from storagebench.harness.result import Cause, DeviceLoad, Diagnosis, HostLoad, Phase, Result
from storagebench.measure.load import CPU_WAIT_NS
from storagebench.measure.meters import HIDDEN_REQUESTS, Totals
from storagebench.runs.record.audit import client_cpu_shares
from storagebench.storage.target import NETWORK_FILE_SYSTEMS
from storagebench.units import NS_PER_SECOND

# From this share of time lost to the client, no other cause can be trusted.
BUSY_CLIENT_SHARE = 0.25
SATURATED_SHARE = 0.85


@dataclass
class PhaseFacts:
    """One phase's figures, as the rules need them."""

    result: Result
    phase: Phase
    totals: Totals
    # The workload's own verdict on a paced load, if it gives one.
    kept_up: bool | None

    def share(self, kind: str) -> float:
        return (self.phase.elapsed_seconds_by_kind or {})[kind] / self.phase.seconds

    def call_seconds(self, kind: str) -> float:
        return (self.phase.call_seconds_by_kind or {})[kind]

    def mean_seconds(self, kind: str) -> float:
        return self.phase.call_latency_seconds[kind].mean or 0

    def diagnosis(self, cause: Cause, why: str, next_step: str, **evidence: JsonValue) -> Diagnosis:
        shares = {kind: self.share(kind) for kind in self.phase.elapsed_seconds_by_kind or ()}
        common = {"phase": self.phase.name, "time_shares": shares, "in_flight": self.in_flight}
        return Diagnosis.model_validate(
            {
                "cause": cause,
                "message": f"{why} {next_step}",
                "evidence": common | evidence,
                "next_step": next_step,
            }
        )

    @property
    def planned_seconds(self) -> float | None:
        return next(p.planned_seconds for p in self.result.plan.phases if p.name == self.phase.name)

    @property
    def in_flight(self) -> float:
        """The mean number of calls in flight, over all ranks."""
        return sum((self.phase.call_seconds_by_kind or {}).values()) / self.phase.seconds

    @property
    def call_bytes(self) -> float:
        return self.phase.bytes / (self.phase.call_latency_seconds["data"].count or 1)

    @property
    def is_remote(self) -> bool:
        return any(target.is_remote for target in self.result.plan.targets)

    @property
    def mounts(self) -> list[Mount]:
        return [mount for host in self.result.hosts for mount in host.mounts]

    @property
    def is_networked(self) -> bool:
        return self.is_remote or any(one.file_system in NETWORK_FILE_SYSTEMS for one in self.mounts)

    @cached_property
    def busiest_device(self) -> tuple[HostLoad, DeviceLoad] | None:
        pairs = [(host, device) for host in self.phase.hosts for device in host.devices]
        return max(pairs, key=lambda pair: pair[1].utilisation, default=None)

    @property
    def device_is_busy(self) -> bool:
        return bool(self.busiest_device and self.busiest_device[1].utilisation >= SATURATED_SHARE)

    @property
    def is_buffered(self) -> bool:
        return (self.result.store or {}).get("io_mode") == "buffered"

    @property
    def flush_moves_data(self) -> bool:
        """The page cache, and S3 libraries that queue parts, send the data only when flushed."""
        return (self.is_buffered and self.device_is_busy) or bool(self.totals[HIDDEN_REQUESTS])

    @property
    def data_share(self) -> float:
        return self.share("data") + self.share("flush") * self.flush_moves_data

    @cached_property
    def cpu_wait_share(self) -> float:
        """The time that the ranks' threads waited for a core, over the time that they had work."""
        working = max(self.in_flight, self.result.plan.ranks) * self.phase.seconds
        return min(self.totals[CPU_WAIT_NS] / NS_PER_SECOND / working, 1)

    @cached_property
    def cpu_use(self) -> tuple[str, float]:
        """The scarcest of the client's CPU limits, in words, and the share of it in use."""
        shares = client_cpu_shares(self.phase, self.result, self.totals)
        return max(shares.items(), key=lambda pair: pair[1])

    @property
    def client_is_partly_busy(self) -> bool:
        lost_share = max(self.share("client"), self.cpu_wait_share)
        # Python's threads may wait for each other within a call once a rank fills most of a core.
        has_threads = (self.result.store or {}).get("io_engine") != "native"
        rank_cores = self.phase.cpu_seconds / self.phase.seconds / self.result.plan.ranks
        return lost_share >= BUSY_CLIENT_SHARE or (has_threads and rank_cores >= 0.7)
