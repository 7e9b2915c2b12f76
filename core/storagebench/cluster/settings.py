"""The settings that say how many ranks run, and where."""

from typing import Annotated

from pydantic import Field

from storagebench.settings import Primary, Settings


class RankSettings(Settings):
    section = "Ranks"

    num_processes: Annotated[int | None, Primary()] = Field(
        default=None, ge=1, le=16384, description="Ranks: processes that do I/O together."
    )
