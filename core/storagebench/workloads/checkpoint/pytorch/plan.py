"""What a run with PyTorch can use, the memory that it needs, and its part of the result."""

from dataclasses import replace
from importlib.util import find_spec

from pydantic import JsonValue

from storagebench.errors import BadSetting, missing_extra
from storagebench.harness.base import Measured
from storagebench.harness.external import FORMAT_BYTES, LARGEST_CALL_BYTES
from storagebench.harness.result import Result
from storagebench.measure.meters import Totals
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.storage.s3.part_size import MAX_PARTS, crt_queue_bytes
from storagebench.storage.store import IoConfig, align_up
from storagebench.units import KIB, MIB, NS_PER_SECOND, format_bytes
from storagebench.workloads.checkpoint.formats import WRITE_PHASE, FormatPlan
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.pieces import held_bytes, ranks_of_process
from storagebench.workloads.checkpoint.reshard.plan import Resharding
from storagebench.workloads.checkpoint.spec import CheckpointSpec

TORCH_FILE_PATTERN = r"__\d+_\d+\.distcp|\.metadata(?:\.tmp)?"
TENSOR_STAGE = "making tensors"
# A counter of that stage: the slowest rank's wait in each asynchronous save, summed.
STALL_NS = "stall_ns"
MEMORY_REMEDY = (
    "PyTorch holds every tensor in memory. Give a smaller --checkpoint-size, or use more hosts."
)
# What a saved chunk adds on the storage: its zip headers, and its entry in the metadata.
_CHUNK_FORMAT_BYTES = 2 * KIB

_TORCH_LOADED_BYTES = 288 * MIB
# Every rank holds the metadata of every saved chunk.
_CHUNK_MEMORY_BYTES = 2 * KIB
# s3torchconnector's defaults: its part size, and the connections of its 10 Gbit/s target.
_S3_PART_BYTES = 8 * MIB
_S3_CONNECTIONS = 25


def require_torch(location: Location, host: str | None = None) -> None:
    modules = ("torch", "s3torchconnector", "tenacity") if location.kind.is_remote else ("torch",)
    if not all(map(find_spec, modules)):
        raise missing_extra(f"{f'On {host}, ' if host else ''}--framework pytorch", "pytorch")


def settle_for_torch(spec: CheckpointSpec, location: Location) -> dict[str, object]:
    """Refuse what PyTorch cannot do at this location, and give the settings that it implies."""
    reason = "with --framework pytorch, which does its own I/O"
    spec.refuse_changed(
        "chunk_size", "num_buffers", "fadvise", "io_engine", "sign_payload", reason=reason
    )
    if not spec.writes:
        spec.refuse_changed("io_threads", reason="on PyTorch's reads, which use one thread")
    if spec.io_mode == "direct" or location.scheme == "direct":
        setting = "io-mode" if spec.io_mode == "direct" else "checkpoint-folder"
        remedy = "Give a plain folder, and leave --io-mode out."
        raise BadSetting(setting, "PyTorch has no direct I/O.", remedy)
    if not location.kind.is_local_path and location.scheme != "s3":
        message = f"PyTorch cannot save to {location.scheme}://."
        raise BadSetting("checkpoint-folder", message, "Give a folder, or s3://BUCKET/PREFIX.")
    if spec.storage_library not in (None, "s3torchconnector"):
        message = f"PyTorch reaches S3 through s3torchconnector, not {spec.storage_library}."
        raise BadSetting("storage-library", message, "Leave --storage-library out.")
    if spec.endpoint_spread == "round-robin":
        message = "With PyTorch each rank keeps to one endpoint."
        raise BadSetting("endpoint-spread", message, "Leave --endpoint-spread out.")
    require_torch(location)
    # Our own store only lists, evicts and removes, so it needs no library for data.
    return {"storage_library": None} if location.kind.is_remote else {"io_mode": "buffered"}


