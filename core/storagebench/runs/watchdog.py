"""Noticing ranks that have stopped making progress, and naming them."""

from storagebench.cluster.group import START_SECONDS, STOP_GRACE_SECONDS
from storagebench.errors import RunFailed
from storagebench.runs.rank import CLEAN_UP
from storagebench.units import format_seconds
from storagebench.workload.pulse import PULSE_SECONDS, Pulse


class Watchdog:
    """It counts its own ticks, so time in which the supervisor was suspended blames no rank."""

    def __init__(self, size: int, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._now_seconds = 0.0
        self._progress_at = dict.fromkeys(range(size), 0.0)
        self._stages: dict[int, str] = {}
        self._last_join_at = 0.0
        self._stop_at: float | None = None

    def tick(self) -> None:
        self._now_seconds += PULSE_SECONDS

    def heard(self, pulse: Pulse) -> None:
        if pulse.rank not in self._stages:
            self._last_join_at = self._progress_at[pulse.rank] = self._now_seconds
        self._stages[pulse.rank] = pulse.stage.name
        if pulse.progressing:
            self._progress_at[pulse.rank] = self._now_seconds

    def finished(self, rank: int) -> None:
        self._progress_at.pop(rank, None)

    def stopping(self) -> None:
        self._stop_at = self._now_seconds

    def stalled(self) -> RunFailed | None:
        """The fault of the rank that has been still for longest, if that is too long."""
        late = [rank for rank in self._progress_at if self._is_late(rank)]
        if not late:
            return None
        rank = min(late, key=self._progress_at.__getitem__)
        if rank not in self._stages:
            return RunFailed(f"Rank {rank} did not start.", "Look in run.log.")
        others = f" and {len(late) - 1} more" if len(late) > 1 else ""
        return RunFailed(
            f"Rank {rank}{others} made no progress for {format_seconds(self._stall_seconds)} "
            f"during {self._stages[rank]}.",
            "Check the target and the host; if the storage is only slow, raise --stall-timeout.",
        )

    def gave_up(self) -> bool:
        """After a stop: true once no rank that is left is worth waiting for."""
        if self._stop_at is None or self._now_seconds - self._stop_at <= STOP_GRACE_SECONDS:
            return False
        cleaning = (rank for rank in self._progress_at if self._stages.get(rank) == CLEAN_UP)
        return all(map(self._is_late, cleaning))

    def _is_late(self, rank: int) -> bool:
        if rank not in self._stages:
            return self._now_seconds - self._last_join_at > max(self._stall_seconds, START_SECONDS)
        return self._now_seconds - self._progress_at[rank] > self._stall_seconds + PULSE_SECONDS

    @property
    def all_finished(self) -> bool:
        return not self._progress_at
