"""The settings that describe a cache and its traffic, shared by runs and sizing."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from storagebench.errors import BadSetting
from storagebench.formats.clock import TimeUnit
from storagebench.mlperf.kv_models import KvDtype
from storagebench.settings import (
    FilePath,
    FromHardware,
    Gibibytes,
    InputFile,
    Primary,
    Seconds,
    Settings,
    Speed,
    Tuning,
    Unit,
    absolute_path,
)
from storagebench.units import GIB
from storagebench.workloads.kvcache.model_config import names_model_file
from storagebench.workloads.kvcache.paged import WritePolicy
from storagebench.workloads.kvcache.serving_engines import EngineName, RankFiles

DEFAULT_DURATION_SECONDS = 60.0
PAGED_SETTINGS = ("serving_engine", "block_tokens", "rank_files", "write_policy")


def _absolute_if_a_file(model: str) -> str:
    return absolute_path(model) if names_model_file(model) else model


class CacheSettings(Settings):
    section = "Cache"

    model: Annotated[
        str,
        AfterValidator(_absolute_if_a_file),
        Primary(),
        Unit("NAME"),
        InputFile(("config.json", "hf_quant_config.json", "model.safetensors.index.json")),
    ] = Field(
        "llama3.1-8b",
        description="A built-in model, one from --config, or a Hugging Face config.json.",
    )
    kv_dtype: KvDtype | None = Field(
        None, description="The cache's element type, if not the model's own."
    )
    config: Annotated[FilePath | None, InputFile()] = Field(
        None, description="An MLPerf config.yaml: user templates, QoS, RAG, custom models."
    )

    num_gpus: Annotated[int, FromHardware()] = Field(
        1, ge=1, le=4096, description="GPUs in the node."
    )
    gpu_mem_gb: Annotated[Gibibytes, Primary(), FromHardware()] = Field(
        16, ge=0, le=65_536, description="Memory of each GPU; 0 leaves the GPU tier out."
    )
    tensor_parallel: Annotated[int, FromHardware()] = Field(
        1, ge=1, le=4096, description="GPUs that share each entry, a shard each."
    )
    tp_ranks: Literal["all", "one"] = Field(
        "all", description="Move every shard, or one rank's with its share of each capacity."
    )
    cpu_mem_gb: Annotated[Gibibytes, Primary(), FromHardware()] = Field(
        32, ge=0, le=131_072, description="Size of the CPU tier; 0 leaves it out."
    )
    storage_capacity_gb: Gibibytes = Field(
        0,
        ge=0,
        le=1 << 30,
        description="Size of the storage tier; 0 is 80% of the free space, or unbounded "
        "where no data is written.",
    )

    serving_engine: EngineName | None = Field(
        None,
        description="Store blocks as this engine's file back end does. It implies the paged "
        "pattern, and the flag of each part overrides it.",
    )
    pattern: Literal["mlperf", "paged"] | None = Field(
        None,
        description="mlperf: an object per turn, read again while decoding. paged: shared token "
        "blocks, as in LMCache and vLLM. Default: paged for traces with block ids, else mlperf.",
    )
    high_watermark: float | None = Field(
        None,
        gt=0,
        le=1,
        description="mlperf pattern: the fill at which a GPU or CPU tier demotes. Default: 0.8.",
    )
    low_watermark: float | None = Field(
        None,
        gt=0,
        le=1,
        description="mlperf pattern: the fill that demotion goes down to. Default: the high one.",
    )
    block_tokens: int | None = Field(
        None,
        ge=1,
        le=1 << 20,
        description="paged pattern: tokens in a block. Default: the serving engine's, the "
        "trace's own, or 256.",
    )
    rank_files: RankFiles | None = Field(
        None,
        description="paged pattern: a file for each rank's shard of a block, or one for all. "
        "Default: the serving engine's, or separate.",
    )
    write_policy: WritePolicy = Field(
        "write-through",
        description="paged pattern: write a new block to every tier at once, as it is evicted, "
        "or only once it has been reused.",
    )


class TrafficSettings(Settings):
    section = "Traffic"

    num_users: Annotated[int, Primary()] = Field(
        100,
        ge=1,
        le=100_000,
        description="Synthetic users. Also the most requests served at once, up to 500.",
    )
    duration: Annotated[Seconds | None, Primary()] = Field(
        None,
        gt=0,
        le=86_400,
        description="How long requests arrive. Default: 60 s, 120 s after a --warm-up, or all "
        "of a finite replay.",
    )
    request_rate: float = Field(
        0, ge=0, le=1e6, description="The most requests a second; 0 is no limit."
    )
    context_scale: float = Field(
        1, ge=0.0001, le=100, description="Multiplies the length of every synthetic prompt."
    )
    disable_multi_turn: bool = Field(False, description="Every request starts a conversation.")
    disable_prefix_caching: bool = Field(False, description="No shared system prompts.")
    request_trace: Annotated[FilePath | None, Primary(), InputFile()] = Field(
        None,
        description="Real traffic in place of the synthetic users: a Mooncake, AIPerf, Azure, "
        "BurstGPT or ShareGPT file, a folder or a glob.",
    )
    trace_speedup: float = Field(
        1, ge=0, le=1e9, description="Divides the gaps between a trace's requests; 0 is no waits."
    )
    trace_time_unit: TimeUnit | None = Field(
        None,
        description="The unit of a trace's timestamps. Default: that of a Unix time, or else "
        "the format's own.",
    )
    trace_block_tokens: int | None = Field(
        None,
        ge=1,
        le=1 << 24,
        description="The tokens that a trace's block id stands for. Default: what its rows show.",
    )
    trace_turns: Literal["new", "whole"] | None = Field(
        None,
        description="Whether a session's later turns hold only new tokens or the whole prompt. "
        "Default: what the trace's rows show.",
    )
    replay_cycles: int | None = Field(
        None, ge=0, le=1_000_000, description="Passes over the trace; 0 is endless. Default: 1."
    )
    max_conversations: int | None = Field(
        None, ge=1, description="ShareGPT: how many conversations to take. Default: 500."
    )


class TierSpeeds(Settings):
    section = "Virtual clock"

    gpu_speed: Annotated[Speed, Tuning(), FromHardware()] = Field(
        2000 * GIB, description="What the node's GPU tier moves a second."
    )
    cpu_speed: Annotated[Speed, Tuning(), FromHardware()] = Field(
        25 * GIB, description="What the node's CPU tier moves a second."
    )
    storage_read_speed: Annotated[Speed, Tuning(), FromHardware()] = Field(
        6 * GIB, description="What the storage tier reads a second."
    )
    storage_write_speed: Annotated[Speed, Tuning(), FromHardware()] = Field(
        3 * GIB, description="What the storage tier writes a second."
    )


class CacheSetup(CacheSettings, TrafficSettings, TierSpeeds):
    @property
    def trace_path(self) -> str | None:
        return self.request_trace

    @property
    def cycles(self) -> int:
        return 1 if self.replay_cycles is None else self.replay_cycles

    @property
    def window_seconds(self) -> float | None:
        """How long requests arrive; None where a finite replay is played to its end."""
        if self.duration is None and self.trace_path is not None and self.cycles:
            return None
        return self.duration or DEFAULT_DURATION_SECONDS

    @model_validator(mode="after")
    def _check_setup(self) -> Self:
        if self.tensor_parallel > self.num_gpus:
            raise BadSetting(
                "tensor-parallel",
                f"--tensor-parallel {self.tensor_parallel} needs more GPUs than "
                f"--num-gpus {self.num_gpus}.",
                "Lower the first or raise the second.",
            )
        if self.trace_path is None:
            self.refuse_changed(
                "trace_speedup",
                "trace_time_unit",
                "trace_block_tokens",
                "trace_turns",
                "replay_cycles",
                "max_conversations",
                reason="without --request-trace",
            )
        else:
            self.refuse_changed("context_scale", reason="on a request trace")
        return self
