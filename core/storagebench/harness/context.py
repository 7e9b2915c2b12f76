"""What a workload is given in each rank: its peers, its meters, its I/O engines and the clock."""

import gc
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from storagebench.checks import Finding
from storagebench.cluster.group import Group, Value
from storagebench.cluster.inventory import allowed_cpus
from storagebench.engine.base import LOOKAHEAD_OPS, Completion, IoEngine, Op, run_all
from storagebench.errors import Stopped
from storagebench.harness.external import CountRequest, ExternalIo
from storagebench.harness.heartbeat import BETWEEN_STEPS, Annotation, Reporter, Stage
from storagebench.measure.meters import Meters
from storagebench.measure.payload import Payload
from storagebench.storage.store import Store

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@dataclass
class RankContext:
    """One rank's group, stores and meters. It stalls unless it counts, marks progress or waits."""

    run_id: str
    # Every key that the run writes starts with this, which ends in `/`.
    data_prefix: str
    group: Group
    meters: Meters
    payload: Payload
    reporter: Reporter
    # One of each for each of the plan's locations.
    stores: tuple[Store, ...] = ()
    engines: tuple[IoEngine, ...] = ()
    # What reaches an object store, for a library that does its own I/O. It holds keys.
    access: Any = field(default=None, repr=False)
    # How such a library does its I/O. In the result, this overrides the store's description.
    external_store: dict[str, JsonValue] = field(default_factory=dict)
    # As the rank began, before it may have bound itself to one.
    cpus: int = field(default_factory=allowed_cpus)
    _steps_begun: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def step(self, phase: str, *, idle: bool = False) -> Iterator[None]:
        """One timed step, entered by every rank. All of its I/O must end inside it.

        An `idle` rank has no part in this step, and is left out of its figures.
        """
        if not self._steps_begun:
            # A full collection of all that set-up made would stop every thread for some 30 ms.
            gc.collect()
            gc.freeze()
            # Frequent collections would visit each queued operation several times, for nothing.
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        # Two barriers: the host's counters start once all are idle, the clock once all are set.
        self.barrier()
        self.reporter.enter(Stage(phase, self._steps_begun[phase]), idle=idle)
        self._steps_begun[phase] += 1
        try:
            self.barrier()
            self.reporter.started_ns = time.monotonic_ns()
            yield
            self.reporter.ended_ns = time.monotonic_ns()
            self.barrier()
        finally:
            self.reporter.enter(Stage(BETWEEN_STEPS))

    def run_all(
        self,
        ops: Iterable[Op],
        on_batch: Callable[[list[Completion]], object] = lambda batch: None,
        lookahead: int = LOOKAHEAD_OPS,
    ) -> None:
        """Run operations on the first target, as fast as it takes them, until done or stopped."""

        def on_tick(batch: list[Completion]) -> None:
            self.check_stop()
            if batch:
                self.mark_progress()
                on_batch(batch)

        run_all(self.engines[0], ops, on_tick, lookahead)

    @contextmanager
    def external_io(self, count_request: CountRequest) -> Iterator[ExternalIo]:
        """Time and count the I/O of one call to a library, within a step."""
        with self._waiting():
            yield ExternalIo(self.meters, self.reporter, self.check_stop, count_request)

    def untimed(self, name: str) -> None:
        """Name the untimed work that follows. What it counts stays out of phases and tiers."""
        self.reporter.enter(Stage(name))

    def pause(self, seconds: float) -> None:
        with self._waiting():
            self.group.stopping.wait(seconds)
        self.check_stop()

    def barrier(self) -> None:
        with self._waiting():
            self.group.barrier()

    def broadcast(self, value: Value) -> Value:
        with self._waiting():
            return self.group.broadcast(value)

    def gather(self, value: Value) -> list[Value]:
        with self._waiting():
            return self.group.gather(value)

    def maximum(self, value: Value) -> Value:
        with self._waiting():
            return self.group.maximum(value)

    def check_stop(self) -> None:
        if self.group.stopping.is_set():
            raise Stopped

    def mark_progress(self) -> None:
        """Show progress that no counter shows, such as computing or waiting for an arrival."""
        self.reporter.advanced = True

    def report(self, finding: Finding) -> None:
        """Report a finding, live and in the result. The same one from many ranks is kept once."""
        self.group.send(finding)

    def record(self, name: str, value: JsonValue) -> None:
        self.group.send(Annotation(self.group.rank, name, value))

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self.reporter.waiting = True
        try:
            yield
        finally:
            self.reporter.waiting = False
            self.mark_progress()
