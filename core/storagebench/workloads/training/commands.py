"""The command `training datasize`: the smallest dataset that rule 3.1.2 allows."""

import math
import shutil
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from storagebench.checks import Finding, Outcome
from storagebench.errors import BadSetting
from storagebench.harness.command import Answer, Command, Question
from storagebench.mlperf.editions import TRAINING_MODELS_IN_ROUND, Edition
from storagebench.mlperf.training import (
    MEMORY_MULTIPLE,
    MINIMUM_STEPS,
    TRAINING_MODELS,
    DatasetMinimum,
    edition_of,
    find_training_model,
)
from storagebench.settings import FilePath, Gibibytes, Repeated, Settings, SpaceSeparated
from storagebench.units import count_of, format_bytes
from storagebench.view import Block, Findings, Note, Pairs, Section

Count = Annotated[int, Field(ge=1, le=1 << 24)]


class DatasizeSettings(Settings):
    model: str = Field(description=f"{', '.join(TRAINING_MODELS)}.")
    accelerator_type: str = Field(description="a100 or h100 in v2.0; b200 or mi355 in v3.0.")
    max_accelerators: Count = Field(description="The most accelerators that will run, in all.")
    client_host_memory_in_gb: Gibibytes = Field(
        gt=0, le=1 << 24, description="Memory of each client host: MemTotal, in GiB."
    )
    num_client_hosts: Count | None = Field(
        default=None, description="Client hosts; those in --hosts, or else 1, unless given."
    )
    hosts: Annotated[Repeated, SpaceSeparated()] = Field(
        default=(), description="The client hosts' names. They are counted, not contacted."
    )
    data_dir: FilePath | None = Field(
        default=None, description="Where the dataset would go, to see whether it fits."
    )
    results_dir: FilePath | None = Field(
        default=None, description="Refused: unlike mlpstorage's, this command records nothing."
    )
    edition: Literal["v2.0", "v3.0"] | None = Field(
        default=None, description="The rules; those of the accelerator's round unless given."
    )

    @field_validator("model", "accelerator_type")
    @classmethod
    def _in_lower_case(cls, name: str) -> str:
        return name.strip().lower()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        self.refuse_changed("results_dir", reason="here: only mlpstorage records a datasize run")
        find_training_model(self.model).step_on(self.accelerator_type)
        if self.hosts and self.num_client_hosts not in (None, self.named_hosts):
            message = f"--hosts names {self.named_hosts}, but --num-client-hosts is another number."
            raise BadSetting("num-client-hosts", message, "Give only one of them.")
        return self

    @property
    def named_hosts(self) -> int:
        entries = " ".join(self.hosts).replace(",", " ").split()
        return len({entry.partition(":")[0] for entry in entries})


class Datasize(BaseModel, frozen=True):
    edition: Edition
    model: str
    accelerator: str
    accelerators: int
    hosts: int
    total_memory_gib: float
    num_files_train: int
    dataset_bytes: int
    bound: Literal["steps", "memory"]
    files_by_steps: float
    files_by_memory: float
    findings: list[Finding]


def _check_space(folder: str, needed_bytes: int) -> Finding:
    try:
        free_bytes = shutil.disk_usage(folder).free
    except OSError as error:
        message = f"The free space of {folder} is unknown: {error.strerror}."
        return Finding(rule="space", outcome=Outcome.UNCHECKED, path=folder, message=message)
    return Finding(
        rule="space",
        outcome=Outcome.PASS if needed_bytes <= free_bytes else Outcome.WARNING,
        path=folder,
        message=f"It needs {format_bytes(needed_bytes)}; {format_bytes(free_bytes)} is free there.",
        expected=needed_bytes,
        found=free_bytes,
    )


def _size_dataset(settings: DatasizeSettings) -> Datasize:
    model, accelerator = TRAINING_MODELS[settings.model], settings.accelerator_type
    own_round = edition_of(accelerator)
    edition = Edition(settings.edition or own_round)
    hosts = settings.num_client_hosts or settings.named_hosts or 1
    total_memory_gib = hosts * settings.client_host_memory_in_gb
    minimum = DatasetMinimum.of(
        batch_size=model.steps[accelerator].batch_size,
        accelerators=settings.max_accelerators,
        samples_per_file=model.samples_per_file,
        sample_bytes=model.sample_bytes,
        total_memory_gib=total_memory_gib,
    )
    warnings = (
        (
            "2.1.11",
            model.name not in TRAINING_MODELS_IN_ROUND[edition],
            f"{model.name} is not in the {edition} round.",
        ),
        ("3.6.2", edition is not own_round, f"{accelerator} is not in the {edition} round."),
        (
            "3.1.2",
            not model.steps[accelerator].confirmed,
            "This batch size is from a draft of the rules.",
        ),
        (
            "3.3.6",
            settings.max_accelerators % hosts,
            "The hosts cannot run equal shares of that many accelerators.",
        ),
    )
    files = minimum.files(edition)
    dataset_bytes = math.ceil(files * model.samples_per_file * model.sample_bytes)
    return Datasize(
        edition=edition,
        model=model.name,
        accelerator=accelerator,
        accelerators=settings.max_accelerators,
        hosts=hosts,
        total_memory_gib=total_memory_gib,
        num_files_train=files,
        dataset_bytes=dataset_bytes,
        bound="memory" if minimum.by_memory > minimum.by_steps else "steps",
        files_by_steps=float(minimum.by_steps),
        files_by_memory=float(minimum.by_memory),
        findings=[
            Finding(rule=rule, outcome=Outcome.WARNING, message=message)
            for rule, applies, message in warnings
            if applies
        ]
        + ([_check_space(settings.data_dir, dataset_bytes)] if settings.data_dir else []),
    )


def _report(size: Datasize) -> Section:
    memory = f"{MEMORY_MULTIPLE} x {size.total_memory_gib:,.1f} GiB of host memory"
    files = count_of(size.num_files_train, "file")
    figures = (
        ("Minimum", f"{files}, {format_bytes(size.dataset_bytes)}"),
        ("By steps", f"{size.files_by_steps:,.2f} files, for {MINIMUM_STEPS} steps an epoch"),
        ("By memory", f"{size.files_by_memory:,.2f} files, for {memory}"),
        ("mlpstorage", f"--params dataset.num_files_train={size.num_files_train}"),
    )
    hardware = f"{size.accelerators:,} x {size.accelerator}, {count_of(size.hosts, 'host')}"
    title = Note(f"{size.model} on {hardware} (MLPerf Storage {size.edition})", "heading")
    findings: list[Block] = [Findings(size.findings)] if size.findings else []
    return Section([title, Pairs(figures), *findings])


def _datasize(question: Question) -> Answer:
    size = _size_dataset(DatasizeSettings.parse(question.values))
    return Answer(size, [_report(size)])


COMMANDS = (
    Command(
        ("training", "datasize"),
        "Show the smallest dataset that the rules allow.",
        DatasizeSettings,
        _datasize,
    ),
)
