"""The settings of a run that puts and gets many objects."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from storagebench.errors import BadSetting
from storagebench.harness.spec import RunSpec
from storagebench.settings import Primary, Size, Target, Tuning
from storagebench.storage.location import LocationText
from storagebench.units import MIB

MAX_RANGES = 1 << 24


class ObjectsSpec(RunSpec):
    location: Annotated[LocationText | None, Primary(), Tuning(), Target()] = Field(
        default=None,
        description="Where the objects go, under a new prefix; your cache folder unless given.",
    )
    num_objects: Annotated[int, Primary()] = Field(
        default=1000,
        ge=1,
        le=100_000_000,
        description="Objects over all ranks. Each rank moves --io-threads of them at a time.",
    )
    object_size: Annotated[Size, Primary()] = Field(
        default=MIB, ge=1, le=1 << 50, description="Bytes in each object."
    )
    range_size: Annotated[Size | None, Primary()] = Field(
        default=None,
        ge=1,
        description="Get each object in byte ranges of this size, in random order; "
        "whole unless given.",
    )

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.range_size and self.range_size > self.object_size:
            message = "A range cannot be larger than its object."
            raise BadSetting("range-size", message, "Lower it, or raise --object-size.")
        if self.ranges_per_object > MAX_RANGES:
            message = f"An object can be read in at most {MAX_RANGES:,} ranges."
            raise BadSetting("range-size", message, "Raise it, or lower --object-size.")
        return self

    @property
    def ranges_per_object(self) -> int:
        return -(-self.object_size // (self.range_size or self.object_size))
