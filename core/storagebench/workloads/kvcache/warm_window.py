"""A window of traffic on a cache that was warmed without I/O, and the storage that it needs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from storagebench.workloads.kvcache.policy import (
    DELETE,
    PREFILL,
    READ,
    STORAGE,
    WRITE,
    IoPlan,
    Operation,
    Policy,
    Request,
)

CREATING = "creating stored entries"
# How far a window that does not fit is followed, to say how much space it would need.
_MAX_OPERATIONS_PAST_THE_LIMIT = 200_000


@dataclass
class WarmWindow:
    seconds: float
    # With times from the window's start, and in the same order, what each costs.
    requests: list[Request] = field(default_factory=list)
    io_plans: list[IoPlan] = field(default_factory=list)
    # Writes for the entries that the window reads and the warm-up would have stored.
    to_create: list[Operation] = field(default_factory=list)
    read_bytes: int = 0
    write_bytes: int = 0
    # The most that the entries of `to_create` and of the window take at one time.
    space_bytes: int = 0
    # Whether the window ends early, at the first request that there is no space for.
    is_cut_short: bool = False
    # The space for all of it, even if cut short; a lower bound unless `is_need_exact`.
    needed_bytes: int = 0
    is_need_exact: bool = True


def prepare_window(
    policy: Policy,
    requests: Iterator[Request],
    warm_up_seconds: float,
    window_seconds: float,
    space_limit_bytes: int,
    mark_progress: Callable[[], None],
) -> WarmWindow:
    """Pass the warm-up through the policy, and collect the requests and the I/O of the window."""
    window = WarmWindow(window_seconds)
    real = _StoredEntries()
    arrival = 0.0
    operations_left = _MAX_OPERATIONS_PAST_THE_LIMIT
    for request in requests:
        mark_progress()
        arrival = request.arrival_seconds - warm_up_seconds
        if arrival >= window_seconds:
            break
        io_plan = policy.serve(request)
        if arrival < 0:
            continue
        awaited, deferred = real.follow(io_plan.awaited), real.follow(io_plan.deferred)
        window.needed_bytes = real.space_bytes
        if real.space_bytes > space_limit_bytes:
            window.seconds, window.is_cut_short = min(window.seconds, arrival), True
            real.take_new_fill()
            operations_left -= 1 + len(io_plan.awaited) + len(io_plan.deferred)
            if operations_left < 0:
                window.is_need_exact = False
                break
            continue
        window.requests.append(request._replace(arrival_seconds=arrival))
        window.io_plans.append(io_plan._replace(awaited=awaited, deferred=deferred))
        window.to_create += real.take_new_fill()
        window.read_bytes, window.write_bytes = real.read_bytes, real.write_bytes
        window.space_bytes = real.space_bytes
    if 0 < arrival < window.seconds:
        # The trace has ended. Idle time after it would lower the need and raise the headroom.
        window.seconds = arrival
    return window


class _StoredEntries:
    """Tracks which entries of the storage tier must exist as files, and the space they take."""

    def __init__(self) -> None:
        self.read_bytes = 0
        self.write_bytes = 0
        self.space_bytes = 0
        self._keys: set[str] = set()
        self._held_bytes = 0
        self._new_fill: list[Operation] = []

    def take_new_fill(self) -> list[Operation]:
        fill, self._new_fill = self._new_fill, []
        return fill

    def follow(self, operations: Sequence[Operation]) -> list[Operation]:
        """The operations without the deletes of entries that are never created."""
        return [op for op in operations if op.tier is not STORAGE or self._is_real(op)]

    def _is_real(self, operation: Operation) -> bool:
        key, size_bytes = operation.key, operation.shard_bytes * operation.shards
        if operation.action is DELETE:
            if key not in self._keys:
                return False
            self._keys.remove(key)
            self._held_bytes -= size_bytes
            return True
        if operation.action is READ:
            self.read_bytes += size_bytes * operation.times
            if key in self._keys:
                return True
            fill = operation._replace(action=WRITE, phase=PREFILL, follows=False, times=1)
            self._new_fill.append(fill)
            # It is there from the start, so it adds to any earlier peak as well.
            self.space_bytes += size_bytes
        else:
            self.write_bytes += size_bytes
        self._keys.add(key)
        self._held_bytes += size_bytes
        self.space_bytes = max(self.space_bytes, self._held_bytes)
        return True
