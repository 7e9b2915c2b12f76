"""What a training run will read, and how."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from storagebench.checks import Finding
from storagebench.cluster.inventory import allowed_cpus
from storagebench.cluster.placement import default_ranks, place_ranks
from storagebench.errors import BadSetting
from storagebench.harness.base import Environment
from storagebench.harness.kept_data import inspect_store
from storagebench.harness.plan import PhasePlan, Plan
from storagebench.mlperf.training import MEMORY_MULTIPLE, TrainingModel
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.storage.store import IoConfig
from storagebench.units import GIB, KIB, MIB, count_of, format_bytes, format_rate, format_seconds
from storagebench.user_folders import user_path
from storagebench.workloads.training import checks, datagen
from storagebench.workloads.training.dataset import Dataset, OurDataset
from storagebench.workloads.training.discovery import choose_model, find_dataset, list_own_data
from storagebench.workloads.training.loader import Loading, Pattern
from storagebench.workloads.training.parquet import ParquetLayout
from storagebench.workloads.training.shape import Shape
from storagebench.workloads.training.spec import TrainingSpec

PHASE = "train"
_OWN_DATA_FLOOR_PERCENT = 90
_OWN_DATA_READERS = 4
_TFRECORD_READ_BYTES = 256 * KIB
# A streaming reader's buffers, and a store library's, stay within this.
_STREAM_MEMORY_BYTES = 160 * MIB
_FILE_MEMORY_BYTES = 16
# Unless told, a search tries so many accelerators for each core, and at most the second number.
_SEARCH_PER_CORE, _SEARCH_MOST = 8, 128
_SEARCH_RANK_BYTES = 256 * MIB
# A trial lasts at least this many read-ahead windows, since its first step fills one untimed.
_TRIAL_WINDOWS = 25
_HOW: dict[Pattern, str] = {
    "whole files": "each reading one batch's files in turn",
    "interleaved": "each going through one file in order",
    "streamed": "streaming",
}


@dataclass(frozen=True, kw_only=True)
class TrainingPlan(Plan[TrainingSpec]):
    dataset: Dataset
    loading: Loading

    def steps(self, accelerators: int) -> int:
        return _steps(self.spec, self.dataset, accelerators)

    def trial_steps(self, accelerators: int) -> int:
        return _trial_steps(self.spec, self.dataset, self.loading, accelerators)


def _steps(spec: TrainingSpec, dataset: Dataset, accelerators: int) -> int:
    """Steps in an epoch. Files and samples that are left over are not read."""
    steps = dataset.files // accelerators * dataset.samples_per_file // (spec.batch_size or 1)
    return min(steps, spec.max_steps or steps)


def _trial_steps(spec: TrainingSpec, dataset: Dataset, loading: Loading, accelerators: int) -> int:
    by_time = math.ceil(spec.trial_time / (spec.computation_time or math.inf))
    wanted = max(by_time, _TRIAL_WINDOWS * loading.batches_ahead)
    return min(wanted, _steps(spec, dataset, accelerators))


def plan_training(spec: TrainingSpec, environment: Environment) -> TrainingPlan:
    location = Location.parse(spec.data_dir) if spec.data_dir else environment.default_location()
    model = choose_model(spec, location) if spec.model or not spec.own_data else None
    spec = _with_defaults(spec, model)
    dataset = _dataset(spec, model, location)
    loading = _loading(spec, dataset, location)
    ranks = _ranks(spec, dataset, loading, environment)
    steps = _steps(spec, dataset, ranks)
    _refuse_too_small(spec, dataset, ranks)
    hosts = len(place_ranks(spec, ranks).ranks_by_host)
    if spec.num_client_hosts not in (None, hosts):
        message = f"The accelerators are on {count_of(hosts, 'host')}, not {spec.num_client_hosts}."
        raise BadSetting("num-client-hosts", message, "Name each host in --hosts.")
    shape = dataset.shape if isinstance(dataset, OurDataset) and spec.generate else None
    written_bytes = datagen.measure(shape)[0] if shape else 0
    space_bytes = datagen.space_needed(location, dataset.files, written_bytes)
    io = _io_config(spec, dataset, loading, location)
    chosen = {"data_dir": str(location), "num_files_train": dataset.files}
    who = f"{'up to ' * spec.find_max_accelerators}{ranks:,} x {spec.accelerator_type}"
    return TrainingPlan(
        spec=spec.model_copy(update=chosen | {"num_accelerators": ranks}),
        title=f"{'Your data' if spec.own_data else spec.model} on "
        + (who if model else count_of(ranks, "accelerator")),
        summary=tuple(_summary(spec, dataset, loading, io, steps)),
        ranks=ranks,
        locations=(location,),
        io=io,
        phases=(
            *([PhasePlan(name=datagen.PHASE, planned_bytes=written_bytes)] if shape else []),
            PhasePlan(name=PHASE, steps=spec.epochs or 1),
        ),
        latency_of="object" if dataset.samples_per_file == 1 else "request",
        key_pattern=shape.key_pattern if shape else None,
        needs_shared_target=bool(shape),
        space_needed_bytes=space_bytes if shape else 0,
        rank_memory_bytes=dataset.memory_bytes
        + _FILE_MEMORY_BYTES * dataset.files // (1 if spec.find_max_accelerators else ranks),
        memory_remedy="Lower --num-accelerators, or spread them over more --hosts.",
        figures={
            "files": dataset.files,
            "file_format": dataset.file_format,
            "samples_per_file": dataset.samples_per_file,
            "sample_bytes": dataset.sample_bytes,
            "steps_per_epoch": steps,
            "read_pattern": loading.pattern,
            "batches_ahead": loading.batches_ahead,
            "reads_run": dataset.run_id if isinstance(dataset, OurDataset) else None,
        },
        findings=(*_check_dataset_size(spec, dataset, hosts), *_check_model(spec, dataset, model)),
        dataset=dataset,
        loading=loading,
    )


def _with_defaults(spec: TrainingSpec, model: TrainingModel | None) -> TrainingSpec:
    if model:
        accelerator = spec.accelerator_type or model.default_accelerator
        step = model.step_on(accelerator)
        defaults = {"model": model.name, "accelerator_type": accelerator, "epochs": model.epochs}
        defaults |= {"batch_size": step.batch_size, "computation_time": step.seconds}
        defaults |= {"read_threads": step.read_threads, "au_floor": float(model.au_floor_percent)}
        defaults |= {"file_shuffle": "seed" if model.shuffles_files else "off"}
    elif spec.batch_size is None or spec.computation_time is None:
        message = "--own-data needs your batch size and the time of one step."
        remedy = "Give --batch-size and --computation-time, or a --model to take them from."
        raise BadSetting("computation-time" if spec.batch_size else "batch-size", message, remedy)
    else:
        spec.refuse_changed("accelerator_type", reason="without --model")
        defaults = {"epochs": 1, "read_threads": _OWN_DATA_READERS, "file_shuffle": "seed"}
        defaults |= {"au_floor": float(_OWN_DATA_FLOOR_PERCENT)}
    if spec.find_max_accelerators and spec.computation_time == 0:
        message = "Without compute time no storage keeps an accelerator busy."
        raise BadSetting("computation-time", message, "Give the time of one step.")
    return spec.model_copy(update={k: v for k, v in defaults.items() if getattr(spec, k) is None})


def _dataset(spec: TrainingSpec, model: TrainingModel | None, location: Location) -> Dataset:
    if spec.own_data or model is None:
        results = Path(spec.results_dir or user_path("data")).resolve()
        if location.kind.is_local_path and results.is_relative_to(Path(location.path).resolve()):
            message = f"The results would be saved in {results}, which is part of your data."
            raise BadSetting("results-dir", message, "Give a --results-dir outside --data-dir.")
        return inspect_store(location, spec, partial(list_own_data, spec))
    if spec.generate or not location.kind.keeps_data:
        files = model.steps[spec.accelerator_type or ""].default_files or model.default_files
        origin = "written for this run" if location.kind.keeps_data else "which null:// makes up"
        dataset: Dataset = OurDataset.of(Shape.of(spec, model, files), origin)
    else:
        dataset = inspect_store(location, spec, partial(find_dataset, spec, model))
    if dataset.file_format != "parquet":
        spec.refuse_changed("read_columns", reason=f"on {dataset.file_format} files")
    elif isinstance(dataset, OurDataset) and spec.read_columns:
        ParquetLayout.of(dataset.shape).read_plan(spec.read_columns)
    if spec.verify == "full" and not isinstance(dataset, OurDataset):
        spec.refuse_changed("verify", reason="on a dataset that DLIO made")
    return dataset


def _loading(spec: TrainingSpec, dataset: Dataset, location: Location) -> Loading:
    readers, batch_size = spec.read_threads or 1, spec.batch_size or 1
    pattern: Pattern
    if location.kind.is_remote or dataset.file_format == "parquet":
        in_flight = readers * spec.prefetch_window * dataset.samples_per_read
        pattern, ahead = "streamed", spec.prefetch_size + math.ceil(in_flight / batch_size)
    elif dataset.file_format == "tfrecord" or dataset.samples_per_file > 1:
        # Each reader has one record on its way besides.
        pattern, ahead = "interleaved", spec.prefetch_size + math.ceil(readers / batch_size)
    else:
        pattern, ahead = "whole files", readers * (math.ceil(spec.prefetch_size / readers) or 2)
    if pattern != "streamed":
        spec.refuse_changed("prefetch_window", reason="except on object stores and Parquet")
        reason = "here, where --read-threads sets the reads in flight"
        spec.refuse_changed("io_threads", "num_buffers", reason=reason)
    return Loading(pattern, batch_size, readers, dataset.samples_per_file, ahead)


def _io_config(
    spec: TrainingSpec, dataset: Dataset, loading: Loading, location: Location
) -> IoConfig:
    # Room for the format's framing, and for files above the mean.
    largest_bytes = math.ceil(dataset.sample_bytes * dataset.samples_per_file * 1.25) + KIB
    if dataset.file_format is None or dataset.file_format == "npz":
        largest_bytes *= 4
    if loading.pattern != "streamed":
        if dataset.file_format == "tfrecord" and not spec.chunk_size:
            spec = spec.model_copy(update={"chunk_size": _TFRECORD_READ_BYTES})
        return plan_io(spec, location, largest_bytes, default_threads=loading.readers)
    threads = min(loading.readers * spec.prefetch_window, 1024)
    while True:
        io = plan_io(spec, location, largest_bytes, default_threads=threads)
        if io.memory_bytes <= _STREAM_MEMORY_BYTES or threads <= loading.readers:
            return io
        threads = max(min(threads - 1, _STREAM_MEMORY_BYTES // io.chunk_bytes), loading.readers)


def _ranks(spec: TrainingSpec, dataset: Dataset, loading: Loading, environment: Environment) -> int:
    if spec.num_accelerators or not spec.find_max_accelerators:
        return spec.num_accelerators or default_ranks(spec, 1)
    # With fewer steps than this, reading ahead would decide a trial.
    samples_each = 4 * loading.batches_ahead * loading.batch_size
    most = min(
        _SEARCH_PER_CORE * allowed_cpus(),
        _SEARCH_MOST,
        (environment.available_memory_bytes() or 1 << 60) // _SEARCH_RANK_BYTES,
        dataset.files // math.ceil(samples_each / dataset.samples_per_file),
    )
    return default_ranks(spec, max(most, 1))


def _refuse_too_small(spec: TrainingSpec, dataset: Dataset, ranks: int) -> None:
    least_steps, batch_size = 3 if spec.edition == "v2.0" else 2, spec.batch_size or 1
    if (spec.max_steps or least_steps) < least_steps:
        raise BadSetting("max-steps", f"v2.0 counts from step {least_steps}.", "Raise it.")
    if _steps(spec, dataset, ranks) < least_steps:
        least_files = ranks * math.ceil(least_steps * batch_size / dataset.samples_per_file)
        raise BadSetting(
            "num-files-train",
            f"The dataset is too small: it has {count_of(dataset.files, 'file')}, and "
            f"{least_steps} steps of {batch_size:,} samples on {count_of(ranks, 'accelerator')} "
            f"take {least_files:,}.",
            "Use more files, fewer accelerators or a smaller --batch-size.",
        )


def _summary(
    spec: TrainingSpec, dataset: Dataset, loading: Loading, io: IoConfig, steps: int
) -> Iterator[str]:
    files = count_of(dataset.files, f"{dataset.file_format or ''} file".strip())
    yield f"Read {files} (about {format_bytes(dataset.total_bytes)}), {dataset.origin}."
    if spec.find_max_accelerators:
        trial_seconds = _trial_steps(spec, dataset, loading, 1) * (spec.computation_time or 0)
        yield (
            f"Trials of up to {format_seconds(trial_seconds)} of compute find the most "
            "accelerators that hold the floor; those then run in full."
        )
    yield (
        f"{count_of(spec.epochs or 1, 'epoch')} of {'at least ' * spec.find_max_accelerators}"
        f"{count_of(steps, 'step')}, each of {count_of(loading.batch_size, 'sample')} "
        f"and {format_seconds(spec.computation_time)} of compute."
    )
    yield (
        f"Each accelerator has {count_of(loading.readers, 'reader')}, {_HOW[loading.pattern]}, "
        f"with up to {count_of(io.threads, 'read')} in flight."
    )
    if spec.computation_time and not spec.read_columns:
        demand = format_rate(loading.batch_size * dataset.sample_bytes / spec.computation_time)
        yield f"Fully busy, each reads {demand}. It must be busy {spec.au_floor:g}% of the time."


def _check_model(
    spec: TrainingSpec, dataset: Dataset, model: TrainingModel | None
) -> Iterator[Finding]:
    """Check that a dataset is the model's, apart from what this run's own settings change."""
    if model is None or spec.own_data:
        return
    is_alike = (
        dataset.file_format == (spec.file_format or model.file_format)
        and dataset.samples_per_file == (spec.num_samples_per_file or model.samples_per_file)
        and (
            dataset.sample_bytes == (spec.record_length_bytes or model.sample_bytes)
            or spec.parquet_columns
        )
    )
    found = _contents(dataset.file_format, dataset.samples_per_file, dataset.sample_bytes)
    expected = _contents(model.file_format, model.samples_per_file, model.sample_bytes)
    message = f"The dataset has {found}; {model.name} has {expected}."
    yield checks.OTHER_DATASET.require(bool(is_alike), message, expected=expected, found=found)


def _contents(file_format: str | None, samples: int, sample_bytes: float) -> str:
    return f"{file_format} files with {count_of(samples, 'sample')} of {format_bytes(sample_bytes)}"


def _check_dataset_size(spec: TrainingSpec, dataset: Dataset, hosts: int) -> Iterator[Finding]:
    """Check the dataset against the hosts' memory, unless a division's rule does so."""
    if spec.client_host_memory_in_gb and not (spec.closed or spec.open):
        memory_bytes = spec.client_host_memory_in_gb * hosts * GIB
        times = dataset.total_bytes / memory_bytes
        message = f"The dataset is {times:.2f} times the hosts' memory."
        yield checks.SMALL_DATASET.require(
            times >= MEMORY_MULTIPLE, message, expected=MEMORY_MULTIPLE, found=times
        )
