"""The settings of `kvcache run`."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from storagebench.errors import BadSetting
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
    flag_name,
    one_or_many,
)
from storagebench.storage.location import LocationText
from storagebench.storage.settings import StoreSettings
from storagebench.workloads.kvcache.prefill import PrefillAndWearSettings
from storagebench.workloads.kvcache.serving_engines import (
    PARTS,
    Flush,
    FolderLayout,
    PresenceCheck,
    Publish,
)
from storagebench.workloads.kvcache.settings import PAGED_SETTINGS, CacheSetup, TierSpeeds

DEFAULT_BURST_TRACE = "BurstGPT/data/BurstGPT_1.csv"
# Enough for a p99 at a request a second.
DEFAULT_WARM_WINDOW_SECONDS = 120.0

_NOT_OFFERED = {
    "enable_latency_tracing": (
        "it needs root for bpftrace",
        "Device and host latency are in every result; for an fio job, write a trace with "
        "--io-trace-log and export it with kvcache export-fio.",
    ),
    "validation_trace": (
        "it compares a hit rate that is mostly decode re-reads",
        "Run the traffic itself with --request-trace, or size it with kvcache datasize.",
    ),
}
_OF_ONE_PATTERN = {
    "mlperf": ("high_watermark", "low_watermark"),
    "paged": (*PAGED_SETTINGS, "reads_per_request"),
}


CacheDirs = Annotated[
    tuple[LocationText, ...], Field(max_length=256), BeforeValidator(one_or_many), Primary()
]


class _WorkloadSettings(Settings):
    section = "Workload"

    generation_mode: Literal["none", "fast", "realistic"] = Field(
        "realistic", description="Time to generate a token: 0, 2 or 30 ms."
    )
    performance_profile: Annotated[Literal["latency", "throughput"], Tuning()] = Field(
        "latency", description="Which of MLPerf's storage health criteria apply."
    )
    max_requests: int = Field(
        0, ge=0, description="End once each rank has served this many; 0 is no limit."
    )
    max_concurrent_allocs: Annotated[int, Tuning()] = Field(
        0, ge=0, description="The most objects that a rank writes at once; 0 is no limit."
    )
    prefill_only: bool = Field(False, description="mlperf pattern: leave out the decode reads.")
    decode_only: bool = Field(
        False, description="mlperf pattern: write ten entries a user first, then only read."
    )
    precondition: bool = Field(False, description="Fill the tiers before timing starts.")
    precondition_size_gb: Gibibytes = Field(
        0, ge=0, le=1 << 30, description="How much to write; 0 is twice the storage tier."
    )
    precondition_threads: Annotated[int, Tuning()] = Field(
        0, ge=0, le=1024, description="Entries written at once; 0 is one for each core."
    )
    enable_rag: bool = Field(False, description="A tenth of the requests read document chunks.")
    rag_num_docs: int = Field(10, ge=1, le=100_000, description="Documents ingested beforehand.")
    enable_autoscaling: bool = Field(False, description="Change the number of users as it runs.")
    autoscaler_mode: Literal["qos", "capacity"] = Field(
        "qos", description="Hold saturation near its target, or seek the peak throughput."
    )
    target_saturation: float = Field(
        0.8, gt=0, le=1, description="qos mode: storage read p95 as a share of 100 ms."
    )
    autoscaler_interval: Seconds = Field(
        10, ge=0.1, le=3600, description="Time between the autoscaler's decisions."
    )


class _EngineSettings(Settings):
    section = "Serving engine"

    flush: Flush | None = Field(
        None,
        description="Flush each file as it is written, or the file system at the end, timed. "
        "Default: the serving engine's, or each.",
    )
    publish: Publish | None = Field(
        None,
        description="Write a file under its own name, or under a temporary one and rename it. "
        "Default: the serving engine's, or in-place.",
    )
    folder_layout: FolderLayout | None = Field(
        None,
        description="Folders of 1,000 files, one folder, or two hashed levels of up to a million. "
        "Default: the serving engine's, or numbered.",
    )
    presence_check: PresenceCheck | None = Field(
        None,
        description="Know what is stored from memory, or ask the storage before each read and "
        "write. Default: the serving engine's, or index.",
    )
    reads_per_request: int | None = Field(
        None,
        ge=0,
        le=1024,
        description="Entries that one request reads from storage at once; 0 is no limit. "
        "Default: the serving engine's, or 0.",
    )
    staging_size: Size | None = Field(
        None,
        ge=1,
        description="Memory for entries that wait to be stored; those beyond it are counted as "
        "dropped. Default: the CPU tier's size, with a serving engine.",
    )


_OF_REAL_IO = (
    *StoreSettings.model_fields,
    *_EngineSettings.model_fields,
    *("cache_dir", "keep_data", "verify", "gpu_device", "performance_profile", "closed", "open"),
)


class _OutputSettings(Settings):
    section = "Output"

    io_trace_log: Annotated[FilePath | None, OutputFile()] = Field(
        None,
        description="Do no I/O: write the operations to this CSV file, on a virtual clock. "
        ".zst is compressed.",
    )
    output: Annotated[FilePath | None, OutputFile()] = Field(
        None, description="Also write a JSON file with the summary keys of MLPerf's tool."
    )
    xlsx_output: Annotated[FilePath | None, OutputFile()] = Field(
        None, description="Also write a workbook with the sheets of MLPerf's tool."
    )


class _InheritedSettings(Settings):
    section = "MLPerf compatibility"

    closed: Annotated[bool, Tuning()] = Field(
        False, description="Apply MLPerf's CLOSED rules to the plan."
    )
    open: Annotated[bool, Tuning()] = Field(
        False, description="Apply MLPerf's OPEN rules to the plan."
    )
    use_burst_trace: bool = Field(
        False, description="Replay --burst-trace-path, without end unless --replay-cycles is given."
    )
    burst_trace_path: Annotated[FilePath | None, InputFile()] = Field(
        None, description=f"A BurstGPT file, folder or glob. Default: {DEFAULT_BURST_TRACE}."
    )
    dataset_path: Annotated[FilePath | None, InputFile()] = Field(
        None, description="Replay a ShareGPT file, without end unless --replay-cycles is given."
    )
    enable_latency_tracing: bool = Field(False, description="MLPerf's flag; refused here.")
    validation_trace: FilePath | None = Field(None, description="MLPerf's flag; refused here.")
    log_level: Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], Tuning()] = (
        Field("INFO", description="MLPerf's flag; accepted, but run.log has one level.")
    )


class KvCacheSpec(
    CacheSetup,
    _WorkloadSettings,
    PrefillAndWearSettings,
    _EngineSettings,
    _OutputSettings,
    RunSpec,
    _InheritedSettings,
):
    section = "Cache"

    cache_dir: Annotated[CacheDirs, Tuning(), Target()] = Field(
        (),
        description="Where the storage tier goes; repeat it for several drives. "
        "Default: a folder on your own disk.",
    )
    warm_up: Seconds = Field(
        0,
        ge=0,
        le=7 * 86_400,
        description="Judge the drive: pass this much traffic through all tiers without I/O, then "
        "do only the storage tier's I/O for --duration, by default 120 s or what fits.",
    )
    gpu_device: Literal["cuda", "cpu"] | None = Field(
        None,
        description="Make the GPU tier real memory on this torch device. Default: it is modelled.",
    )

    @classmethod
    def layered(cls, saved: Mapping[str, object], flags: Mapping[str, object]) -> Self:
        """Apply the layers. A flag that changes the mode drops the old mode's preset settings."""
        set_aside: list[str] = []
        if flags.get("io-trace-log"):
            set_aside += _OF_REAL_IO
        if flags.get("request-trace"):
            set_aside.append("context_scale")
        if engine := str(saved.get("serving-engine") or "").lower():
            # A stored run has every part of its engine filled in.
            is_replaced = str(flags.get("serving-engine") or engine).lower() != engine
            if is_replaced or str(flags.get("pattern")).lower() == "mlperf":
                set_aside += (*PARTS, "fadvise")
            elif flags.get("io-mode"):
                set_aside.append("fadvise")
        for pattern, names in _OF_ONE_PATTERN.items():
            if str(flags.get("pattern") or pattern).lower() != pattern:
                set_aside += names
        idle = set(map(flag_name, set_aside))
        spec = cls.parse({**{key: saved[key] for key in saved if key not in idle}, **flags})
        if not spec.io_trace_log:
            # Every hardware profile has speeds, so only typed ones are refused.
            speeds = [name for name in TierSpeeds.model_fields if flag_name(name) in flags]
            spec.refuse_changed(*speeds, reason="without the virtual clock of --io-trace-log")
        typed = [name for name in PrefillAndWearSettings.model_fields if flag_name(name) in flags]
        if not spec.warm_up:
            spec.refuse_changed(*typed, reason="without the drive verdict of --warm-up")
        elif spec.io_trace_log:
            spec.refuse_changed(*typed, reason="with --io-trace-log, which gives no drive verdict")
        elif spec.prefill_tokens_per_second and "gpu-tflops" in flags:
            spec.refuse_changed("gpu_tflops", reason="with --prefill-tokens-per-second")
        return spec

    @property
    def trace_path(self) -> str | None:
        burst_trace = self.burst_trace_path or DEFAULT_BURST_TRACE
        return burst_trace if self.use_burst_trace else self.request_trace or self.dataset_path

    def with_default_inputs(self) -> dict[str, object]:
        return self.to_values() | {"burst-trace-path": self.use_burst_trace and self.trace_path}

    @property
    def cycles(self) -> int:
        if self.replay_cycles is None and self.request_trace is None:
            return 0
        return super().cycles

    @property
    def window_seconds(self) -> float | None:
        if self.warm_up:
            return self.duration or DEFAULT_WARM_WINDOW_SECONDS
        return super().window_seconds

    @model_validator(mode="after")
    def _check_run(self) -> Self:
        for name, (reason, remedy) in _NOT_OFFERED.items():
            if getattr(self, name) != type(self).model_fields[name].default:
                flag = flag_name(name)
                raise BadSetting(flag, f"--{flag} is not offered: {reason}.", remedy)
        self._refuse_together("closed", "open")
        self._refuse_together("prefill_only", "decode_only")
        self._refuse_together("request_trace", "dataset_path", "use_burst_trace")
        self._refuse_parts_of_what_is_off()
        self._refuse_what_the_mode_ignores()
        return self

    def _refuse_together(self, *names: str) -> None:
        given = [flag_name(name) for name in names if getattr(self, name)]
        if len(given) > 1:
            message = f"--{given[0]} and --{given[1]} exclude each other."
            raise BadSetting(given[1], message, "Give one of them.")

    def _refuse_parts_of_what_is_off(self) -> None:
        parts_by_switch = {
            "precondition": ("precondition_size_gb", "precondition_threads"),
            "enable_rag": ("rag_num_docs",),
            "enable_autoscaling": ("autoscaler_mode", "target_saturation", "autoscaler_interval"),
            "use_burst_trace": ("burst_trace_path",),
        }
        for switch, parts in parts_by_switch.items():
            if not getattr(self, switch):
                self.refuse_changed(*parts, reason=f"without --{flag_name(switch)}")
        if self.autoscaler_mode == "capacity":
            self.refuse_changed("target_saturation", reason="with --autoscaler-mode capacity")
        if not self.gpu_mem_gb:
            self.refuse_changed("gpu_device", reason="with --gpu-mem-gb 0")

    def _refuse_what_the_mode_ignores(self) -> None:
        of_synthetic_users = ("decode_only", "enable_rag", "enable_autoscaling")
        if self.trace_path is not None:
            self.refuse_changed(*of_synthetic_users, reason="on a request trace")
        if self.request_rate:
            self.refuse_changed("enable_autoscaling", reason="while --request-rate fixes the load")
        if self.warm_up:
            self.refuse_changed(
                *of_synthetic_users,
                *("precondition", "gpu_device", "max_requests", "performance_profile"),
                reason="with --warm-up",
            )
        if self.io_trace_log:
            self.refuse_changed(
                *_OF_REAL_IO, "enable_autoscaling", reason="with --io-trace-log, which does no I/O"
            )
