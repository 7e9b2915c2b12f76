"""Putting every object and then getting it, one timed step each."""

from collections.abc import Iterator

import numpy as np
from pydantic import JsonValue

from storagebench.engine.base import Completion, Kind, Op, Ranges
from storagebench.harness.base import Environment, Measured, Summary, Workload
from storagebench.harness.context import RankContext
from storagebench.harness.plan import Plan
from storagebench.harness.result import Latency, Result
from storagebench.measure.histogram import Histogram
from storagebench.storage.s3.endpoints import FIRST_BYTE
from storagebench.units import ratio
from storagebench.workloads.objects import report as views
from storagebench.workloads.objects.plan import object_names, objects_of_rank, plan_objects
from storagebench.workloads.objects.spec import ObjectsSpec

# For stores that hand a read over only when it is whole: the time until an object's first one.
_FIRST_READ = "objects.first_read"
_MAX_SERIES_LENGTH = 64
_SERIES_QUEUED = 64


class Objects(Workload[ObjectsSpec, Plan[ObjectsSpec], views.ObjectsDetails]):
    details_type = views.ObjectsDetails
    metrics = staticmethod(views.metrics)
    answer = staticmethod(views.answer)
    report = staticmethod(views.report)
    live = staticmethod(views.live)

    def plan(self, spec: ObjectsSpec, environment: Environment) -> Plan[ObjectsSpec]:
        return plan_objects(spec, environment)

    def run(self, plan: Plan[ObjectsSpec], context: RankContext) -> None:
        objects = _RankObjects(plan, context)
        with context.step("write"):
            objects.put()
        if plan.locations[0].kind.has_page_cache:
            context.untimed("eviction")
            objects.evict()
        with context.step("read"):
            objects.get()
        if not plan.spec.keep_data:
            # Each rank deletes its own, which spares the final sweep its listing.
            context.untimed("clean-up")
            objects.delete()

    def summarize(self, spec: ObjectsSpec, result: Result, measured: Measured) -> Summary:
        histograms = measured.timed.histograms
        details: dict[str, JsonValue] = {}
        for phase in result.phases:
            objects = measured.timed[f"storage.{phase.name}.ops"]
            details[phase.name] = {
                "objects": objects,
                "objects_per_second": ratio(objects, phase.seconds),
                "latency_seconds": _latency(histograms.get(f"storage.{phase.name}")),
            }
        exact = FIRST_BYTE in histograms
        details["first_byte_seconds"] = _latency(
            # An object of one piece arrives with its first read.
            histograms.get(FIRST_BYTE)
            or histograms.get(_FIRST_READ)
            or histograms.get("storage.read")
        )
        details["first_byte_of"] = "response" if exact else "first read"
        return Summary(details)


WORKLOAD = Objects()


def _latency(histogram: Histogram | None) -> JsonValue:
    return Latency.of(histogram or Histogram()).model_dump(mode="json")


class _RankObjects:
    """One rank's objects. Nothing is kept for each, so memory does not grow with their number."""

    def __init__(self, plan: Plan[ObjectsSpec], context: RankContext) -> None:
        self._spec = plan.spec
        self._context = context
        self._rank = context.group.rank
        self._numbers = objects_of_rank(plan.spec, self._rank, plan.ranks)
        # When fewer objects than threads remain, each is read with several threads.
        self._has_pieces = plan.spec.object_size > (plan.spec.range_size or plan.io.chunk_bytes)
        self._first_shared = (
            len(self._numbers) - len(self._numbers) % plan.io.threads * self._has_pieces
        )
        self._threads = plan.io.threads
        self._prefix = context.data_prefix
        self._first_content = context.payload.content(self._rank, "objects")
        self._probed_objects = 0
        self._cached_objects = 0.0

    def put(self) -> None:
        size_bytes, content = self._spec.object_size, self._first_content.following
        self._context.run_all(
            Op("write", self._key(number), size_bytes, content(number), shared=True)
            for number in self._numbers
        )

    def evict(self) -> None:
        def count(batch: list[Completion]) -> None:
            shares = [done.cached_share for done in batch if done.cached_share is not None]
            self._probed_objects += len(shares)
            self._cached_objects += sum(shares)

        self._context.run_all(self._each("evict"), count)

    def get(self) -> None:
        def count(batch: list[Completion]) -> None:
            for done in batch if self._has_pieces else ():
                self._context.meters.observe(_FIRST_READ, done.first_chunk_ns)

        # A queued read holds its list of ranges, which may be long.
        self._context.run_all(self._reads(), count, 0 if self._spec.range_size else _SERIES_QUEUED)

    def delete(self) -> None:
        self._context.run_all(self._each("delete"))

    def _each(self, kind: Kind) -> Iterator[Op]:
        return (Op(kind, self._key(number)) for number in self._numbers)

    def _reads(self) -> Iterator[Op]:
        cached_share = ratio(self._cached_objects, self._probed_objects)
        number, count = 0, len(self._numbers)
        while number < count:
            # Objects of one piece go in series, which shorten so that all threads end together.
            fair_length = (count - number) // (4 * self._threads)
            length = 1 if self._has_pieces else min(max(fair_length, 1), _MAX_SERIES_LENGTH)
            first, *more = object_names(self._prefix, self._rank, range(number, number + length))
            yield Op(
                "read",
                first,
                self._spec.object_size,
                self._first_content.following(number),
                shared=number >= self._first_shared,
                ranges=self._ranges(number) if self._spec.range_size else None,
                is_evicted=True,
                cached_share=cached_share,
                more_keys=more,
            )
            number += length

    def _key(self, number: int) -> str:
        return object_names(self._prefix, self._rank, range(number, number + 1))[0]

    def _ranges(self, number: int) -> Ranges:
        """Every range of the object once, in a seeded random order."""
        range_bytes = self._spec.range_size or 0
        draws = np.random.default_rng((self._spec.seed, self._rank, number))
        offsets = draws.permutation(self._spec.ranges_per_object)
        offsets *= range_bytes
        return Ranges(
            *np.broadcast_arrays(offsets, np.int64(range_bytes), np.int64(1), np.int64(0))
        )
