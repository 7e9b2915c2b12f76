"""The settings of a checkpointing run."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from storagebench.errors import BadSetting, suggest
from storagebench.harness.spec import RunSpec
from storagebench.mlperf.checkpoint_models import (
    CHECKPOINT_MODELS,
    OPTIMIZER_BYTES,
    CheckpointModel,
    OptimizerBytes,
)
from storagebench.models.model import is_model_path
from storagebench.settings import (
    FromHardware,
    Gibibytes,
    InputFile,
    Primary,
    ReadsRun,
    Seconds,
    Settings,
    Size,
    Target,
    Tuning,
    absolute_path,
    flag_name,
)
from storagebench.storage.location import LocationText
from storagebench.units import GIB, KIB
from storagebench.workloads.checkpoint.own_model import OwnModel, read_own_model
from storagebench.workloads.checkpoint.reshard.layout import Layout, LayoutText

DEFAULT_MODEL = "llama3-8b"
DEFAULT_CHECKPOINTS = 10
MAX_CHECKPOINTS = 10_000
LARGEST_CHECKPOINT_BYTES = 1 << 60
_OF_READS = ("verify", "shift_restore", "merge_gap")


class ModelSettings(Settings):
    """The model whose checkpoints are run, sized or advised on."""

    model: Annotated[
        str | OwnModel | CheckpointModel | None,
        Primary(),
        InputFile(("config.json",)),
    ] = Field(
        default=None,
        description=f"{', '.join(CHECKPOINT_MODELS)}, or a Hugging Face config.json; "
        f"{DEFAULT_MODEL} unless given. A preset may define its own.",
    )
    optimizer_bytes: OptimizerBytes | None = Field(
        default=None,
        description=f"Optimizer state per parameter, beside 2 bytes of weights; {OPTIMIZER_BYTES} "
        "unless given, for Adam in fp32. 8 has 16-bit moments, and 0 saves only the weights.",
    )

    @field_validator("model", mode="before")
    @classmethod
    def _known_or_own_model(cls, value: object) -> object:
        if isinstance(value, dict):
            kind = OwnModel if "layer-kinds" in value else CheckpointModel
            try:
                return kind.parse({"name": "custom"} | value)
            except BadSetting as error:
                raise BadSetting("model", f"In the model: {error.message}", error.remedy) from None
        if value is None or isinstance(value, CheckpointModel):
            return value
        text = str(value)
        if (name := text.strip().lower()) in CHECKPOINT_MODELS:
            return name
        if is_model_path(text):
            return absolute_path(text)
        also = "A Hugging Face config.json, or its folder, works too."
        message = f"There is no checkpoint model {text[:80]!r}."
        raise BadSetting("model", message, f"{suggest(name, CHECKPOINT_MODELS)} {also}")

    @property
    def model_changes(self) -> dict[str, object]:
        """The fields of the model that other settings replace, with None where they do not."""
        return {"optimizer_bytes": self.optimizer_bytes}

    @property
    def architecture(self) -> CheckpointModel:
        """The model with its changes. This may read a config, so ranks use their plan's."""
        model = self.model or DEFAULT_MODEL
        if isinstance(model, str):
            model = CHECKPOINT_MODELS.get(model) or read_own_model(model)
        changes = {key: value for key, value in self.model_changes.items() if value is not None}
        return model.model_copy(update=changes)


