"""Submits a policy's operations to the tiers' engines as soon as their dependencies allow.

One thread, the caller's, owns the dependency graph, so it needs no lock.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, Protocol

from storagebench.engine.base import Completion, IoEngine, Kind, Op, wait_for_any
from storagebench.measure.meters import Meters, Totals
from storagebench.measure.payload import Content
from storagebench.workloads.kvcache.policy import (
    DELETE,
    READ,
    STORAGE,
    WRITE,
    Action,
    Occupancy,
    Operation,
    TierLevel,
)

_KINDS: dict[Action, Kind] = {READ: "read", WRITE: "write", DELETE: "delete"}
_KIND_AND_SIZE = attrgetter("op.kind", "op.size_bytes")
# Where and how one shard is moved: its drive, its key, its content, and whether it is `Op.shared`.
Transfer = tuple[int, str, Content | None, bool]


class Backend(Protocol):
    """A real tier, with an engine for each of its drives."""

    @property
    def engines(self) -> Sequence[IoEngine]: ...

    def start(self, operation: Operation, shard: int) -> Transfer:
        """Begin one shard's transfer, once the operation's dependencies are met."""

    def count(self, done: Sequence[Completion], drive: int, totals: Totals) -> list[int]:
        """Count reads, or writes, of one size, and give their latencies in nanoseconds."""


class OpBatch:
    """Operations that are reported together, once all of them are done. Lowest priority first."""

    __slots__ = ("held_back", "io_ns", "left", "priority", "tag")

    def __init__(self, tag: Any, priority: int = 0) -> None:
        self.tag = tag
        self.priority = priority
        # The latencies of its operations and their shards, summed.
        self.io_ns = 0
        self.left = 0
        self.held_back: Sequence[_Node] = ()


class _Node:
    __slots__ = ("batch", "dependents", "operation", "ops_left", "waits")

    def __init__(self, operation: Operation, batch: OpBatch) -> None:
        self.operation = operation
        self.batch = batch
        self.waits = 1  # for the start of its batch
        self.ops_left = operation.shards * operation.times
        self.dependents: list[_Node] = []

    def wait_for(self, earlier: "_Node") -> None:
        earlier.dependents.append(self)
        self.waits += 1


class _CapacityGate:
    """Holds each write until deletes have freed room for it and for all earlier writes."""

    def __init__(self, capacity_bytes: int) -> None:
        self.entries = 0
        self.used_bytes = 0
        self._promised_bytes = 0
        self._granted_bytes = capacity_bytes
        self._waiting: deque[tuple[int, _Node]] = deque()

    def claim(self, node: _Node, size_bytes: int) -> None:
        self._promised_bytes += size_bytes
        if self._promised_bytes > self._granted_bytes:
            node.waits += 1
            self._waiting.append((self._promised_bytes, node))

    def fill(self, size_bytes: int) -> None:
        self.entries += 1
        self.used_bytes += size_bytes

    def free(self, size_bytes: int) -> Iterable[_Node]:
        self.entries -= 1
        self.used_bytes -= size_bytes
        self._granted_bytes += size_bytes
        while self._waiting and self._waiting[0][0] <= self._granted_bytes:
            yield self._waiting.popleft()[1]


class Scheduler:
    """Runs operations in dependency order. Those of a tier without a backend take no time.

    `max_writes` caps the objects being written, and `reads_per_batch` the entries that one batch
    reads from storage at once; 0 is no limit.
    """

    def __init__(
        self,
        backends: Sequence[Backend | None],
        capacity_bytes: Sequence[int],
        meters: Meters,
        max_writes: int = 0,
        reads_per_batch: int = 0,
    ) -> None:
        self._reads_per_batch = reads_per_batch
        self._backends = backends
        self._meters = meters
        self._gates = [_CapacityGate(capacity) for capacity in capacity_bytes]
        self._drives = [
            (backend, drive, engine)
            for backend in filter(None, backends)
            for drive, engine in enumerate(backend.engines)
        ]
        self._engines = [engine for *_, engine in self._drives]
        # What is ready for each engine, until the next `wait` submits it in one call.
        self._ready: dict[IoEngine, list[Op]] = {engine: [] for engine in self._engines}
        # By tier and key: the last write or delete that has not ended, and such reads since.
        self._last_changes: list[dict[str, _Node]] = [{} for _ in backends]
        self._readers: list[dict[str, dict[_Node, None]]] = [{} for _ in backends]
        self._writes_allowed = max_writes or float("inf")
        self._held_writes: list[tuple[int, int, IoEngine, Op]] = []
        self._numbers = itertools.count()
        self._has_moved = False
        self._finished: list[OpBatch] = []

    def occupancy(self, tier: TierLevel) -> Occupancy:
        """The bytes really in each tier, which lag behind the policy's decisions."""
        return Occupancy(self._gates[tier].entries, self._gates[tier].used_bytes)

    def is_held_up(self) -> bool:
        """Whether I/O is in flight, and none has ended since this was last asked."""
        has_moved, self._has_moved = self._has_moved, False
        return self.is_busy() and not has_moved

    def is_busy(self) -> bool:
        return any(engine.pending for engine in self._engines)

    def submit(
        self,
        batch: OpBatch,
        operations: Sequence[Operation],
        afterwards: tuple[OpBatch, Sequence[Operation]] | None = None,
    ) -> None:
        """Queue a batch. `afterwards` is ordered now, but starts only once `batch` is done."""
        nodes = self._link(batch, operations)
        if afterwards:
            batch.held_back = self._link(*afterwards)
        self._advance(deque(nodes or self._end_batch(batch)))

    def wait(self, timeout_seconds: float, completions: int = 1) -> list[OpBatch]:
        """Start what is ready, and give the batches that got done within the timeout.

        More `completions` save wake-ups while the engines' queues are long, at a cost in latency.
        """
        self._submit_ready()
        self._collect(0 if self._finished else timeout_seconds, completions)
        self._submit_ready()
        finished, self._finished = self._finished, []
        return finished

    def drain(self, timeout_seconds: float) -> list[OpBatch]:
        """Like `wait`, but starts nothing more: only what the engines have begun still ends."""
        for engine in self._engines:
            engine.halt()
        self._collect(timeout_seconds if self.is_busy() else 0, 1)
        for ops in self._ready.values():
            ops.clear()
        finished, self._finished = self._finished, []
        return finished

    def _submit_ready(self) -> None:
        while self._held_writes and self._writes_allowed:
            self._writes_allowed -= 1
            _, _, engine, op = heapq.heappop(self._held_writes)
            self._ready[engine].append(op)
        for engine, ops in self._ready.items():
            if ops:
                engine.submit(ops)
                ops.clear()

    def _collect(self, timeout_seconds: float, completions: int) -> None:
        wait_for_any(self._engines, timeout_seconds, completions)
        totals, relieved = Totals(), deque[_Node]()
        for backend, drive, engine in self._drives:
            for (kind, _), group in itertools.groupby(engine.take(), _KIND_AND_SIZE):
                self._has_moved = True
                alike = list(group)
                if kind == "flush":
                    # Submitted by `WriteBack`, whose tag is a function to call.
                    for done in alike:
                        done.op.tag()
                    continue
                if kind == "write":
                    self._writes_allowed += len(alike)
                is_timed = kind != "delete"
                latencies = backend.count(alike, drive, totals) if is_timed else [0] * len(alike)
                for done, latency_ns in zip(alike, latencies, strict=True):
                    node = done.op.tag
                    node.batch.io_ns += latency_ns
                    node.ops_left -= 1
                    if not node.ops_left:
                        relieved += self._end_node(node)
        self._meters.merge(totals)
        self._advance(relieved)

    def _link(self, batch: OpBatch, operations: Sequence[Operation]) -> list[_Node]:
        """Make each operation wait for those that `Operation` says it must."""
        batch.left = len(operations)
        nodes: list[_Node] = []
        for operation in operations:
            action, tier, key = operation.action, operation.tier, operation.key
            node = _Node(operation, batch)
            if operation.follows and nodes:
                node.wait_for(nodes[-1])
            nodes.append(node)
            if not self._backends[tier]:
                continue
            if key in self._last_changes[tier]:
                node.wait_for(self._last_changes[tier][key])
            if action is READ:
                self._readers[tier].setdefault(key, {})[node] = None
                continue
            for reader in self._readers[tier].pop(key, ()):
                node.wait_for(reader)
            self._last_changes[tier][key] = node
            if action is WRITE:
                self._gates[tier].claim(node, operation.shard_bytes * operation.shards)
        if self._reads_per_batch:
            reads = [node for node in nodes if node.operation[:2] == (READ, STORAGE)]
            for earlier, later in zip(reads, reads[self._reads_per_batch :], strict=False):
                later.wait_for(earlier)
        return nodes

    def _advance(self, relieved: deque[_Node]) -> None:
        """Take one dependency off each node, and start those that have none left."""
        while relieved:
            node = relieved.popleft()
            node.waits -= 1
            if node.waits:
                continue
            operation = node.operation
            if not (backend := self._backends[operation.tier]):
                relieved += self._end_node(node)
                continue
            action, size_bytes, times = operation.action, operation.shard_bytes, operation.times
            priority = node.batch.priority
            for shard in range(operation.shards):
                drive, key, content, shared = backend.start(operation, shard)
                # A repeated read runs in a lane, so that each repeat follows the one before.
                lane = next(self._numbers) if times > 1 else None
                op = Op(_KINDS[action], key, size_bytes, content, node, priority, lane, shared)
                engine = backend.engines[drive]
                if action is WRITE:
                    heapq.heappush(self._held_writes, (priority, next(self._numbers), engine, op))
                else:
                    self._ready[engine] += (op,) * times

    def _end_node(self, node: _Node) -> list[_Node]:
        """Account for a finished operation, and give the nodes that were waiting for it."""
        action, tier, key, shard_bytes, shards = node.operation[:5]
        relieved, batch = node.dependents, node.batch
        if action is WRITE:
            self._gates[tier].fill(shard_bytes * shards)
        elif action is DELETE:
            relieved += self._gates[tier].free(shard_bytes * shards)
        elif readers := self._readers[tier].get(key):
            readers.pop(node, None)
            if not readers:
                del self._readers[tier][key]
        if action is not READ and self._last_changes[tier].get(key) is node:
            del self._last_changes[tier][key]
        batch.left -= 1
        if not batch.left:
            relieved += self._end_batch(batch)
        return relieved

    def _end_batch(self, batch: OpBatch) -> Sequence[_Node]:
        self._finished.append(batch)
        held_back, batch.held_back = batch.held_back, ()
        return held_back
