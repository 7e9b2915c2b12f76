"""Reading an MLPerf config.yaml over the defaults, with a cause and a remedy for each fault."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from storagebench.errors import BadSetting, suggest
from storagebench.formats.documents import load_yaml
from storagebench.mlperf.kv_models import KV_MODELS, KvModel
from storagebench.settings import describe_invalid
from storagebench.workloads.kvcache.mlperf_tool.config import WorkloadConfig

_DEFAULTS = WorkloadConfig().model_dump(exclude={"models"})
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
        return WorkloadConfig()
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
    if fault["type"] in ("missing", "too_long", "tuple_type"):
        return _fault(source, f"{key} is not a range", "Write it like [512, 4096].")
    return _fault(source, *describe_invalid(key, fault))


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
    """Whether the value is one of the numbers, even if it is quoted."""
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
                raise _fault(source, problem, f"Leave it out, or at {stock[key]:g}.")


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
    """Build a model from the file. A restated built-in one keeps its weights and window."""
    implied: dict[str, Any] = {"name": key}
    if str(given.get("attention_type")).lower() == "mla" and "num_heads" in given:
        implied["kv_heads"] = given["num_heads"]
    model = KvModel.parse(implied | given)
    built_in = KV_MODELS.get(key)
    if built_in and _shape(model) == _shape(built_in):
        return built_in.model_copy(update={name: getattr(model, name) for name in given})
    return model


def _shape(model: KvModel) -> tuple[int, ...]:
    token_bytes = model.with_dtype("float16").bytes_per_token
    return model.num_layers, model.hidden_dim, model.num_heads, token_bytes
