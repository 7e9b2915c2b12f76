"""Planning and writing a dataset. The manifest follows the progress, so that a rerun resumes."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from storagebench.bounded import Progress
from storagebench.cluster.placement import default_ranks
from storagebench.engine.base import LOOKAHEAD_OPS, Completion, Op
from storagebench.errors import BadSetting, Refused
from storagebench.harness.base import Environment
from storagebench.harness.context import RankContext
from storagebench.harness.kept_data import inspect_store
from storagebench.harness.plan import FOLDER_MARKER_NAME, PhasePlan, Plan
from storagebench.measure.payload import Payload
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.storage.store import ALIGNMENT_BYTES, SMALL_REQUEST_BYTES, Store
from storagebench.units import MIB, count_of, format_bytes
from storagebench.workloads.training import formats
from storagebench.workloads.training.discovery import (
    choose_model,
    dataset_prefix,
    refuse_other_shape,
)
from storagebench.workloads.training.shape import MANIFEST_NAME, DatasetManifest, Numbers, Shape
from storagebench.workloads.training.spec import DatagenSpec

PHASE = "datagen"
# A small file's write is mostly the wait for its flush.
_SMALL_FILE_THREADS = 16
_LOOKAHEAD_BYTES = 256 * MIB
_FILE_MEMORY_BYTES = 12
# The manifest is updated at up to this many points, at least this many seconds apart.
_MILESTONES = 100
_MANIFEST_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class DatagenPlan(Plan[DatagenSpec]):
    shape: Shape
    # Of the dataset that is there already.
    manifest: DatasetManifest | None


def measure(shape: Shape, first_file: int = 0) -> tuple[int, int]:
    """The bytes in the files from this one on, and the largest file of all."""
    if shape.side_stdev:
        total_bytes = largest_bytes = 0
        for first, sides in shape.drawn_sides(shape.num_files_train):
            sizes = formats.file_sizes(shape, sides)
            total_bytes += int(sizes[max(first_file - first, 0) :].sum())
            largest_bytes = max(largest_bytes, int(sizes.max()))
    else:
        largest_bytes = formats.file_bytes(shape, shape.mean_side**2)
        total_bytes = largest_bytes * (shape.num_files_train - first_file)
    if shape.file_format == "npz" and largest_bytes > formats.NPZ_LIMIT_BYTES:
        message = f"An NPZ file would have {format_bytes(largest_bytes)}; the limit is 4 GiB."
        raise BadSetting("record-length-bytes", message, "Use smaller samples, or fewer a file.")
    return total_bytes, largest_bytes


def space_needed(location: Location, files: int, total_bytes: int) -> int:
    """The space that these files need, allowing for a file system's rounding to whole blocks."""
    slack_bytes = files * ALIGNMENT_BYTES * location.kind.is_local_path
    return (total_bytes + slack_bytes) * location.kind.keeps_data


def plan_datagen(spec: DatagenSpec, environment: Environment) -> DatagenPlan:
    spec.refuse_changed("seed", "verify", reason="on datagen, which reads nothing")
    if not (spec.closed or spec.open):
        spec.refuse_changed("edition", reason="without --closed or --open")
    location = Location.parse(spec.data_dir) if spec.data_dir else environment.default_location()
    model = choose_model(spec, location)
    shape, prefix = Shape.of(spec, model, model.default_files), dataset_prefix(location, model)
    manifest = inspect_store(location, spec, partial(_earlier_dataset, shape, prefix))
    files, done = shape.num_files_train, manifest.files_done if manifest else 0
    total_bytes, largest_bytes = measure(shape, done)
    ranks, kind = default_ranks(spec, 1), location.kind
    is_small = largest_bytes <= SMALL_REQUEST_BYTES
    io = plan_io(spec, location, largest_bytes, default_threads=_SMALL_FILE_THREADS * is_small)
    what = f"{count_of(files - done, f'{shape.file_format} file')} ({format_bytes(total_bytes)})"
    resumed = f"An earlier run wrote {done:,} more; any that is missing or short is written again."
    # What an interrupted run wrote is kept too, for the next to go on from.
    chosen = {"data_dir": str(location), "model": model.name, "num_processes": ranks}
    chosen |= {"num_files_train": files, "keep_data": spec.keep_data or kind.keeps_data}
    return DatagenPlan(
        spec=spec.model_copy(update=chosen),
        title=f"{model.name} dataset of {count_of(files, 'file')} on {count_of(ranks, 'rank')}",
        summary=(f"Write {what} to {location.describe(prefix)}.", *[resumed] * bool(done)),
        ranks=ranks,
        locations=(location,),
        io=io,
        phases=(PhasePlan(name=PHASE, planned_bytes=None if done else total_bytes),),
        key_pattern=shape.key_pattern,
        data_folder=prefix,
        needs_shared_target=True,
        space_needed_bytes=space_needed(location, files - done, total_bytes),
        rank_memory_bytes=_FILE_MEMORY_BYTES * files // ranks,
        figures={"files": files, "files_done": done, "dataset": location.describe(prefix)},
        shape=shape,
        manifest=manifest,
    )


