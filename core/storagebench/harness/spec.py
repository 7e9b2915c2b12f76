"""The settings that every run has."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from storagebench.cluster.settings import RankSettings
from storagebench.harness.labels import Labels
from storagebench.settings import FilePath, Seconds, Tuning, Unit
from storagebench.storage.settings import StoreSettings

_ADDRESS = re.compile(r"(?:(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):)?([0-9]{1,5})")


def listen_address(text: str) -> tuple[str, int]:
    """The host and port of `[HOST:]PORT`. Only this machine can reach the default host."""
    if not (match := _ADDRESS.fullmatch(text.strip())) or not 0 < int(match[3]) < 65_536:
        raise ValueError(f"{text[:80]!r} is not [HOST:]PORT, such as 9464 or 0.0.0.0:9464")
    return match[1] or match[2] or "127.0.0.1", int(match[3])


class RunSpec(StoreSettings, RankSettings):
    section = "Run"

    results_dir: Annotated[FilePath | None, Tuning()] = Field(
        default=None, description="Where run folders go; your data folder unless given."
    )
    seed: int = Field(
        default=42,
        ge=0,
        lt=1 << 63,
        description="Fixes the workload, and the word of each block that sampled verification "
        "reads. The data itself is new in every run.",
    )
    keep_data: Annotated[bool, Tuning()] = Field(
        default=False, description="Leave the run's data on the target."
    )
    verify: Literal["sampled", "full", "off"] = Field(
        default="sampled",
        description="Check data read back: a word of every 4 KiB block, every byte, or nothing.",
    )
    stall_timeout: Annotated[Seconds, Tuning()] = Field(
        default=300, ge=1, description="Fail when a rank makes no progress for this long."
    )
    label: Annotated[Labels, Tuning()] = Field(
        default=(), description="A label to keep with the result and find it by. May be repeated."
    )
    metrics_listen: Annotated[str | None, Tuning(), Unit("[HOST:]PORT")] = Field(
        default=None,
        coerce_numbers_to_str=True,
        description="Serve live metrics for Prometheus; on 127.0.0.1 unless a host is given.",
    )

    @field_validator("metrics_listen")
    @classmethod
    def _check_address(cls, text: str | None) -> str | None:
        if text is not None:
            listen_address(text)
        return text

    def with_default_inputs(self) -> dict[str, object]:
        """The settings by flag name, including input files that are read without being named."""
        return self.to_values()

    @classmethod
    def layered(cls, saved: Mapping[str, object], flags: Mapping[str, object]) -> Self:
        """Apply flags over a profile and a preset. Override it to treat the layers differently."""
        return cls.parse({**saved, **flags})
