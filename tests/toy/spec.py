from typing import Annotated

from pydantic import Field

from storagebench.harness.spec import RunSpec
from storagebench.settings import Target, Tuning
from storagebench.storage.location import LocationText

BRICK_BYTES = 4096


class ToySpec(RunSpec):
    yard: Annotated[LocationText, Target(), Tuning()] = Field("null://", description="Where to.")
    bricks: int = Field(3, ge=1, description="How many to write.")
