"""The settings of a replay, and of its export to fio."""

from typing import Annotated

from pydantic import Field

from storagebench.formats.clock import TimeUnit
from storagebench.harness.spec import RunSpec
from storagebench.settings import (
    FilePath,
    Gibibytes,
    InputFile,
    OutputFile,
    Primary,
    Seconds,
    Settings,
    Size,
    Target,
    Tuning,
)
from storagebench.workloads.kvcache.spec import CacheDirs


class SliceSettings(Settings):
    trace: Annotated[FilePath, Primary(), InputFile()] = Field(
        description="An I/O trace from --io-trace-log, ours or MLPerf's, plain or compressed."
    )
    trace_speedup: Annotated[float, Primary()] = Field(
        default=1, ge=0, le=1e9, description="Divides the gaps between rows; 0 plays flat out."
    )
    trace_time_unit: TimeUnit | None = Field(
        default=None,
        description="The unit of the trace's times. Default: that of a Unix time, or else s.",
    )
    start: Annotated[Seconds, Primary()] = Field(
        default=0, ge=0, description="Where the slice starts, from the trace's first row."
    )
    duration: Annotated[Seconds | None, Primary()] = Field(
        default=None, gt=0, description="The slice's length in recorded time; all unless given."
    )
    max_bytes: Size | None = Field(
        default=None, ge=1, description="End the slice before its rows move more than this."
    )
    storage_capacity_gb: Gibibytes = Field(
        default=0,
        ge=0,
        le=1 << 30,
        description="Objects stay until they fill this much; 0 is 80% of the free space.",
    )


class ReplaySpec(SliceSettings, RunSpec):
    cache_dir: Annotated[CacheDirs, Tuning(), Target()] = Field(
        default=(),
        description="Where objects go; repeat it for several drives. A folder in your cache "
        "directory unless given.",
    )


class FioExportSpec(SliceSettings):
    output: Annotated[FilePath, OutputFile()] = Field(
        description="The job file to write; its iologs go beside it."
    )
    cache_dir: FilePath | None = Field(
        default=None, description="The folder for fio's data files; the job's own unless given."
    )
    io_threads: int = Field(default=16, ge=1, le=1024, description="fio's threads, a call each.")
    chunk_size: Size = Field(
        default=4 << 20, ge=4096, le=1 << 30, multiple_of=4096, description="The largest call."
    )
