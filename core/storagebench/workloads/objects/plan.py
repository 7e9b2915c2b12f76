"""What an objects run will put and get."""

from storagebench.cluster.placement import default_ranks
from storagebench.errors import BadSetting
from storagebench.harness.base import Environment
from storagebench.harness.plan import PhasePlan, Plan
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.storage.store import OBJECTS_PER_FOLDER, align_up
from storagebench.units import count_of, format_bytes, format_exact_size
from storagebench.workloads.objects.spec import ObjectsSpec

_KEY_PATTERN = r"\d+-\d+/\d+\.bin"
_RANGE_INDEX_BYTES = 8


def object_names(prefix: str, rank: int, numbers: range) -> list[str]:
    """Spread over folders, so that no directory's lock and no key prefix's quota is measured."""
    start = f"{prefix}{rank}-"
    return [f"{start}{number // OBJECTS_PER_FOLDER}/{number}.bin" for number in numbers]


def objects_of_rank(spec: ObjectsSpec, rank: int, ranks: int) -> range:
    return range(len(range(rank, spec.num_objects, ranks)))


def plan_objects(spec: ObjectsSpec, environment: Environment) -> Plan[ObjectsSpec]:
    location = Location.parse(spec.location) if spec.location else environment.default_location()
    ranks = default_ranks(spec, 1)
    if spec.num_objects < ranks:
        message = f"{ranks} ranks cannot share {count_of(spec.num_objects, 'object')}."
        raise BadSetting("num-objects", message, f"Use {ranks} or more.")
    most_objects = len(objects_of_rank(spec, 0, ranks))
    io = plan_io(spec, location, spec.object_size, objects_at_once=most_objects)
    if spec.range_size and spec.range_size > io.chunk_bytes:
        flag = "part-size" if location.kind.is_remote else "chunk-size"
        raise BadSetting(
            "range-size",
            f"A range is one request, and those have at most {format_bytes(io.chunk_bytes)}.",
            f"Use --{flag} {format_exact_size(spec.range_size)}.",
        )
    total_bytes = spec.num_objects * spec.object_size
    objects = f"{count_of(spec.num_objects, 'object')} of {format_bytes(spec.object_size)}"
    how = f"in ranges of {format_bytes(spec.range_size)}" if spec.range_size else "whole"
    stored_bytes = (
        spec.num_objects * align_up(spec.object_size)
        if location.kind.is_local_path
        else total_bytes
    )
    return Plan(
        spec=spec.model_copy(update={"location": str(location), "num_processes": ranks}),
        title=f"{objects} on {count_of(ranks, 'rank')}",
        summary=(
            f"Put {objects} ({format_bytes(total_bytes)}) until durable; get each {how}, cold.",
            f"Each rank keeps {count_of(io.threads, 'request')} in flight.",
        ),
        ranks=ranks,
        locations=(location,),
        io=io,
        phases=tuple(PhasePlan(name=name, planned_bytes=total_bytes) for name in ("write", "read")),
        latency_of="request" if spec.range_size else "object",
        key_pattern=_KEY_PATTERN,
        space_needed_bytes=stored_bytes if location.kind.keeps_data else 0,
        # Each thread has one object open and one queued.
        rank_memory_bytes=2 * io.threads * spec.ranges_per_object * _RANGE_INDEX_BYTES,
        figures={"objects": spec.num_objects, "object_bytes": spec.object_size},
    )
