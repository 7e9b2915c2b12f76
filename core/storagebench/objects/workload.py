"""Putting every object and then getting it, one timed step each."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from time import perf_counter_ns

import numpy as np
from pydantic import JsonValue

from storagebench.measure.histogram import Histogram
from storagebench.measure.payload import Content
from storagebench.objects.plan import object_name, objects_of_rank, plan_objects
from storagebench.objects.spec import ObjectsSpec
from storagebench.storage.s3.tally import FIRST_BYTE
from storagebench.workload.context import RankContext
from storagebench.workload.plan import Plan
from storagebench.workload.result import Latency, Result
from storagebench.workload.seam import Conclusion, Measured, Workload
from storagebench.workload.site import Site

# For stores that hand a read over only when it is whole: the time until an object's first one.
_FIRST_READ = "objects.first_read"


class Objects(Workload[ObjectsSpec, Plan[ObjectsSpec]]):
    def plan(self, spec: ObjectsSpec, site: Site) -> Plan[ObjectsSpec]:
        return plan_objects(spec, site)

    def run(self, plan: Plan[ObjectsSpec], context: RankContext) -> None:
        with ThreadPoolExecutor(plan.io.threads, "object") as threads:
            share = _Share(plan, context, threads)
            with context.step("write"):
                share.for_each(share.put)
            if plan.locations[0].is_folder:
                context.untimed("eviction")
                share.for_each(share.evict)
            with context.step("read"):
                share.for_each(share.get)
            if not plan.spec.keep_data:
                # The sweep that follows would do it one request at a time.
                context.untimed("clean-up")
                share.for_each(share.delete)

    def conclude(self, spec: ObjectsSpec, result: Result, measured: Measured) -> Conclusion:
        histograms = measured.timed.histograms
        details: dict[str, JsonValue] = {}
        for phase in result.phases:
            objects = measured.timed[f"storage.{phase.name}.ops"]
            details[phase.name] = {
                "objects": objects,
                "objects_per_second": objects / phase.seconds if phase.seconds else None,
                "latency_seconds": _latency(histograms.get(f"storage.{phase.name}")),
            }
        exact = FIRST_BYTE in histograms
        details["first_byte_seconds"] = _latency(
            histograms.get(FIRST_BYTE if exact else _FIRST_READ)
        )
        details["first_byte_of"] = "response" if exact else "first read"
        return Conclusion(details)


WORKLOAD = Objects()


def _latency(histogram: Histogram | None) -> JsonValue:
    return Latency.of(histogram or Histogram()).model_dump(mode="json")


class _Share:
    """One rank's objects."""

    def __init__(
        self, plan: Plan[ObjectsSpec], context: RankContext, threads: ThreadPoolExecutor
    ) -> None:
        self._spec = plan.spec
        self._context = context
        self._mover = context.movers[0]
        self._rank = context.group.rank
        self._numbers = objects_of_rank(plan.spec, self._rank, plan.ranks)
        self._threads = threads
        self._workers = min(plan.io.threads, len(self._numbers))
        pieces = -(-plan.spec.object_size // (plan.spec.range_size or plan.io.chunk_bytes))
        # The objects of a last round that is too small for the threads share out their pieces.
        self._first_shared = len(self._numbers) - len(self._numbers) % plan.io.threads
        self._readers_of_shared = min(plan.io.threads, pieces)

    def for_each(self, action: Callable[[int], None]) -> None:
        """After an error no thread takes another object, and the first error is raised."""
        numbers, taking = iter(self._numbers), threading.Lock()
        errors: list[BaseException] = []

        def work() -> None:
            try:
                while not errors:
                    with taking:
                        number = next(numbers, None)
                    if number is None:
                        return
                    self._context.check_stop()
                    action(number)
            except BaseException as error:  # noqa: BLE001
                errors.append(error)

        wait([self._threads.submit(work) for _ in range(self._workers)])
        if errors:
            raise errors[0]

    def put(self, number: int) -> None:
        self._mover.write(self._key(number), self._spec.object_size, self._content(number))

    def evict(self, number: int) -> None:
        self._mover.evict(self._key(number))
        self._context.beat()

    def get(self, number: int) -> None:
        key, content, ranges = self._key(number), self._content(number), self._ranges(number)
        readers = self._readers_of_shared if number >= self._first_shared else 1
        arrivals = itertools.count()
        started_ns = perf_counter_ns()

        def ranges_once_begun() -> Iterator[tuple[int, int]]:
            """Time spent waiting for a thread is not the store's."""
            nonlocal started_ns
            if readers > 1:
                started_ns = perf_counter_ns()
            yield from ranges

        def consume(offset: int, data: memoryview) -> None:
            if not next(arrivals):
                self._context.meters.observe(_FIRST_READ, perf_counter_ns() - started_ns)
            self._mover.check(key, content, offset, data)

        size_bytes = self._spec.object_size
        self._mover.read_ranges(key, size_bytes, ranges_once_begun(), consume, readers=readers)

    def delete(self, number: int) -> None:
        self._mover.store.delete(self._key(number))
        self._context.beat()

    def _key(self, number: int) -> str:
        return self._context.data_prefix + object_name(self._rank, number)

    def _content(self, number: int) -> Content:
        return self._context.payload.content(self._rank, str(number))

    def _ranges(self, number: int) -> Iterable[tuple[int, int]]:
        whole_bytes, range_bytes = self._spec.object_size, self._spec.range_size
        if range_bytes is None:
            return [(0, whole_bytes)]
        draws = np.random.default_rng((self._spec.seed, self._rank, number))
        offsets = map(int, draws.permutation(self._spec.ranges_per_object) * range_bytes)
        return ((offset, min(range_bytes, whole_bytes - offset)) for offset in offsets)
