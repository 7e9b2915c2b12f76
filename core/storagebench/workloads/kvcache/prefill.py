"""How long a node's GPUs take to prefill a prompt: the cost that a cache hit saves."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field

from storagebench.harness.result import Record
from storagebench.mlperf.kv_models import KvModel
from storagebench.settings import FromHardware, Settings, Size, Tuning

H100_TFLOPS = 989.0
# Of peak FLOPS. NVIDIA's Llama 3.3 70B figure is 46%; SGLang's DeepSeek-V3 figure is 26%.
DENSE_UTILIZATION = 0.5
EXPERTS_UTILIZATION = 0.25
# In prefill, DeepSeek's latent attention expands to heads with keys of 192 and values of 128.
_LATENT_HEAD_DIM = 160
# Weights of about a byte a parameter are multiplied in fp8. Smaller ones are widened first.
_FP8_BYTES_PER_PARAMETER = (0.9, 1.25)

DEFAULT_DWPD = 1.0
RATED_YEARS = 5

# A count of tokens, or a numpy array of counts.
Tokens = TypeVar("Tokens", bound=Any)


class PrefillAndWearSettings(Settings):
    """The GPUs' prefill speed and a drive's endurance, which decide whether a drive pays."""

    section = "Recomputing and wear"

    prefill_tokens_per_second: Annotated[float | None, Tuning()] = Field(
        None,
        ge=1,
        le=1e12,
        description="What one node prefills without cache hits. Default: derived from the "
        "model and --gpu-tflops.",
    )
    gpu_tflops: Annotated[float | None, Tuning(), FromHardware()] = Field(
        None,
        ge=0.01,
        le=1e6,
        description="One GPU's dense 16-bit peak. Default: the hardware profile's, or an "
        f"H100's {H100_TFLOPS:g}.",
    )
    gpu_utilization: Annotated[float | None, Tuning()] = Field(
        None,
        ge=0.001,
        le=1,
        description=f"The share of that peak which prefill reaches. Default: {DENSE_UTILIZATION}, "
        f"or {EXPERTS_UTILIZATION} for a mixture of experts.",
    )
    compute_dtype: Annotated[Literal["bfloat16", "fp8"] | None, Tuning()] = Field(
        None, description="fp8 doubles the peak. Default: fp8 if the weights are in 8 bits."
    )
    drive_capacity: Annotated[Size | None, Tuning()] = Field(
        None,
        ge=1,
        le=1 << 56,
        description="The size of one drive. Default: 15.36TB for advice; in a run, a drive's "
        "part of --storage-capacity-gb.",
    )
    drive_dwpd: Annotated[float | None, Tuning()] = Field(
        None,
        ge=0.001,
        le=1e6,
        description=f"Drive writes per day that it is rated for, over {RATED_YEARS} years. "
        f"Default: {DEFAULT_DWPD:g}.",
    )


class Prefill(Record):
    """A node's prefill time: linear in the tokens, plus attention for each pair of them."""

    seconds_per_token: float
    seconds_per_pair: float = 0
    seconds_per_pair_in_window: float = 0
    window_tokens: int = 0
    # What the times were derived from. None if the rate was given.
    active_parameters: int | None = None
    compute_dtype: str | None = None
    utilization: float | None = None

    def seconds(self, tokens: Tokens) -> Tokens:
        """The time for a prompt's first `tokens` tokens. A hit saves the time of its own."""
        past_window = (tokens - self.window_tokens) * (tokens > self.window_tokens)
        pairs = tokens * (tokens / 2)
        pairs_in_window = pairs - past_window * (past_window / 2)
        seconds: Tokens = (
            tokens * self.seconds_per_token
            + pairs * self.seconds_per_pair
            + pairs_in_window * self.seconds_per_pair_in_window
        )
        return seconds


def node_prefill(settings: PrefillAndWearSettings, model: KvModel, gpus: int) -> Prefill | None:
    """The prefill time of `gpus` GPUs together. None if the model's parameters are unknown."""
    if settings.prefill_tokens_per_second:
        reason = "with --prefill-tokens-per-second"
        settings.refuse_changed("gpu_utilization", "compute_dtype", reason=reason)
        return Prefill(seconds_per_token=1 / settings.prefill_tokens_per_second)
    active = model.active_parameters
    if not active:
        return None
    total = model.total_parameters or active
    least, most = _FP8_BYTES_PER_PARAMETER
    has_fp8_weights = least <= (model.weights_size or 0) / total <= most
    dtype = settings.compute_dtype or ("fp8" if has_fp8_weights else "bfloat16")
    usual_utilization = EXPERTS_UTILIZATION if active < total else DENSE_UTILIZATION
    utilization = settings.gpu_utilization or usual_utilization
    peak_flops = (settings.gpu_tflops or H100_TFLOPS) * 1e12 * (2 if dtype == "fp8" else 1)
    flops = peak_flops * utilization * gpus
    head_dim = _LATENT_HEAD_DIM if model.attention_type == "mla" else model.head_dim
    # A multiply and an add for each element, once for the keys and once for the values.
    layer_seconds_per_pair = 4 * model.num_heads * head_dim / flops
    return Prefill(
        seconds_per_token=2 * active / flops,
        seconds_per_pair=(model.num_layers - model.window_layers) * layer_seconds_per_pair,
        seconds_per_pair_in_window=model.window_layers * layer_seconds_per_pair,
        window_tokens=model.window_tokens,
        active_parameters=active,
        compute_dtype=dtype,
        utilization=utilization,
    )


def drive_life_years(writes_per_day: float, rated_writes_per_day: float) -> float | None:
    """How long a drive's rated endurance lasts. None if nothing is written."""
    return RATED_YEARS * rated_writes_per_day / writes_per_day if writes_per_day else None


def describe_life(years: float) -> str:
    """`12 days`, `8 months`, `3.1 years`."""
    if years >= 100:
        return "100+ years"
    if years >= 2:
        return f"{years:.1f} years" if years < 10 else f"{years:.0f} years"
    if years * 12 >= 2:
        return f"{years * 12:.0f} months"
    return f"{years * 365:.0f} days" if years * 365 >= 2 else "under 2 days"
