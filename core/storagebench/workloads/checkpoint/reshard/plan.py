"""The plan of a sharded checkpoint: its tensors, its layouts, and the figures of each restore."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from storagebench.checks import Finding
from storagebench.cluster.placement import default_ranks
from storagebench.errors import BadSetting
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.units import count_of, format_bytes
from storagebench.workloads.checkpoint.checks import SHARED_PROCESSES
from storagebench.workloads.checkpoint.formats import READ_PHASE, FormatPlan
from storagebench.workloads.checkpoint.own_model import OwnModel
from storagebench.workloads.checkpoint.reshard.figures import (
    SAME_LAYOUT_PHASE,
    SECTION,
    RequestSizes,
    ReshardingPlanned,
    RestoreFigures,
)
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import MAX_RANKS, Layout
from storagebench.workloads.checkpoint.reshard.pieces import (
    ReadRequests,
    held_bytes,
    wanted_pieces,
    whole_chunk_sizes,
)
from storagebench.workloads.checkpoint.reshard.tensors import Dimensions
from storagebench.workloads.checkpoint.spec import LARGEST_CHECKPOINT_BYTES, CheckpointSpec

_RANKS_AT_A_TIME = 64
# A piece in a process's tables and look-up lists.
_PIECE_MEMORY_BYTES = 640


def restore_stats(
    index: ShardIndex,
    layout: Layout,
    merge_gap_bytes: int,
    largest_bytes: int,
    *,
    whole_chunks: bool = False,
) -> RestoreFigures:
    """Count a restore's bytes and requests; with `whole_chunks`, as PyTorch makes them."""
    sizes: Counter[int] = Counter()
    piece_count = range_count = 0
    for first in range(0, layout.ranks, _RANKS_AT_A_TIME):
        pieces = wanted_pieces(index, layout, range(first, first + _RANKS_AT_A_TIME))
        sizes += ReadRequests(pieces, merge_gap_bytes, largest_bytes).sizes()
        piece_count += len(pieces.rank)
        range_count += pieces.range_count
    chunk_sizes = whole_chunk_sizes(index, layout)
    sizes = chunk_sizes if whole_chunks else sizes
    return RestoreFigures(
        layout=str(layout),
        ranks=layout.ranks,
        needed_bytes=sum(held_bytes(index, layout)),
        fetched_bytes=sum(size * count for size, count in sizes.items()),
        whole_chunk_bytes=sum(size * count for size, count in chunk_sizes.items()),
        pieces=piece_count,
        ranges=range_count,
        requests=sizes.total(),
        request_bytes=RequestSizes.of(sizes),
    )


@dataclass(frozen=True)
class Resharding:
    """A run's named tensors, and the layouts that it restores them on."""

    index: ShardIndex
    # By phase.
    restores: dict[str, Layout]
    merge_gap_bytes: int
    # Whether each piece is fetched with its whole saved chunk.
    whole_chunks: bool = False

    @classmethod
    def of(cls, spec: CheckpointSpec, kept: ShardIndex | None) -> "Resharding":
        saved, wanted = spec.layouts
        for flag, layout in ("save-layout", saved), ("restore-layout", wanted):
            _check_layout(flag, layout, spec)
        restores = {READ_PHASE: wanted} | ({} if wanted == saved else {SAME_LAYOUT_PHASE: saved})
        index = kept or _build_index(spec, saved)
        restores = restores if spec.num_checkpoints_read else {}
        if spec.framework == "pytorch":
            return cls(index, restores, merge_gap_bytes=0, whole_chunks=True)
        return cls(index, restores, spec.merge_gap)


def plan_shards(spec: CheckpointSpec, location: Location, resharding: Resharding) -> FormatPlan:
    index = resharding.index
    ranks = max(layout.ranks for layout in (index.layout, *resharding.restores.values()))
    processes = spec.num_processes or min(default_ranks(spec, ranks), ranks)
    findings = tuple(_check_processes(processes, ranks))
    sizes = index.file_sizes()
    io = plan_io(spec, location, max(sizes), objects_at_once=1)
    planned = _plan_restores(resharding, io.chunk_bytes)
    restores = planned.by_phase()
    pieces = index.chunk_count + max((figures.pieces for figures in restores.values()), default=0)
    fewest_ranks = min(layout.ranks for layout in spec.layouts)
    weights = (entry.tensor for entry in index.tensors if entry.tensor.parallelism != "flat")
    restored_on = f", restored on {planned.restore.ranks}" if planned.restore else ""
    return FormatPlan(
        title=f"{index.model.name} saved on {count_of(planned.save_ranks, 'rank')}{restored_on}",
        processes=processes,
        io=io,
        file_sizes=sizes,
        note_bytes=len(index.to_bytes()),
        unscaled_bytes=Dimensions.of(index.model).checkpoint_bytes,
        read_bytes={phase: figures.fetched_bytes for phase, figures in restores.items()},
        rank_memory_bytes=_PIECE_MEMORY_BYTES * pieces // min(processes, fewest_ranks),
        figures={
            "model_bytes": sum(tensor.size_bytes for tensor in weights),
            "largest_rank_bytes": max(sizes),
            "subset": False,
            SECTION: planned.model_dump(mode="json"),
        },
        summary=tuple(_summary(spec, planned)),
        findings=findings,
    )


