"""The workload's constants, under the names that MLPerf's config.yaml gives them."""

from typing import Annotated, Any, Literal, Self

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
CheckpointFormat = Annotated[float, Field(ge=0, le=1), _Number]
Ratio = Annotated[float, Field(gt=0, le=1), _Number]
Positive = Annotated[float, Field(gt=0, le=1e9), _Number]
Pause = Annotated[float, Field(ge=0, le=3600), _Number]
ThinkTime = Annotated[float, Field(ge=0.001, le=86_400), _Number]
Count = Annotated[int, Field(ge=1, le=MAX_TOKENS), _Number]
Users = Annotated[int, Field(ge=1, le=MAX_USERS), _Number]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class UserTemplate(_Section):
    context_range: Annotated[tuple[Count, Count], AfterValidator(_ascending)]
    generation_range: Annotated[tuple[Count, Count], AfterValidator(_ascending)]
    think_time_range: Annotated[tuple[ThinkTime, ThinkTime], AfterValidator(_ascending)]


class UserTemplates(_Section):
    chatbot: UserTemplate
    coding: UserTemplate
    document: UserTemplate

    @property
    def all(self) -> tuple[UserTemplate, ...]:
        return (self.chatbot, self.coding, self.document)


class GenerationTiming(_Section):
    none: Pause
    fast: Pause
    realistic: Pause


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


class QosProfiles(_Section):
    interactive: QosProfile
    responsive: QosProfile
    batch: QosProfile

    def of(self, qos: Qos) -> QosProfile:
        return (self.interactive, self.responsive, self.batch)[qos]


class QosDistribution(_Section):
    interactive_probability: CheckpointFormat
    responsive_threshold: CheckpointFormat

    @model_validator(mode="after")
    def _check_cumulative(self) -> Self:
        if self.responsive_threshold < self.interactive_probability:
            raise ValueError("responsive_threshold includes interactive_probability; raise it")
        return self


class Eviction(_Section):
    target_usage_ratio: Ratio
    large_entry_limit_ratio: Ratio


class PrefixCache(_Section):
    system_prompt_hit_probability: CheckpointFormat


class Rag(_Section):
    chunk_size_tokens: Count
    top_k_chunks: Count
    max_chunk_bytes: Annotated[int, Field(ge=1), _Number]
    request_probability: CheckpointFormat
    retrieval_distribution: Annotated[
        Literal["zipfian", "uniform", "random"], BeforeValidator(_lower_case)
    ]
    max_documents: Annotated[int, Field(ge=0), _Number]
    large_model_doc_tokens_min: Count
    large_model_doc_tokens_max: Count
    small_model_doc_tokens_min: Count
    small_model_doc_tokens_max: Count

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if (
            self.large_model_doc_tokens_min > self.large_model_doc_tokens_max
            or self.small_model_doc_tokens_min > self.small_model_doc_tokens_max
        ):
            raise ValueError("a doc_tokens_min is above its doc_tokens_max")
        return self


class Conversation(_Section):
    max_turns_per_conv: Annotated[int, Field(ge=1, le=1000), _Number]
    end_conversation_probability: CheckpointFormat


class Autoscaling(_Section):
    min_users: Users
    max_users: Users
    scale_up_factor: Annotated[float, Field(gt=1, le=100)]
    scale_down_factor: Annotated[float, Field(gt=0, lt=1)]
    consecutive_samples_required: Count

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min_users > self.max_users:
            raise ValueError("min_users is above max_users")
        return self


class Decode(_Section):
    batch_size: Count


class SaturationDetection(_Section):
    read_latency_p95_threshold_ms: Positive
    history_window_size: Annotated[int, Field(ge=2, le=1000)]


class WorkloadConfig(_Section):
    user_templates: UserTemplates
    generation_timing: GenerationTiming
    qos_profiles: QosProfiles
    qos_distribution: QosDistribution
    eviction: Eviction
    prefix_cache: PrefixCache
    rag: Rag
    conversation: Conversation
    autoscaler: Autoscaling
    decode: Decode
    saturation_detection: SaturationDetection
    models: dict[str, KvModel] = {}


def _template(*ranges: tuple[float, float]) -> dict[str, object]:
    return dict(zip(UserTemplate.model_fields, ranges, strict=True))


def _qos_profile(*targets_and_priority: int) -> dict[str, object]:
    return dict(zip(QosProfile.model_fields, targets_and_priority, strict=True))


DEFAULTS: dict[str, Any] = {
    "user_templates": {
        "chatbot": _template((512, 4096), (50, 200), (0.1, 0.5)),
        "coding": _template((4096, 25_000), (100, 500), (0.2, 1.0)),
        "document": _template((4096, 16_384), (200, 800), (0.3, 1.5)),
    },
    "generation_timing": {"none": 0, "fast": 0.002, "realistic": 0.030},
    "qos_profiles": {
        "interactive": _qos_profile(50, 100, 150, 200, 3),
        "responsive": _qos_profile(100, 200, 350, 500, 2),
        "batch": _qos_profile(1000, 5000, 7500, 10_000, 1),
    },
    "qos_distribution": {"interactive_probability": 0.15, "responsive_threshold": 0.5},
    "eviction": {"target_usage_ratio": 0.8, "large_entry_limit_ratio": 0.95},
    "prefix_cache": {"system_prompt_hit_probability": 0.2},
    "rag": {
        "chunk_size_tokens": 512,
        "top_k_chunks": 5,
        "max_chunk_bytes": 1 << 28,
        "request_probability": 0.1,
        "retrieval_distribution": "zipfian",
        "max_documents": 0,
        "large_model_doc_tokens_min": 1024,
        "large_model_doc_tokens_max": 4096,
        "small_model_doc_tokens_min": 4000,
        "small_model_doc_tokens_max": 12_000,
    },
    "conversation": {"max_turns_per_conv": 50, "end_conversation_probability": 0.2},
    "autoscaler": {
        "min_users": 1,
        "max_users": 10_000,
        "scale_up_factor": 1.2,
        "scale_down_factor": 0.8,
        "consecutive_samples_required": 2,
    },
    "decode": {"batch_size": 32},
    "saturation_detection": {"read_latency_p95_threshold_ms": 100, "history_window_size": 10},
}
