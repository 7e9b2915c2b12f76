"""Carries a policy's operations out on real tiers, as soon as their dependencies allow.

One thread, the caller's, owns the dependency graph. Workers only take jobs and report back, so
none of them ever waits for another and the graph needs no lock.
"""

import heapq
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from storagebench.kvcache.policy import DELETE, READ, WRITE, Occupancy, Operation, Tier
from storagebench.kvcache.serving.server import Done, Ticket
from storagebench.units import NS_PER_SECOND


class Backend(Protocol):
    """A real tier: one or more lanes, such as drives, each with `threads` workers."""

    lanes: int
    threads: int

    def route(self, operation: Operation, shard: int) -> int:
        """The lane for a shard's job. Called once a job, in order, from one thread."""

    def perform(self, operation: Operation, shard: int, lane: int) -> int:
        """Do it once for one shard, and give its latency in nanoseconds."""


class _Stage:
    """The awaited or the deferred operations of a ticket."""

    __slots__ = ("held_back", "is_deferred", "left", "ticket")

    def __init__(self, ticket: Ticket, is_deferred: bool, operations: int) -> None:
        self.ticket = ticket
        self.is_deferred = is_deferred
        self.left = operations
        self.held_back: list[_Node] = []


class _Node:
    __slots__ = ("dependents", "operation", "shards_left", "stage", "waits")

    def __init__(self, operation: Operation, stage: _Stage) -> None:
        self.operation = operation
        self.stage = stage
        self.waits = 1  # for the start of its stage
        self.shards_left = operation.shards
        self.dependents: list[_Node] = []

    def wait_for(self, earlier: "_Node") -> None:
        earlier.dependents.append(self)
        self.waits += 1


class _Job(NamedTuple):
    """Sorts by urgency: loads before writes behind, then by QoS class, then oldest first."""

    is_deferred: bool
    qos: int
    ticket_number: int
    number: int
    node: _Node | None  # None ends a worker
    shard: int = 0
    lane: int = 0


class _JobQueue:
    """Most urgent first. `queue.PriorityQueue` waits in Python, which small objects would feel."""

    def __init__(self) -> None:
        self._heap: list[_Job] = []
        self._tokens: queue.SimpleQueue[None] = queue.SimpleQueue()

    def put(self, job: _Job) -> None:
        # Jobs compare by their leading integers, so no other thread runs within a heap call.
        heapq.heappush(self._heap, job)
        self._tokens.put(None)

    def get(self) -> _Job:
        self._tokens.get()
        return heapq.heappop(self._heap)


class _Room:
    """A write starts once deletes have freed enough for it and for every write before it."""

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