def _plan_restores(resharding: Resharding, largest_request_bytes: int) -> ReshardingPlanned:
    index, gap_bytes = resharding.index, resharding.merge_gap_bytes
    started = time.perf_counter()
    restores = {
        phase: restore_stats(
            index, layout, gap_bytes, largest_request_bytes, whole_chunks=resharding.whole_chunks
        )
        for phase, layout in resharding.restores.items()
    }
    return ReshardingPlanned(
        save_layout=str(index.layout),
        save_ranks=index.layout.ranks,
        tensors=len(index.tensors),
        merge_gap_bytes=gap_bytes,
        planning_seconds=time.perf_counter() - started,
        restore=restores.get(READ_PHASE),
        same_layout=restores.get(SAME_LAYOUT_PHASE),
    )


def _check_processes(processes: int, ranks: int) -> Iterator[Finding]:
    if processes > ranks:
        raise BadSetting(
            "num-processes",
            f"{processes} processes are too many: the largest layout has "
            f"{count_of(ranks, 'rank')}.",
            f"Use {ranks}, or a larger --save-layout or --restore-layout.",
        )
    if processes < ranks:
        yield SHARED_PROCESSES.flag(
            f"{ranks} ranks take turns, {processes} at a time, "
            "so fewer requests are in flight than in a real job.",
            expected=ranks,
            found=processes,
            remedy=f"Use --num-processes {ranks} for a real job's load.",
        )


def _summary(spec: CheckpointSpec, planned: ReshardingPlanned) -> Iterator[str]:
    yield f"Saved as {planned.tensors:,} named tensors on {planned.save_layout}, with an index."
    if spec.checkpoint_size:
        _, hidden, ffn, _, vocab, *_ = _dimensions(spec)
        yield f"Scaled to hidden size {hidden:,}, feed-forward {ffn:,} and vocabulary {vocab:,}."
    for phase, figures in planned.by_phase().items():
        sizes = figures.request_bytes
        ranges, requests = count_of(figures.ranges, "range"), count_of(figures.requests, "request")
        yield (
            f"{'Restore' if phase == READ_PHASE else 'To compare, restore'} on {figures.layout}: "
            f"{format_bytes(figures.needed_bytes)} needed in {ranges}, "
            f"{format_bytes(figures.fetched_bytes)} fetched in {requests} of "
            f"{format_bytes(sizes.min)} to {format_bytes(sizes.max)} "
            f"(median {format_bytes(sizes.p50)})."
        )
        if spec.framework == "native" and (figures.whole_chunk_bytes or 0) > figures.needed_bytes:
            whole = format_bytes(figures.whole_chunk_bytes)
            yield f"Reading whole chunks, as PyTorch does, would fetch {whole}."


def _build_index(spec: CheckpointSpec, layout: Layout) -> ShardIndex:
    dimensions = _dimensions(spec)
    if dimensions.checkpoint_bytes > LARGEST_CHECKPOINT_BYTES:
        limit = format_bytes(LARGEST_CHECKPOINT_BYTES)
        raise BadSetting("model", f"A checkpoint may have {limit}.", "Give --checkpoint-size.")
    return ShardIndex.build(layout.apply_to(spec.architecture), dimensions.tensors())


def _dimensions(spec: CheckpointSpec) -> Dimensions:
    real = Dimensions.of(spec.architecture)
    return real.scaled_to(spec.checkpoint_size) if spec.checkpoint_size else real


def _check_layout(flag: str, layout: Layout, spec: CheckpointSpec) -> None:
    model = spec.architecture
    if layout.ranks > MAX_RANKS:
        message = f"{model.name} has {layout.ranks} ranks, but a layout may have {MAX_RANKS}."
        raise BadSetting(flag, message, f"Give a smaller --{flag}.")
    experts = model.num_experts if isinstance(model, OwnModel) else 0
    if layout.ep > 1 and not experts:
        message = f"--{flag} has ep={layout.ep}, but {model.name} has no experts."
        raise BadSetting(flag, message, "Leave ep out, or give a mixture of experts as --model.")
    if experts % layout.ep:
        message = f"--{flag} has ep={layout.ep}, which does not divide {experts} experts."
        raise BadSetting(
            flag, message, f"Use a divisor, such as ep={math.gcd(experts, layout.ep)}."
        )
    if layout.pp > model.num_layers:
        raise BadSetting(
            flag,
            f"--{flag} has {layout.pp} pipeline stages, but {model.name} has only "
            f"{count_of(model.num_layers, 'layer')}.",
            f"Use pp={model.num_layers} or less.",
        )
