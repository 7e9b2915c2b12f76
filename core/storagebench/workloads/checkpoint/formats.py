"""What a checkpoint format provides, and MLPerf's format: whole files for each rank."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Protocol

from pydantic import JsonValue

from storagebench.checks import Finding
from storagebench.cluster.host_list import MAX_RANKS
from storagebench.engine.base import Completion, Kind, Op, Ranges
from storagebench.errors import BadSetting
from storagebench.harness.context import RankContext
from storagebench.measure.payload import Content, Payload
from storagebench.mlperf.checkpoint_models import CheckpointModel, RankFile
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.storage.store import IoConfig
from storagebench.units import count_of
from storagebench.workloads.checkpoint.checks import SHIFT_RESTORE
from storagebench.workloads.checkpoint.spec import CheckpointSpec

WRITE_PHASE = "write"
READ_PHASE = "read"


@dataclass(frozen=True, kw_only=True)
class FormatPlan:
    """The part of a run's plan that depends on the checkpoint's format."""

    title: str
    processes: int
    io: IoConfig
    file_sizes: list[int]
    note_bytes: int = 0
    unscaled_bytes: int
    # What one restore fetches, by phase.
    read_bytes: dict[str, int]
    rank_memory_bytes: int = 0
    figures: dict[str, JsonValue]
    summary: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


class Checkpointer(Protocol):
    """Saves or restores one checkpoint, in one timed step. Every process makes each call."""

    def save(self, folder: str, number: int) -> None: ...

    def restore(self, phase: str, folder: str, number: int) -> None: ...


def file_op(
    kind: Kind, key: str, size_bytes: int, content: Content, ranges: Ranges | None = None
) -> Op:
    """An operation on one file. A rank runs these in turn, each with its whole queue depth."""
    return Op(kind, key, size_bytes, content, lane=0, shared=True, ranges=ranges)


def read_cold(phase: str, reads: list[Op], context: RankContext) -> None:
    """Evict the files, then read them as one timed step."""
    context.untimed("eviction")
    cached_shares = evict({op.key for op in reads}, context)
    with context.step(phase, idle=not reads):
        context.run_all(
            replace(op, is_evicted=True, cached_share=cached_shares[op.key]) for op in reads
        )


def evict(keys: set[str], context: RankContext) -> dict[str, float | None]:
    """Evict the files, and give the share of each that stayed cached."""
    evicted: list[Completion] = []
    context.run_all((Op("evict", key) for key in keys), evicted.extend)
    return {done.op.key: done.cached_share for done in evicted}


FilesByRank = tuple[tuple[RankFile, ...], ...]
FILE_PATTERN = r"[\w-]+_states\.pt"


def checkpoint_folder(number: int) -> str:
    """The folder of a checkpoint. They are counted from 1, as in MLPerf."""
    return f"global_epoch1_step{number}/"


def total_bytes(files: FilesByRank) -> int:
    return sum(file.size_bytes for own in files for file in own)


def lay_out_files(model: CheckpointModel, ranks: int, size_bytes: int | None) -> FilesByRank:
    if ranks > MAX_RANKS:
        message = f"{model.name} has {ranks:,} ranks, but a run may have {MAX_RANKS:,}."
        raise BadSetting("num-processes", message, "Give --num-processes, for a subset.")
    if ranks > model.closed_ranks and ranks % model.replica_ranks:
        fewer = ranks - ranks % model.replica_ranks
        raise BadSetting(
            "num-processes",
            f"Beyond {model.closed_ranks} ranks, {model.name} needs a multiple of "
            f"{model.replica_ranks} (TP x PP), which {ranks} is not.",
            f"Use {fewer} or {fewer + model.replica_ranks}.",
        )
    files = tuple(tuple(model.rank_files(rank, ranks)) for rank in range(ranks))
    if not total_bytes(files):
        message = f"{model.name} is so small that its files on {ranks:,} ranks would all be empty."
        raise BadSetting("model", message, "Make it larger, or lower its degrees of parallelism.")
    return files if size_bytes is None else _scale(files, size_bytes)


def plan_files(spec: CheckpointSpec, location: Location, files: FilesByRank) -> FormatPlan:
    model, ranks = spec.architecture, len(files)
    sizes = [file.size_bytes for own in files for file in own]
    subset = model.is_subset(ranks)
    return FormatPlan(
        title=f"{model.name} on {count_of(ranks, 'rank')}{', subset' if subset else ''}",
        processes=ranks,
        io=plan_io(spec, location, max(sizes), objects_at_once=1),
        file_sizes=sizes,
        unscaled_bytes=model.checkpoint_bytes(ranks) if spec.checkpoint_size else sum(sizes),
        read_bytes={READ_PHASE: sum(sizes)},
        figures={
            "model_bytes": sum(f.size_bytes for own in files for f in own if f.content == "model"),
            "largest_rank_bytes": max(total_bytes((own,)) for own in files),
            "subset": subset,
        },
    )


def _scale(files: FilesByRank, size_bytes: int) -> FilesByRank:
    """Scale the files to a total size."""
    # Scaling each file's end, not its length, makes the sizes add up exactly.
    full_bytes = total_bytes(files)
    full_end = scaled_end = 0

    def scaled(file: RankFile) -> RankFile:
        nonlocal full_end, scaled_end
        full_end += file.size_bytes
        scaled_start, scaled_end = scaled_end, full_end * size_bytes // full_bytes
        return file._replace(size_bytes=scaled_end - scaled_start)

    return tuple(tuple(map(scaled, own)) for own in files)


class WholeFiles:
    """The `Checkpointer` of MLPerf's files."""

    def __init__(
        self, files: FilesByRank, context: RankContext, payload: Payload, *, shift_restore: bool
    ) -> None:
        self._files = files
        self._context = context
        self._payload = payload
        self._rank = context.group.rank
        self._writer = _rank_on_another_host(context) if shift_restore else self._rank

    def save(self, folder: str, number: int) -> None:
        writes = self._ops("write", self._rank, folder, number)
        with self._context.step(WRITE_PHASE):
            self._context.run_all(writes)

    def restore(self, phase: str, folder: str, number: int) -> None:
        read_cold(phase, self._ops("read", self._writer, folder, number), self._context)

    def _ops(self, kind: Kind, writer: int, folder: str, number: int) -> list[Op]:
        return [
            file_op(kind, folder + name, size_bytes, self._payload.content(writer, name, number))
            for name, size_bytes, _ in self._files[writer]
        ]


def _rank_on_another_host(context: RankContext) -> int:
    """The rank whose files this one restores. Each rank's files get exactly one reader."""
    hosts = context.gather(context.group.host)
    by_host = sorted(range(len(hosts)), key=hosts.__getitem__)
    most_on_a_host = max(Counter(hosts).values())
    if 2 * most_on_a_host > len(hosts):
        context.report(
            SHIFT_RESTORE.flag(
                "One host has most of the ranks, so some read what their own host wrote."
            )
        )
    shift = most_on_a_host if most_on_a_host < len(hosts) else 1
    return by_host[(by_host.index(context.group.rank) + shift) % len(hosts)]
