"""What a checkpoint format provides, and MLPerf's format: whole files for each rank."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from pydantic import JsonValue

from storagebench.checks import Finding
from storagebench.cluster.host_list import MAX_RANKS
from storagebench.engine.base import Completion, Op, Ranges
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


class FileIo(NamedTuple):
    name: str
    size_bytes: int
    content: Content
    # What a restore reads of it; all unless given.
    ranges: Ranges | None = None


class CheckpointFormat(Protocol):
    """What a process writes and reads. All make each call, before the step's clock starts."""

    def writes(self, number: int) -> list[FileIo]: ...

    def notes(self) -> dict[str, bytes]:
        """Small files that each checkpoint has besides its data, by name."""

    def reads(self, phase: str, folder: str, number: int) -> list[FileIo]: ...


class Checkpointer(Protocol):
    """Saves or restores one checkpoint, in one timed step. Every process makes each call."""

    def save(self, folder: str, number: int) -> None: ...

    def restore(self, phase: str, folder: str, number: int) -> None: ...


def evict(keys: set[str], context: RankContext) -> dict[str, float | None]:
    """Evict the files, and give the share of each that stayed cached."""
    evicted: list[Completion] = []
    context.run_all((Op("evict", key) for key in keys), evicted.extend)
    return {done.op.key: done.cached_share for done in evicted}


FilesByRank = tuple[tuple[RankFile, ...], ...]
FILE_PATTERN = r"[\w-]+_states\.pt"


def checkpoint_folder(number: int) -> str:
    """Checkpoints are counted from 1, as in MLPerf."""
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
    """Scaling each file's end, not its length, makes the sizes add up exactly."""
    full_bytes = total_bytes(files)
    full_end = scaled_end = 0

    def scaled(file: RankFile) -> RankFile:
        nonlocal full_end, scaled_end
        full_end += file.size_bytes
        scaled_start, scaled_end = scaled_end, full_end * size_bytes // full_bytes
        return file._replace(size_bytes=scaled_end - scaled_start)

    return tuple(tuple(map(scaled, own)) for own in files)


class WholeFiles:
    def __init__(
        self, files: FilesByRank, context: RankContext, payload: Payload, *, shift_restore: bool
    ) -> None:
        self._files = files
        self._payload = payload
        self._rank = context.group.rank
        self._writer = _rank_on_another_host(context) if shift_restore else self._rank

    def writes(self, number: int) -> list[FileIo]:
        return self._written_by(self._rank, number)

    def notes(self) -> dict[str, bytes]:
        return {}

    def reads(self, phase: str, folder: str, number: int) -> list[FileIo]:
        return self._written_by(self._writer, number)

    def _written_by(self, rank: int, number: int) -> list[FileIo]:
        return [
            FileIo(file.name, file.size_bytes, self._payload.content(rank, file.name, number))
            for file in self._files[rank]
        ]


def _rank_on_another_host(context: RankContext) -> int:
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
