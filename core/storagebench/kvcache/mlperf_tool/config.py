"""The workload's constants, under the names that MLPerf's config.yaml gives them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from storagebench.errors import BadSetting, suggest
from storagebench.formats.documents import load_yaml
from storagebench.kvcache.policy import Qos
from storagebench.mlperf.kv_models import KV_MODELS, KvModel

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
Share = Annotated[float, Field(ge=0, le=1), _Number]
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
    interactive_probability: Share
    responsive_threshold: Share

    @model_validator(mode="after")
    def _check_cumulative(self) -> Self:
        if self.responsive_threshold < self.interactive_probability:
            raise ValueError("responsive_threshold includes interactive_probability; raise it")
        return self


class Eviction(_Section):
    target_usage_ratio: Ratio
    large_entry_limit_ratio: Ratio


class PrefixCache(_Section):
    system_prompt_hit_probability: Share


class Rag(_Section):
    chunk_size_tokens: Count
    top_k_chunks: Count
    max_chunk_bytes: Annotated[int, Field(ge=1), _Number]
    request_probability: Share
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
    end_conversation_probability: Share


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


_DEFAULTS: dict[str, Any] = {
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

# Keys with nothing to steer here. MLPerf's stock file must load, so its values are let through.
_WITHOUT_EFFECT: dict[str, tuple[str, dict[str, tuple[float, ...]]]] = {
    "eviction": (
        "a write evicts as many entries as it needs",
        {
            "max_recursion_depth": (10,),
            "max_evictions_hard_cap": (5000,),
            "max_evictions_min": (1000,),
        },
    ),
    "gpu_backend": (
        "--gpu-mem-gb alone sizes the GPU tier",
        {
            "memory_fraction": (0.9, 0.8),
            "max_eviction_attempts": (100,),
            "free_memory_threshold": (0.1,),
        },
    ),
    "prefix_cache": (
        "there are three fixed system prompts",
        {"min_prefix_length": (50,), "max_prefix_entries": (1000,)},
    ),
    "conversation": ("each user holds one conversation", {"max_conversations": (1000,)}),
    "sharegpt": (
        "ShareGPT turns are counted and capped in one fixed way",
        {
            "max_context_tokens": (8192,),
            "max_generation_tokens": (2048,),
            "chars_per_token_estimate": (4,),
        },
    ),
    "saturation_detection": (
        "saturation is judged by read latency",
        {"write_latency_p95_threshold_ms": (50,), "queue_depth_threshold": (100,)},
    ),
    "validation_limits": (
        "each flag has its own fixed limits",
        {
            "max_users": (100_000,),
            "max_duration_seconds": (86_400,),
            "max_gpu_memory_gb": (1024, 65_536),
            "max_cpu_memory_gb": (16_384, 131_072),
        },
    ),
}


def load_config(path: str | None) -> WorkloadConfig:
    """The defaults, changed by the YAML file at `path` if there is one."""
    if path is None:
        return WorkloadConfig.model_validate(_DEFAULTS)
    return parse_config(load_yaml(Path(path)), path)


def parse_config(document: object, source: str) -> WorkloadConfig:
    sections = _mapping(document, source, "the file")
    models = _custom_models(sections.pop("model_configs", None), source)
    values = dict(_DEFAULTS)
    for name, content in sections.items():
        if name not in _DEFAULTS and name not in _WITHOUT_EFFECT:
            known = sorted({*_DEFAULTS, *_WITHOUT_EFFECT, "model_configs"})
            raise _fault(source, f"there is no section {name[:80]}", suggest(name, known))
        section = _drop_keys_without_effect(name, _mapping(content, source, name), source)
        values[name] = _overlay(_DEFAULTS.get(name, {}), section, source, name)
    _refuse_changed_tail_targets(values["qos_profiles"], source)
    try:
        return WorkloadConfig.model_validate({n: values[n] for n in _DEFAULTS} | {"models": models})
    except ValidationError as error:
        raise _explain(error.errors()[0], source) from None


def _fault(source: str, problem: str, remedy: str) -> BadSetting:
    return BadSetting("config", f"{source}: {problem}.", remedy)


def _explain(fault: ErrorDetails, source: str) -> BadSetting:
    key = ".".join(part for part in fault["loc"] if isinstance(part, str))
    if fault["type"] == "value_error":
        return _fault(source, f"{key}: {fault['msg'].removeprefix('Value error, ')}", "")
    if fault["type"] in ("missing", "too_long", "tuple_type"):
        return _fault(source, f"{key} is not a range", "Write it like [512, 4096].")
    reason = fault["msg"].replace("Input should", "It should")
    return _fault(source, f"{key} cannot be {str(fault['input'])[:80]!r}", f"{reason}.")


def _mapping(content: object, source: str, what: str) -> dict[str, Any]:
    if content is None:
        return {}
    if not isinstance(content, Mapping):
        raise _fault(source, f"{what} is not made of keys and values", "Write `key: value` lines.")
    return {str(key).lower(): value for key, value in content.items()}


def _overlay(defaults: dict[str, Any], content: object, source: str, where: str) -> dict[str, Any]:
    merged = dict(defaults)
    for key, value in _mapping(content, source, where).items():
        if key not in defaults:
            known = [*defaults, *_WITHOUT_EFFECT.get(where, ("", {}))[1]]
            raise _fault(source, f"there is no key {where}.{key[:80]}", suggest(key, known))
        is_section = isinstance(defaults[key], dict)
        merged[key] = (
            _overlay(defaults[key], value, source, f"{where}.{key}") if is_section else value
        )
    return merged


def _is_one_of(value: object, numbers: tuple[float, ...]) -> bool:
    """A number in quotes counts, as it does for the keys that take effect."""
    try:
        return float(str(value)) in numbers
    except ValueError:
        return False


def _drop_keys_without_effect(name: str, section: dict[str, Any], source: str) -> dict[str, Any]:
    reason, stock_values = _WITHOUT_EFFECT.get(name, ("", {}))
    for key, accepted in stock_values.items():
        if not _is_one_of(section.pop(key, accepted[0]), accepted):
            remedy = f"Leave it out, or at {accepted[0]}."
            raise _fault(source, f"{name}.{key} has no effect, since {reason}", remedy)
    return section


def _refuse_changed_tail_targets(profiles: dict[str, Any], source: str) -> None:
    for name, stock in _DEFAULTS["qos_profiles"].items():
        for key in stock.keys() - {"target_latency_p95_ms", "priority"}:
            if not _is_one_of(profiles[name][key], (stock[key],)):
                problem = f"qos_profiles.{name}.{key} has no effect, since an SLA is judged at p95"
                raise _fault(source, problem, f"Leave it out, or at {stock[key]}.")


def _custom_models(content: object, source: str) -> dict[str, KvModel]:
    known = KvModel.model_fields
    models = {}
    for key, entry in _mapping(content, source, "model_configs").items():
        # As in MLPerf's tool, a model may carry notes under keys of its own.
        shape = _mapping(entry, source, f"model_configs.{key}")
        for name in shape.keys() - known.keys():
            if (remedy := suggest(name, known.keys() - shape.keys())).startswith("Did you"):
                raise _fault(source, f"there is no key model_configs.{key}.{name[:80]}", remedy)
        try:
            models[key] = _model(key, {name: shape[name] for name in shape if name in known})
        except BadSetting as error:
            raise BadSetting(
                "config", f"{source}: model_configs.{key}: {error.message}", error.remedy
            ) from None
    return models


def _model(key: str, given: dict[str, Any]) -> KvModel:
    """MLPerf's stock file restates the built-in models, without their weights and windows."""
    implied: dict[str, Any] = {"name": key}
    if _lower_case(given.get("attention_type")) == "mla" and "num_heads" in given:
        implied["kv_heads"] = given["num_heads"]
    model = KvModel.parse(implied | given)
    built_in = KV_MODELS.get(key)
    if built_in and _shape(model) == _shape(built_in):
        return built_in.model_copy(update={name: getattr(model, name) for name in given})
    return model


def _shape(model: KvModel) -> tuple[int, ...]:
    token_bytes = model.with_dtype("float16").bytes_per_token
    return model.num_layers, model.hidden_dim, model.num_heads, token_bytes