class Executor:
    """A tier without a backend is modelled: its operations take no time."""

    tick_seconds = 0.1

    def __init__(
        self,
        backends: Sequence[Backend | None],
        capacity_bytes: Sequence[int],
        max_writes: int = 0,
    ) -> None:
        self._backends = backends
        self._rooms = [_Room(capacity) for capacity in capacity_bytes]
        self._last_change: dict[tuple[Tier, str], _Node] = {}
        self._readers: dict[tuple[Tier, str], dict[_Node, None]] = {}
        self._writes_allowed = max_writes or float("inf")
        self._held_writes: list[_Job] = []
        self._numbers = itertools.count()
        self._jobs_out = 0
        self._has_moved = False
        self._halted = False
        self._began = time.monotonic()
        self._finished: list[Done] = []
        # A job, its latency unless it was cut short, and what it raised.
        self._results: queue.SimpleQueue[tuple[_Job, int | None, BaseException | None]]
        self._results = queue.SimpleQueue()
        self._queues: dict[tuple[int, int], _JobQueue] = {}
        self._workers: list[tuple[threading.Thread, _JobQueue]] = []
        for tier, backend in zip(Tier, backends, strict=True):
            if backend:
                self._start_workers(tier, backend)

    def occupancy(self, tier: Tier) -> Occupancy:
        """What is really there, which trails what the policy has decided."""
        return Occupancy(self._rooms[tier].entries, self._rooms[tier].used_bytes)

    def begin(self) -> None:
        self._halted = False
        self._began = time.monotonic()

    def now(self) -> float:
        return time.monotonic() - self._began

    def is_held_up(self) -> bool:
        has_moved, self._has_moved = self._has_moved, False
        return self._jobs_out > 0 and not has_moved

    def submit(self, ticket: Ticket) -> None:
        awaited = _Stage(ticket, False, len(ticket.service.awaited))
        nodes = self._link(ticket.service.awaited, awaited)
        if ticket.service.deferred:
            deferred = _Stage(ticket, True, len(ticket.service.deferred))
            awaited.held_back = self._link(ticket.service.deferred, deferred)
        self._advance(deque(nodes or self._end_stage(awaited)))

    def wait(self, until: float) -> Iterable[Done]:
        timeout = 0 if self._finished else min(until - self.now(), self.tick_seconds)
        try:
            self._collect(*self._results.get(timeout > 0, max(timeout, 0)))
            for _ in range(self._results.qsize()):
                self._collect(*self._results.get())
        except queue.Empty:
            pass
        finished, self._finished = self._finished, []
        return finished

    def halt(self) -> Iterable[Done]:
        self._halted = True
        while self._jobs_out:
            self._collect(*self._results.get())
        return self.wait(0)

    def close(self) -> None:
        """Waits for the workers, so that nothing is written after the clean-up has begun."""
        self._halted = True
        for _, jobs in self._workers:
            jobs.put(_Job(False, -1, 0, next(self._numbers), None))
        for thread, _ in self._workers:
            thread.join()

    def _start_workers(self, tier: Tier, backend: Backend) -> None:
        for lane in range(backend.lanes):
            jobs = self._queues[tier, lane] = _JobQueue()
            for _ in range(backend.threads):
                thread = threading.Thread(
                    target=self._work, args=(backend, jobs), name=tier.label, daemon=True
                )
                thread.start()
                self._workers.append((thread, jobs))

    def _work(self, backend: Backend, jobs: _JobQueue) -> None:
        while (job := jobs.get()).node:
            operation, latency_ns = job.node.operation, 0
            try:
                for _ in range(operation.times):
                    if self._halted:
                        self._results.put((job, None, None))
                        break
                    latency_ns += backend.perform(operation, job.shard, job.lane)
                else:
                    self._results.put((job, latency_ns, None))
            except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
                self._halted = True
                self._results.put((job, None, error))

    def _link(self, operations: Sequence[Operation], stage: _Stage) -> list[_Node]:
        nodes: list[_Node] = []
        for operation in operations:
            node = _Node(operation, stage)
            if operation.follows and nodes:
                node.wait_for(nodes[-1])
            if self._backends[operation.tier]:
                self._keep_order(node)
            nodes.append(node)
        return nodes

    def _keep_order(self, node: _Node) -> None:
        action, tier, key, shard_bytes, shards, *_ = node.operation
        if change := self._last_change.get((tier, key)):
            node.wait_for(change)
        if action is READ:
            self._readers.setdefault((tier, key), {})[node] = None
            return
        for reader in self._readers.pop((tier, key), ()):
            node.wait_for(reader)
        self._last_change[tier, key] = node
        if action is WRITE:
            self._rooms[tier].claim(node, shard_bytes * shards)

    def _advance(self, relieved: deque[_Node]) -> None:
        """Each of these nodes has one thing less to wait for."""
        while relieved:
            node = relieved.popleft()
            node.waits -= 1
            if node.waits:
                continue
            if backend := self._backends[node.operation.tier]:
                self._dispatch(node, backend)
            else:
                relieved += self._end_node(node)

    def _dispatch(self, node: _Node, backend: Backend) -> None:
        ticket, operation = node.stage.ticket, node.operation
        urgency = (node.stage.is_deferred, ticket.request.qos, ticket.number)
        for shard in range(operation.shards):
            job = _Job(*urgency, next(self._numbers), node, shard, backend.route(operation, shard))
            if operation.action is WRITE:
                heapq.heappush(self._held_writes, job)
            else:
                self._enqueue(job, operation.tier)
        if self._held_writes:
            self._release_writes()

    def _release_writes(self) -> None:
        while self._held_writes and self._writes_allowed:
            self._writes_allowed -= 1
            job = heapq.heappop(self._held_writes)
            assert job.node
            self._enqueue(job, job.node.operation.tier)

    def _enqueue(self, job: _Job, tier: Tier) -> None:
        if not self._halted:
            self._jobs_out += 1
            self._queues[tier, job.lane].put(job)

    def _collect(self, job: _Job, latency_ns: int | None, error: BaseException | None) -> None:
        self._jobs_out -= 1
        self._has_moved = True
        if error:
            raise error
        node = job.node
        if node is None or latency_ns is None:
            return
        if node.operation.action is WRITE:
            self._writes_allowed += 1
        if not job.is_deferred:
            node.stage.ticket.io_seconds += latency_ns / NS_PER_SECOND
        node.shards_left -= 1
        if not node.shards_left and (relieved := self._end_node(node)):
            self._advance(deque(relieved))
        if self._held_writes:
            self._release_writes()

    def _end_node(self, node: _Node) -> list[_Node]:
        """Gives the nodes that were waiting for this one."""
        action, tier, key, shard_bytes, shards, *_ = node.operation
        relieved = node.dependents
        if action is WRITE:
            self._rooms[tier].fill(shard_bytes * shards)
        elif action is DELETE:
            relieved += self._rooms[tier].free(shard_bytes * shards)
        if self._last_change.get((tier, key)) is node:
            del self._last_change[tier, key]
        elif readers := self._readers.get((tier, key)):
            readers.pop(node, None)
            if not readers:
                del self._readers[tier, key]
        node.stage.left -= 1
        if not node.stage.left:
            relieved += self._end_stage(node.stage)
        return relieved

    def _end_stage(self, stage: _Stage) -> list[_Node]:
        ticket = stage.ticket
        self._finished.append(Done(self.now(), ticket.number, stage.is_deferred, ticket))
        return stage.held_back
