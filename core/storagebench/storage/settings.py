"""The settings that say how a run talks to its store."""

from typing import Annotated, Literal

from pydantic import Field

from storagebench.settings import Primary, Settings, Size
from storagebench.units import GIB, KIB


class StoreSettings(Settings):
    section = "I/O"

    io_mode: Annotated[Literal["auto", "direct", "buffered"], Primary()] = Field(
        default="auto",
        description="Direct I/O bypasses the page cache; auto falls back if it is refused.",
    )
    fadvise: Literal["none", "sequential", "dontneed"] | None = Field(
        default=None,
        description="Hint for buffered I/O; dontneed unless given. "
        "Files are evicted before they are read whatever the hint.",
    )
    io_threads: int | None = Field(
        default=None, ge=1, le=1024, description="I/O calls that each rank keeps in flight."
    )
    chunk_size: Size | None = Field(
        default=None, ge=4 * KIB, le=GIB, description="Bytes in one I/O call."
    )
    num_buffers: int | None = Field(
        default=None,
        ge=1,
        le=4096,
        description="Buffers of one chunk in each rank's pool, which caps the bytes in flight.",
    )
