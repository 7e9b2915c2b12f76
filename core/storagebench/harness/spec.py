"""The settings that every run has."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from storagebench.cluster.settings import RankSettings
from storagebench.settings import FilePath, Seconds, Tuning
from storagebench.storage.settings import StoreSettings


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

    def with_default_inputs(self) -> dict[str, object]:
        """The settings by flag name, including input files that are read without being named."""
        return self.to_values()

    @classmethod
    def layered(cls, saved: Mapping[str, object], flags: Mapping[str, object]) -> Self:
        """Apply flags over a profile and a preset. Override it to treat the layers differently."""
        return cls.parse({**saved, **flags})