def plan_for_torch(
    spec: CheckpointSpec, location: Location, resharding: Resharding, native: FormatPlan
) -> FormatPlan:
    """The same tensors and restores as our own I/O has, with PyTorch's files and memory."""
    index, processes, threads = resharding.index, native.processes, spec.io_threads or 1
    process_sizes = _by_process(native.file_sizes, index.layout, processes)

    def most_held_bytes(layout: Layout) -> int:
        return max(_by_process(held_bytes(index, layout), layout, processes))

    saving = most_held_bytes(index.layout) if spec.writes else 0
    restoring = max(map(most_held_bytes, resharding.restores.values()), default=0)
    # A load keeps one chunk while it reads the next, and the S3 reader has a copy of its own.
    loading_bytes = _largest_chunk_bytes(index) * (3 if location.kind.is_remote else 2)
    peak_bytes = max(saving * (1 + spec.async_save), restoring and restoring + loading_bytes)
    tensor_bytes, metadata_bytes = max(saving, restoring), index.chunk_count * _CHUNK_MEMORY_BYTES
    copied = ", and an asynchronous save copies them" if spec.async_save else ""
    return replace(
        native,
        title=f"{native.title}, {'async ' * spec.async_save}PyTorch",
        io=_plan_io(spec, location, max(process_sizes)),
        # Each of the writer's threads has a file, of about equal size.
        file_sizes=[(size + at) // threads for size in process_sizes for at in range(threads)],
        note_bytes=native.note_bytes + index.chunk_count * _CHUNK_FORMAT_BYTES,
        rank_memory_bytes=_TORCH_LOADED_BYTES + metadata_bytes + peak_bytes,
        figures=native.figures | {"tensor_bytes_per_rank": tensor_bytes},
        summary=(
            *native.summary,
            f"PyTorch does the I/O. A process's tensors take up to {format_bytes(tensor_bytes)} "
            f"of memory{copied}.",
        ),
    )


def _plan_io(spec: CheckpointSpec, location: Location, largest_file_bytes: int) -> IoConfig:
    """PyTorch's I/O: its writer's threads, and as the chunk its largest call or S3's part."""
    # This refuses the settings that the location ignores, and a part size that S3 would.
    plan_io(spec, location, largest_file_bytes, objects_at_once=1)
    threads = spec.io_threads or 1
    if not location.kind.is_remote:
        return IoConfig(threads, min(LARGEST_CALL_BYTES, align_up(largest_file_bytes)))
    # Twice the file leaves room for headers, and for the replicated chunks that PyTorch moves.
    fitting_bytes = -(-2 * largest_file_bytes // (MAX_PARTS * MIB)) * MIB
    part_bytes = max(spec.part_size or max(_S3_PART_BYTES, fitting_bytes), 5 * MIB)
    queue_bytes = min(crt_queue_bytes(_S3_CONNECTIONS, part_bytes), largest_file_bytes)
    copy_bytes = min(threads * LARGEST_CALL_BYTES, largest_file_bytes)
    return IoConfig(threads, part_bytes, 1, 32 * MIB + queue_bytes + copy_bytes, forced_copies=1)


def _by_process(by_rank: list[int], layout: Layout, processes: int) -> list[int]:
    """Sum a figure over the ranks of each process that has any."""
    shares = (ranks_of_process(layout, process, processes) for process in range(processes))
    return [sum(by_rank[ranks.start : ranks.stop]) for ranks in shares if ranks]


def _largest_chunk_bytes(index: ShardIndex) -> int:
    elements = [int(sharding.chunks[:, 1].prod(axis=1).max()) for sharding in index.arrays]
    return max(elements[entry.sharding] * entry.tensor.element_bytes for entry in index.tensors)


def summarize_torch(
    spec: CheckpointSpec, result: Result, measured: Measured
) -> dict[str, JsonValue]:
    """The details of a run with PyTorch.

    Times are the slowest rank's, averaged over the saves; None until all saves have ended.
    """
    write = next((p for p in result.phases if p.name == WRITE_PHASE and p.complete), None)
    stall_seconds = durable_seconds = write.seconds / len(write.steps) if write else None
    if write and spec.async_save:
        stall_ns = measured.by_stage.get(TENSOR_STAGE, Totals())[STALL_NS]
        stall_seconds = stall_ns / NS_PER_SECOND / len(write.steps) or None
    return {
        "stall_seconds": stall_seconds,
        "durable_seconds": durable_seconds,
        "format_bytes": {p.name: measured.by_stage[p.name][FORMAT_BYTES] for p in result.phases},
    }