class CheckpointSpec(ModelSettings, RunSpec):
    checkpoint_folder: Annotated[LocationText | None, Primary(), Tuning(), Target()] = Field(
        default=None,
        description="Where checkpoints go, in a new folder; your cache folder unless given.",
    )
    checkpoint_size: Annotated[Size | None, Primary()] = Field(
        default=None,
        ge=1,
        le=LARGEST_CHECKPOINT_BYTES,
        description="Scale the model's files so that one checkpoint has this size; "
        "with a layout, its tensors, to the nearest feasible size.",
    )
    num_checkpoints_write: Annotated[int | None, Primary()] = Field(
        default=None,
        ge=0,
        le=MAX_CHECKPOINTS,
        description=f"Checkpoints to write; {DEFAULT_CHECKPOINTS} unless given. "
        "0 reads those that an earlier run kept.",
    )
    num_checkpoints_read: Annotated[int | None, Primary()] = Field(
        default=None,
        ge=0,
        le=MAX_CHECKPOINTS,
        description="Checkpoints to read; each one once unless given. "
        "0 keeps them for a later run to read.",
    )
    time_between_checkpoints: Seconds = Field(
        default=5, ge=0, le=86_400, description="Untimed pause between one step and the next."
    )
    from_run: Annotated[str | None, Tuning(), ReadsRun()] = Field(
        default=None,
        description="Read the checkpoints that this run kept, rather than the newest.",
    )
    shift_restore: bool = Field(
        default=False, description="Each rank reads the files that another host wrote."
    )
    framework: Literal["native", "pytorch"] = Field(
        default="native",
        description="What saves and restores: our own I/O, which shows what the storage can do, "
        "or the real torch.distributed.checkpoint, on named tensors in memory.",
    )
    async_save: bool = Field(
        default=False,
        description="Save with PyTorch's async_save, and report how long training would stall.",
    )
    zero_stage: Annotated[Literal["1", "3"], BeforeValidator(str)] | None = Field(
        default=None,
        description="3 cuts the weights over the data-parallel ranks, and 1 only the optimizer's "
        "state; the model's own unless given, which is 3 for a config.json.",
    )
    save_layout: LayoutText | None = Field(
        default=None,
        description="Save named tensors and an index on this layout, such as tp=8,pp=1,dp=8, "
        "with ep= for experts; with --restore-layout, the model's own unless given.",
    )
    restore_layout: LayoutText | None = Field(
        default=None,
        description="Restore on this layout, such as tp=4,pp=1,dp=2, and compare that with a "
        "restore on the layout that saved.",
    )
    merge_gap: Annotated[Size, Tuning()] = Field(
        default=64 * KIB,
        ge=0,
        le=GIB,
        description="In a restore on a layout, fetch ranges this close together as one.",
    )
    client_host_memory_in_gb: Annotated[Gibibytes | None, Tuning(), FromHardware()] = Field(
        default=None,
        gt=0,
        description="Memory of each client host, to say whether a checkpoint fits in its cache.",
    )
    closed: Annotated[bool, Tuning()] = Field(
        default=False, description="Apply MLPerf's CLOSED rules to the plan."
    )
    open: Annotated[bool, Tuning()] = Field(
        default=False, description="Apply MLPerf's OPEN rules to the plan."
    )
    edition: Annotated[Literal["v2.0", "v3.0"] | None, Tuning()] = Field(
        default=None, description="The rules for --closed or --open; the newest unless given."
    )

    @classmethod
    def layered(cls, saved: Mapping[str, object], flags: Mapping[str, object]) -> Self:
        """Apply flags over a preset, which may serve both a write-only and a read-only run."""
        set_aside: list[str] = []
        if flags.get("from-run"):
            set_aside += ["num-checkpoints-write", "async-save"]
        if str({**saved, **flags}.get("num-checkpoints-read")).strip() == "0":
            set_aside += map(flag_name, _OF_READS)
        spec = cls.parse({**{key: saved[key] for key in saved if key not in set_aside}, **flags})
        if spec.num_checkpoints_read == 0:
            spec.refuse_changed(*_OF_READS, reason="without reads")
            # Given alone, it still chooses named tensors over MLPerf's files.
            if (spec.save_layout or spec.framework == "pytorch") and "restore-layout" in flags:
                spec.refuse_changed("restore_layout", reason="without reads")
        return spec

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        if self.writes == 0 and self.num_checkpoints_read == 0:
            message = "With no writes and no reads there is nothing to do."
            raise BadSetting("num-checkpoints-read", message, "Raise one of the two.")
        if self.writes:
            self.refuse_changed("from_run", reason="in a run that writes its own checkpoints")
        else:
            self.refuse_changed("async_save", reason="without writes")
        if self.framework == "pytorch":
            self.refuse_changed("merge_gap", reason="with PyTorch, which reads whole chunks")
            self.refuse_changed("closed", "open", reason="with --framework pytorch")
        else:
            self.refuse_changed("async_save", reason="without --framework pytorch")
        if self.sharded:
            self.refuse_changed("shift_restore", reason="where each rank reads many ranks' files")
            self.refuse_changed(
                "closed", "open", reason="with a layout, which MLPerf does not have"
            )
        elif self.writes:
            self.refuse_changed("merge_gap", reason="without --save-layout or --restore-layout")
        if self.closed and self.open:
            raise BadSetting("open", "A run is either --closed or --open.", "Give only one.")
        if not (self.closed or self.open):
            self.refuse_changed("edition", reason="without --closed or --open")
        return self

    @property
    def writes(self) -> int:
        if self.num_checkpoints_write is not None:
            return self.num_checkpoints_write
        return 0 if self.from_run else DEFAULT_CHECKPOINTS

    @property
    def sharded(self) -> bool:
        """Whether checkpoints are named tensors with an index, rather than MLPerf's files."""
        return bool(self.save_layout or self.restore_layout) or self.framework == "pytorch"

    @property
    def layouts(self) -> tuple[Layout, Layout]:
        """The layout that saves, and the one that restores."""
        saved = Layout.parse(self.save_layout) if self.save_layout else Layout.of(self.architecture)
        return saved, Layout.parse(self.restore_layout) if self.restore_layout else saved

    @property
    def model_changes(self) -> dict[str, object]:
        return super().model_changes | {"zero_stage": self.zero_stage and int(self.zero_stage)}