def _earlier_dataset(
    shape: Shape, prefix: str, store: Store, _: Progress
) -> DatasetManifest | None:
    """The manifest of a dataset to resume. A folder with anything else in it is refused."""
    path = store.location.describe(prefix)
    if manifest := DatasetManifest.read(store, prefix):
        remedy = f"Choose another --data-dir, or remove it first: runs clean {path}"
        refuse_other_shape(shape.model_dump(), manifest.shape, path, remedy)
        return manifest
    for key in store.list_keys(prefix):
        if not key.removeprefix(prefix).startswith((FOLDER_MARKER_NAME, MANIFEST_NAME)):
            message = f"{path} holds other data, such as {key.removeprefix(prefix)}."
            raise Refused(message, "Choose another --data-dir; datagen overwrites nothing.")
    return None


def run_datagen(plan: DatagenPlan, context: RankContext) -> None:
    shape, group, store = plan.shape, context.group, context.stores[0]
    prefix = plan.data_folder or ""
    manifest = plan.manifest or DatasetManifest(
        run_id=context.run_id, nonce=context.payload.nonce, shape=shape, files_done=0
    )
    manifest = manifest.model_copy(update={"run_id": context.run_id})
    if group.rank == 0:
        manifest.write(store, prefix)
    numbers = np.arange(group.rank, shape.num_files_train, group.size, dtype=np.uint32)
    done = int(numbers.searchsorted(manifest.files_done))
    context.untimed("checking files")
    damaged = np.fromiter(_damaged(shape, prefix, numbers[:done], context), np.uint32)
    # A file that is being repaired looks whole before it is, so first rewind the manifest.
    first = -context.maximum(-int(damaged[0] if len(damaged) else manifest.files_done))
    progress = _Progress(manifest, prefix, first, context)
    progress.save(first)
    numbers = np.concatenate([damaged, numbers[done:]])
    write_files(shape, prefix, Payload(manifest.nonce), numbers, context, progress)
    if group.rank == 0 and store.location.kind.is_local_path:
        # DLIO expects them, though they stay empty.
        for name in ("valid", "test"):
            os.makedirs(os.path.join(store.location.path, prefix, name), exist_ok=True)
    progress.save(shape.num_files_train)


def _damaged(shape: Shape, prefix: str, numbers: Numbers, context: RankContext) -> Iterator[int]:
    """The numbers of those files that are missing or have the wrong size."""
    key_of, sides = shape.keys_under(prefix), shape.sides(numbers).data
    for at, number in enumerate(numbers.data):
        context.check_stop()
        context.mark_progress()
        size_bytes = formats.file_bytes(shape, sides[at, 0] * sides[at, 1])
        if context.stores[0].size(key_of(number)) != size_bytes:
            yield number


class _Progress:
    """Records progress in the manifest at barriers, while the engines go on writing."""

    def __init__(
        self, manifest: DatasetManifest, prefix: str, first: int, context: RankContext
    ) -> None:
        self._manifest, self._prefix, self._context = manifest, prefix, context
        files = manifest.shape.num_files_train
        self._stride = -(-files // _MILESTONES)
        self._next, self._files = first + self._stride, files
        self._saved_at = 0.0

    def reach(self, number: int) -> None:
        """Note that all of this rank's files below this number are durable."""
        passed = 0
        while self._next <= min(number, self._files - 1):
            self._context.barrier()
            passed, self._next = self._next, self._next + self._stride
        if passed and time.monotonic() > self._saved_at + _MANIFEST_SECONDS:
            self.save(passed)

    def save(self, files_done: int) -> None:
        if self._context.group.rank == 0 and files_done != self._manifest.files_done:
            self._manifest = self._manifest.model_copy(update={"files_done": files_done})
            self._manifest.write(self._context.stores[0], self._prefix)
            self._saved_at = time.monotonic()


def write_files(
    shape: Shape,
    prefix: str,
    payload: Payload,
    numbers: Numbers,
    context: RankContext,
    progress: _Progress | None = None,
) -> None:
    """Write this rank's files, in ascending order, as one timed step."""
    maker, sides = formats.FileMaker(shape, payload), shape.sides(numbers).data
    key_of, chunk_bytes = shape.keys_under(prefix), context.engines[0].setup.chunk_bytes
    ended: set[int] = set()
    first_open = 0

    def write(at: int, number: int) -> Op:
        rows, columns = sides[at, 0], sides[at, 1]
        size_bytes = formats.file_bytes(shape, rows * columns)
        key, content = key_of(number), maker.to_write(number, rows, columns)
        return Op("write", key, size_bytes, content, at, shared=size_bytes > chunk_bytes)

    def note(batch: list[Completion]) -> None:
        nonlocal first_open
        ended.update(done.op.tag for done in batch)
        while first_open in ended:
            ended.remove(first_open)
            first_open += 1
        context.meters.set_gauge("progress", first_open / len(numbers) / context.group.size)
        if progress and first_open < len(numbers):
            progress.reach(int(numbers[first_open]))

    ops = map(write, range(len(numbers)), numbers.data)
    # Making the first operation builds the tables that all files share, so do it untimed.
    first = [next(ops)] if len(numbers) else []
    lookahead = min(LOOKAHEAD_OPS, _LOOKAHEAD_BYTES // first[0].size_bytes) if first else 0
    with context.step(PHASE):
        context.run_all(chain(first, ops), note, lookahead)
        if progress:
            progress.reach(shape.num_files_train)
