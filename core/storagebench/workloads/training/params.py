"""DLIO's settings, as mlpstorage's `--params` gives them: each becomes a flag or is refused."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from storagebench.errors import BadSetting, suggest

FLAG_OF_KEY = {
    "dataset.data_folder": "data-dir",
    "dataset.file_prefix": "file-prefix",
    "dataset.format": "file-format",
    "dataset.num_files_train": "num-files-train",
    "dataset.num_samples_per_file": "num-samples-per-file",
    "dataset.num_subfolders_train": "num-subfolders-train",
    "dataset.parquet.row_group_size": "row-group-size",
    "dataset.record_length_bytes": "record-length-bytes",
    "dataset.record_length_bytes_stdev": "record-length-bytes-stdev",
    "metric.au": "au-floor",
    "reader.batch_size": "batch-size",
    "reader.file_shuffle": "file-shuffle",
    "reader.odirect": "io-mode",
    "reader.prefetch_size": "prefetch-size",
    "reader.read_threads": "read-threads",
    "reader.transfer_size": "chunk-size",
    "storage.storage_options.columns": "read-columns",
    "storage.storage_options.prefetch_window": "prefetch-window",
    "storage.storage_options.storage_library": "storage-library",
    "train.computation_time": "computation-time",
    "train.epochs": "epochs",
    "train.seed": "seed",
    "train.total_training_steps": "max-steps",
}
_IO_MODES = {"true": "direct", "false": "buffered"}
_LEAVE_OUT = "Leave it out."
# The reason and the remedy.
_REFUSED = {
    (
        *("reader.computation_threads", "reader.preprocess_time"),
        "dataset.record_length_bytes_resize",
    ): ("samples are read, but not decoded or resized", _LEAVE_OUT),
    ("reader.sample_shuffle", "reader.shuffle_size"): (
        "it mixes samples that are already in memory, and changes no read",
        "Use reader.file_shuffle.",
    ),
    (
        *("framework", "reader.data_loader", "reader.multiprocessing_context"),
        *("storage.storage_options.prefetch_workers", "storage.storage_options.stagger_workers"),
    ): ("no ML framework or worker process is used", "Set reader.read_threads."),
    (
        *("dataset.skip_listing", "dataset.listing_validation_interval"),
        *("dataset.num_files_generated", "dataset.total_disk_bytes"),
    ): ("a dataset is never listed, and its size is read from it", _LEAVE_OUT),
    ("storage.storage_root", "storage.storage_type", "storage.storage_options.uri_scheme"): (
        "--data-dir alone says where the dataset is",
        "Give it a folder, or s3://bucket/prefix.",
    ),
    ("storage.s3_force_path_style",): ("it is a flag here", "Use --addressing-style."),
    ("dataset.parquet.columns",): ("Hydra's lists are not read", "Use --parquet-columns."),
    ("dataset.compression",): ("the payload is incompressible", _LEAVE_OUT),
    ("train.seed_change_epoch",): ("each epoch has its own order", "Use reader.file_shuffle=off."),
    (
        *("checkpoint.checkpoint_folder", "workflow.checkpoint", "workflow.evaluation"),
        *("workflow.generate_data", "workflow.train"),
    ): ("the command says what is done", "For checkpoints, use checkpointing run."),
}
_REASONS = {key: why for keys, why in _REFUSED.items() for key in keys}


def with_params_as_flags(values: Mapping[str, object], flags: Collection[str]) -> dict[str, object]:
    """The settings with each of their `params` under its flag. `flags` are the command's."""
    settings = dict(values)
    given = settings.pop("params", None) or ()
    for text in given if isinstance(given, list | tuple) else [given]:
        key, _, value = map(str.strip, str(text).partition("="))
        key = key.lower().lstrip("+").removeprefix("workload.")
        if not (key and value):
            remedy = "Write it like --params dataset.num_files_train=1000."
            raise BadSetting("params", f"--params {text} is not KEY=VALUE.", remedy)
        flag, value = _flag_of(key, flags), _translated(key, value)
        if str(settings.setdefault(flag, value)) != value:
            message = f"--params {key} and an earlier value of --{flag} differ."
            raise BadSetting("params", message, "Give only one of them.")
    return settings


def _flag_of(key: str, flags: Collection[str]) -> str:
    if key in _REASONS:
        reason, remedy = _REASONS[key]
        raise BadSetting("params", f"--params {key} has no effect: {reason}.", remedy)
    if key not in FLAG_OF_KEY:
        raise BadSetting("params", f"--params has no key {key}.", suggest(key, FLAG_OF_KEY))
    if FLAG_OF_KEY[key] not in flags:
        remedy = f"Leave it out; for a preset that also trains, give --{FLAG_OF_KEY[key]}."
        raise BadSetting("params", f"--params {key} has no effect on datagen.", remedy)
    return FLAG_OF_KEY[key]


def _translated(key: str, value: str) -> str:
    """A value as its flag takes it."""
    if key == "reader.odirect":
        if value.lower() not in _IO_MODES:
            raise BadSetting(
                "params", f"--params {key} cannot be {value!r}.", "Give true or false."
            )
        return _IO_MODES[value.lower()]
    if key == "metric.au":
        with suppress(ValueError):
            if 0 < float(value) <= 1:
                return f"{100 * float(value):.10g}"
        remedy = "Give a fraction, such as 0.9."
        raise BadSetting("params", f"--params {key} cannot be {value!r}.", remedy)
    return value.strip("[]") if key == "storage.storage_options.columns" else value
