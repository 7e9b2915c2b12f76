"""How much of a job's time is useful training, when it saves checkpoints and fails at random."""

import math
from dataclasses import dataclass, replace

FASTEST_BYTES_PER_SECOND = float(1 << 60)
_BISECTIONS = 48


@dataclass(frozen=True)
class TrainingJob:
    """Failures are a Poisson process, and may also strike during a save or a restart."""

    checkpoint_bytes: int
    write_bytes_per_second: float
    # None if reads are as fast as writes, whatever the write speed.
    read_bytes_per_second: float | None
    mtbf_seconds: float
    # Without the restore.
    restart_seconds: float
    # None for synchronous saves, which stall training until they are durable.
    async_stall_seconds: float | None = None

    @property
    def save_seconds(self) -> float:
        return self.checkpoint_bytes / self.write_bytes_per_second

    @property
    def restore_bytes_per_second(self) -> float:
        return self.read_bytes_per_second or self.write_bytes_per_second

    @property
    def restore_seconds(self) -> float:
        return self.checkpoint_bytes / self.restore_bytes_per_second

    @property
    def stall_seconds(self) -> float:
        return self.save_seconds if self.async_stall_seconds is None else self.async_stall_seconds

    @property
    def background_seconds(self) -> float:
        """From the end of a stall until its checkpoint is durable."""
        return 0 if self.async_stall_seconds is None else self.save_seconds

    @property
    def interval_seconds(self) -> float:
        """The training time between saves: Young and Daly's, but long enough for a save to end."""
        young_daly = math.sqrt(2 * self.stall_seconds * self.mtbf_seconds)
        # Their formula overshoots for long stalls: the best interval never exceeds the MTBF.
        return max(min(young_daly, self.mtbf_seconds), self.background_seconds)

    @property
    def goodput(self) -> float:
        """The training that is kept between two failures, over the mean time between them.

        The k-th checkpoint after a failure is durable after the delay and k periods. Each adds
        one interval if the job survives that long, and those chances are a geometric series.
        """
        delay = self.restart_seconds + self.restore_seconds + self.background_seconds
        period, mtbf = self.interval_seconds + self.stall_seconds, self.mtbf_seconds
        checkpoints = math.exp(-(delay + period) / mtbf) / -math.expm1(-period / mtbf)
        return checkpoints * self.interval_seconds / mtbf

    def writing_at(self, bytes_per_second: float) -> "TrainingJob":
        return replace(self, write_bytes_per_second=bytes_per_second)

    def write_speed_for(self, goodput: float) -> int | None:
        """The lowest write speed that gives this goodput, or None if none does."""
        low, high = 1.0, FASTEST_BYTES_PER_SECOND
        if self.writing_at(high).goodput < goodput:
            return None
        for _ in range(_BISECTIONS):
            middle = math.sqrt(low * high)
            if self.writing_at(middle).goodput < goodput:
                low = middle
            else:
                high = middle
        return math.ceil(high)
