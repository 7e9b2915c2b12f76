"""Noticing ranks that have stopped making progress, and naming them."""

from collections.abc import Mapping

from storagebench.cluster.group import START_SECONDS, STOP_GRACE_SECONDS
from storagebench.cluster.mpi_faults import describe_ranks
from storagebench.errors import RunFailed
from storagebench.harness.heartbeat import BETWEEN_STEPS, HEARTBEAT_SECONDS, RankReport
from storagebench.runs.running.rank import CLEAN_UP
from storagebench.units import format_seconds


class Watchdog:
    """Detects stalled ranks. It counts its own ticks, so a suspended supervisor blames none."""

    def __init__(
        self, size: int, stall_seconds: float, host_of: Mapping[int, str] | None = None
    ) -> None:
        self._host_of = {} if host_of is None else host_of
        self._size = size
        self._heard_at = 0.0
        self._stall_seconds = stall_seconds
        self._start_seconds = max(stall_seconds, START_SECONDS)
        self._now_seconds = 0.0
        self._progress_at = dict.fromkeys(range(size), 0.0)
        self._stages: dict[int, str] = {}
        self._last_join_at = 0.0
        self._stop_at: float | None = None

    def tick(self) -> None:
        self._now_seconds += HEARTBEAT_SECONDS

    def heard(self, heartbeat: RankReport) -> None:
        self._heard_at = self._now_seconds
        if heartbeat.rank not in self._stages:
            self._last_join_at = self._progress_at[heartbeat.rank] = self._now_seconds
        self._stages[heartbeat.rank] = heartbeat.stage.name
        if heartbeat.progressing:
            self._progress_at[heartbeat.rank] = self._now_seconds

    def finished(self, rank: int) -> None:
        self._progress_at.pop(rank, None)

    def stopping(self) -> None:
        self._stop_at = self._now_seconds

    def stalled(self) -> RunFailed | None:
        """An error for the rank longest without progress, if that is past the timeout."""
        late = [rank for rank in self._progress_at if self._is_late(rank)]
        if not late:
            return None
        rank = min(late, key=self._progress_at.__getitem__)
        if rank not in self._stages:
            return RunFailed(
                f"Of {self._size} ranks, {describe_ranks(self._stages)} started; "
                f"rank {rank} did not, within {format_seconds(self._start_seconds)}.",
                "Look in run.log. On a cluster, check that no firewall blocks MPI.",
            )
        stage = self._stages[rank]
        when = stage if stage == BETWEEN_STEPS else f"during {stage}"
        how_long = f"for {format_seconds(self._stall_seconds)} {when}"
        silent_seconds = self._now_seconds - self._heard_at
        if self._size > 1 and silent_seconds > max(self._stall_seconds / 2, 2 * HEARTBEAT_SECONDS):
            # Ranks that hang in I/O still report, so this is no fault of the storage.
            return RunFailed(
                f"No rank has reported {how_long}: all are frozen, or under MPI the launcher or "
                f"rank 0{self._on_host(0)}, which pass reports on.",
                "Check that host, and whether something suspended the job.",
            )
        others = f" and {len(late) - 1} more" if len(late) > 1 else ""
        return RunFailed(
            f"Rank {rank}{self._on_host(rank)}{others} made no progress {how_long}.",
            "Check the target and the host; if the storage is only slow, raise --stall-timeout.",
        )

    def gave_up(self) -> bool:
        """Whether, after a stop, to give up waiting for the remaining ranks."""
        if self._stop_at is None or self._now_seconds - self._stop_at <= STOP_GRACE_SECONDS:
            return False
        cleaning = (rank for rank in self._progress_at if self._stages.get(rank) == CLEAN_UP)
        return all(map(self._is_late, cleaning))

    def _on_host(self, rank: int) -> str:
        several_hosts = len(set(self._host_of.values())) > 1
        return f" on {self._host_of[rank]}" if several_hosts and rank in self._host_of else ""

    def _is_late(self, rank: int) -> bool:
        if rank not in self._stages:
            return self._now_seconds - self._last_join_at > self._start_seconds
        return self._now_seconds - self._progress_at[rank] > self._stall_seconds + HEARTBEAT_SECONDS

    @property
    def all_finished(self) -> bool:
        return not self._progress_at
