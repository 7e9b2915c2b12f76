"""Finding kept checkpoints by their manifest, which the run that keeps them writes last."""

import re
from functools import partial
from typing import Literal, Self

from pydantic import AwareDatetime, Field, model_validator

from storagebench.bounded import Progress
from storagebench.cluster.host_list import MAX_RANKS
from storagebench.errors import NothingToRead, StorageBenchError
from storagebench.harness.kept_data import BadManifest, Manifest, inspect_store
from storagebench.harness.plan import DATA_FOLDER_START, data_prefix
from storagebench.mlperf.checkpoint_models import CheckpointModel
from storagebench.storage.location import Location
from storagebench.storage.store import Store
from storagebench.units import count_of, format_bytes
from storagebench.workloads.checkpoint.formats import FILE_PATTERN, FilesByRank, checkpoint_folder
from storagebench.workloads.checkpoint.own_model import OwnModel
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import LayoutText
from storagebench.workloads.checkpoint.spec import (
    LARGEST_CHECKPOINT_BYTES,
    MAX_CHECKPOINTS,
    CheckpointSpec,
)


class CheckpointManifest(Manifest, frozen=True):
    file_name = "manifest.json"
    repair = "Write those checkpoints again, or remove their folder."

    written_at: AwareDatetime
    model: OwnModel | CheckpointModel
    checkpoints: int = Field(ge=1, le=MAX_CHECKPOINTS)
    # None at the model's own size.
    scaled_bytes: int | None = Field(ge=1, le=LARGEST_CHECKPOINT_BYTES)
    # MLPerf's files, or else the layout of named tensors, which each checkpoint's index lists.
    files: FilesByRank = Field(max_length=MAX_RANKS)
    save_layout: LayoutText | None = None
    framework: Literal["native", "pytorch"] = "native"

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if bool(self.files) == bool(self.save_layout):
            raise ValueError("it needs either files or a layout")
        files = [file for own in self.files for file in own]
        if (
            not all(self.files)
            or len({file.name for file in files}) < len(files)
            or not all(re.fullmatch(FILE_PATTERN, file.name) for file in files)
            or not all(0 <= file.size_bytes < 1 << 63 for file in files)
        ):
            raise ValueError("its files are not a checkpoint's")
        return self

    def fits(self, spec: CheckpointSpec) -> bool:
        """Whether it agrees with each setting that the reading run gives."""
        if self.save_layout:
            ranks_fit = spec.save_layout in (None, self.save_layout)
        else:
            ranks_fit = not spec.sharded and spec.num_processes in (None, len(self.files))
        return ranks_fit and self._is_of(spec) and spec.checkpoint_size in (None, self.scaled_bytes)

    def _is_of(self, spec: CheckpointSpec) -> bool:
        """Whether it is of the spec's model. What the flags leave open is as it was written."""
        kept = {field: getattr(self.model, field) for field in spec.model_changes}
        if any(value not in (None, kept[field]) for field, value in spec.model_changes.items()):
            return False
        if isinstance(spec.model, str):
            return spec.architecture.model_copy(update=kept) == self.model
        return spec.model is None or spec.architecture == self.model

    def describe(self) -> str:
        size = f", scaled to {format_bytes(self.scaled_bytes)}" if self.scaled_bytes else ""
        ranks = self.save_layout or count_of(len(self.files), "rank")
        return f"{self.run_id} ({self.model.name} on {ranks}{size})"

    def read_index(self, location: Location, spec: CheckpointSpec) -> ShardIndex:
        folder = data_prefix(self.run_id) + checkpoint_folder(1)
        model = spec.layouts[0].apply_to(self.model)
        return inspect_store(location, spec, lambda store, _: ShardIndex.read(store, folder, model))


def find_manifest(location: Location, spec: CheckpointSpec) -> tuple[CheckpointManifest, list[str]]:
    """The newest kept run that fits the spec, and why any other manifest was unreadable."""
    manifests, faults = inspect_store(location, spec, partial(_read_manifests, spec.from_run))
    manifests.sort(key=lambda manifest: manifest.written_at, reverse=True)
    fitting = [manifest for manifest in manifests if manifest.fits(spec)]
    # The framework is never taken from a manifest, since PyTorch unpickles what it finds.
    if readable := [manifest for manifest in fitting if manifest.framework == spec.framework]:
        return readable[0], faults
    if fitting:
        raise NothingToRead(
            f"Run {fitting[0].describe()} saved in another framework's format.",
            f"Read it with --framework {fitting[0].framework}.",
        )
    if manifests and spec.sharded and not any(manifest.save_layout for manifest in manifests):
        raise NothingToRead(
            f"Run {manifests[0].describe()} kept MLPerf's files, which have no index of tensors "
            "to restore on a layout from.",
            "Write checkpoints with --save-layout and --num-checkpoints-read 0 first.",
        )
    if manifests:
        raise NothingToRead(
            f"No kept run in {location} has the model, ranks and size asked for; "
            f"the newest is {manifests[0].describe()}.",
            "Leave out --model, --num-processes, --checkpoint-size, --save-layout, --zero-stage "
            "and --optimizer-bytes to read it as it is.",
        )
    whose = f" of run {spec.from_run}" if spec.from_run else ""
    raise NothingToRead(
        " ".join([f"{location} holds no complete checkpoints{whose}.", *faults]),
        f"Write some first, with {'--save-layout and ' * spec.sharded}--num-checkpoints-read 0.",
    )


def _read_manifests(
    from_run: str | None, store: Store, progress: Progress
) -> tuple[list[CheckpointManifest], list[str]]:
    """The usable manifests, and what is wrong with the others. A bad one hides no good one."""
    # The run's id, or the folder of its data or its result.
    named = (from_run or "").rstrip("/").rpartition("/")[2].removeprefix(DATA_FOLDER_START)
    manifests, faults = [], []
    for prefix in sorted(f"{name}/" for name in store.list_folders()):
        if not prefix.startswith(DATA_FOLDER_START) or (from_run and prefix != data_prefix(named)):
            continue
        progress()
        try:
            manifest = CheckpointManifest.read(store, prefix)
        except StorageBenchError as error:
            if not (isinstance(error, BadManifest) or store.location.kind.is_local_path):
                # A server's fault says nothing of this manifest, which may be the newest.
                raise
            faults.append(error.message)
            continue
        if manifest and prefix != data_prefix(manifest.run_id):
            path = store.location.describe(prefix + manifest.file_name)
            faults.append(f"{path} belongs in a folder named {data_prefix(manifest.run_id)}.")
        elif manifest:
            manifests.append(manifest)
    return manifests, faults
