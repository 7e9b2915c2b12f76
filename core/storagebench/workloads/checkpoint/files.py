"""The files of one checkpoint, by rank, at the model's own size or scaled."""

from storagebench.cluster.host_list import MAX_RANKS
from storagebench.errors import BadSetting
from storagebench.mlperf.checkpoint_models import CheckpointModel, RankFile
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.units import count_of
from storagebench.workloads.checkpoint.outline import READ_PHASE, CheckpointLayout
from storagebench.workloads.checkpoint.spec import CheckpointSpec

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


def outline_files(spec: CheckpointSpec, location: Location, files: FilesByRank) -> CheckpointLayout:
    model, ranks = spec.architecture, len(files)
    sizes = [file.size_bytes for own in files for file in own]
    subset = model.is_subset(ranks)
    return CheckpointLayout(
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
