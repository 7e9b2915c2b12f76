"""The workload's constants, under the names that MLPerf's config.yaml gives them."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from storagebench.mlperf.kv_models import KvModel
from storagebench.workloads.kvcache.policy import Qos

MAX_TOKENS = 1 << 24
MAX_USERS = 100_000


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the smaller end comes first")
    return bounds


def _lower_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


_Number = BeforeValidator(_not_a_switch)
Probability = Annotated[float, Field(ge=0, le=1), _Number]
Ratio = Annotated[float, Field(gt=0, le=1), _Number]
Positive = Annotated[float, Field(gt=0, le=1e9), _Number]
Pause = Annotated[float, Field(ge=0, le=3600), _Number]
ThinkTime = Annotated[float, Field(ge=0.001, le=86_400), _Number]
Count = Annotated[int, Field(ge=1, le=MAX_TOKENS), _Number]
UserCount = Annotated[int, Field(ge=1, le=MAX_USERS), _Number]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class UserTemplate(_Section):
    context_range: Annotated[tuple[Count, Count], AfterValidator(_ascending)]
    generation_range: Annotated[tuple[Count, Count], AfterValidator(_ascending)]
    think_time_range: Annotated[tuple[ThinkTime, ThinkTime], AfterValidator(_ascending)]


class UserTemplates(_Section):
    chatbot: UserTemplate = UserTemplate(
        context_range=(512, 4096), generation_range=(50, 200), think_time_range=(0.1, 0.5)
    )
    coding: UserTemplate = UserTemplate(
        context_range=(4096, 25_000), generation_range=(100, 500), think_time_range=(0.2, 1.0)
    )
    document: UserTemplate = UserTemplate(
        context_range=(4096, 16_384), generation_range=(200, 800), think_time_range=(0.3, 1.5)
    )

    @property
    def all(self) -> tuple[UserTemplate, ...]:
        return (self.chatbot, self.coding, self.document)


class GenerationTiming(_Section):
    none: Pause = 0
    fast: Pause = 0.002
    realistic: Pause = 0.030


class QosProfile(_Section):
    target_latency_p95_ms: Positive
    target_latency_p99_ms: Positive
    target_latency_p999_ms: Positive
    target_latency_p9999_ms: Positive
    priority: Annotated[int, _Number]

    @property
    def sla(self) -> float:
        """The seconds within which 95% of the class's requests must be answered."""
        return self.target_latency_p95_ms / 1000


def _qos_profile(*targets_ms: int, priority: int) -> QosProfile:
    values = zip(QosProfile.model_fields, (*targets_ms, priority), strict=True)
    return QosProfile.model_validate(dict(values))


class QosProfiles(_Section):
    interactive: QosProfile = _qos_profile(50, 100, 150, 200, priority=3)
    responsive: QosProfile = _qos_profile(100, 200, 350, 500, priority=2)
    batch: QosProfile = _qos_profile(1000, 5000, 7500, 10_000, priority=1)

    def of(self, qos: Qos) -> QosProfile:
        return (self.interactive, self.responsive, self.batch)[qos]


class QosDistribution(_Section):
    interactive_probability: Probability = 0.15
    responsive_threshold: Probability = 0.5

    @model_validator(mode="after")
    def _check_cumulative(self) -> Self:
        if self.responsive_threshold < self.interactive_probability:
            raise ValueError("responsive_threshold includes interactive_probability; raise it")
        return self


class Eviction(_Section):
    target_usage_ratio: Ratio = 0.8
    large_entry_limit_ratio: Ratio = 0.95


class PrefixCache(_Section):
    system_prompt_hit_probability: Probability = 0.2


class Rag(_Section):
    chunk_size_tokens: Count = 512
    top_k_chunks: Count = 5
    max_chunk_bytes: Annotated[int, Field(ge=1), _Number] = 1 << 28
    request_probability: Probability = 0.1
    retrieval_distribution: Annotated[
        Literal["zipfian", "uniform", "random"], BeforeValidator(_lower_case)
    ] = "zipfian"
    max_documents: Annotated[int, Field(ge=0), _Number] = 0
    large_model_doc_tokens_min: Count = 1024
    large_model_doc_tokens_max: Count = 4096
    small_model_doc_tokens_min: Count = 4000
    small_model_doc_tokens_max: Count = 12_000

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if (
            self.large_model_doc_tokens_min > self.large_model_doc_tokens_max
            or self.small_model_doc_tokens_min > self.small_model_doc_tokens_max
        ):
            raise ValueError("a doc_tokens_min is above its doc_tokens_max")
        return self


class Conversation(_Section):
    max_turns_per_conv: Annotated[int, Field(ge=1, le=1000), _Number] = 50
    end_conversation_probability: Probability = 0.2


class Autoscaling(_Section):
    min_users: UserCount = 1
    max_users: UserCount = 10_000
    scale_up_factor: Annotated[float, Field(gt=1, le=100)] = 1.2
    scale_down_factor: Annotated[float, Field(gt=0, lt=1)] = 0.8
    consecutive_samples_required: Count = 2

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_users > self.max_users:
            raise ValueError("min_users is above max_users")
        return self


class Decode(_Section):
    batch_size: Count = 32


class SaturationDetection(_Section):
    read_latency_p95_threshold_ms: Positive = 100
    history_window_size: Annotated[int, Field(ge=2, le=1000)] = 10


class WorkloadConfig(_Section):
    user_templates: UserTemplates = UserTemplates()
    generation_timing: GenerationTiming = GenerationTiming()
    qos_profiles: QosProfiles = QosProfiles()
    qos_distribution: QosDistribution = QosDistribution()
    eviction: Eviction = Eviction()
    prefix_cache: PrefixCache = PrefixCache()
    rag: Rag = Rag()
    conversation: Conversation = Conversation()
    autoscaler: Autoscaling = Autoscaling()
    decode: Decode = Decode()
    saturation_detection: SaturationDetection = SaturationDetection()
    models: dict[str, KvModel] = {}
