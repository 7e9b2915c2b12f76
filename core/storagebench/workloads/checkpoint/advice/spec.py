"""The settings of `checkpointing advise`."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from storagebench.harness.advice import AdviceSettings, StatedSpeed
from storagebench.settings import Primary, Seconds
from storagebench.workloads.checkpoint.spec import ModelSettings

_MAX_SECONDS = 1e10


def _share_from_percent(value: object) -> object:
    percent = re.fullmatch(r"\s*([0-9]*\.?[0-9]+)\s*%\s*", str(value)[:80])
    return float(f"{percent[1]}e-2") if percent else value


class CheckpointAdviceSpec(ModelSettings, AdviceSettings):
    section = "Training job"

    num_gpus: Annotated[int, Primary()] = Field(
        default=1024, ge=1, le=10_000_000, description="The job's GPUs, 8 to a node."
    )
    write_speed: Annotated[StatedSpeed | None, Primary()] = Field(
        default=None,
        description="What the storage writes for the whole job, such as 40GB/s; "
        "10GiB/s unless given or measured.",
    )
    read_speed: Annotated[StatedSpeed | None, Primary()] = Field(
        default=None,
        description="What it reads for the whole job; the write speed unless given or measured.",
    )
    mtbf: Annotated[Seconds | None, Primary()] = Field(
        default=None,
        ge=1,
        le=_MAX_SECONDS,
        description="The job's mean time between failures, such as 8h; "
        "derived from its nodes unless given.",
    )
    restart_time: Seconds = Field(
        default=600,
        ge=0,
        le=_MAX_SECONDS,
        description="From a failure until the job can begin to restore.",
    )
    async_stall: Seconds | None = Field(
        default=None,
        ge=0.001,
        le=_MAX_SECONDS,
        description="How long an asynchronous save stops training to copy the state to host "
        "memory; derived from each GPU's share unless given.",
    )
    keep: int = Field(
        default=3,
        ge=1,
        le=1_000_000,
        description="Checkpoints on the storage at once, including the one being written.",
    )
    target_goodput: Annotated[float, BeforeValidator(_share_from_percent), Primary()] = Field(
        default=0.95,
        gt=0,
        lt=1,
        description="Find the write speed at which this share of the time is useful training: "
        "0.95 or 95%.",
    )

    @model_validator(mode="after")
    def _refuse_idle_settings(self) -> Self:
        if self.write_speed and self.read_speed:
            self.refuse_changed("measured", reason="when both speeds are given")
        return self
