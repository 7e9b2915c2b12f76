"""The settings of `kvcache datasize`."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from storagebench.kvcache.setup import CacheSetup
from storagebench.settings import Seconds, Unit

_LONGEST_SECONDS = 86_400


def _split_at_commas(value: object) -> object:
    values = value if isinstance(value, list | tuple) else [value]
    return [
        part.strip() if isinstance(part, str) else part
        for each in values
        for part in (each.split(",") if isinstance(each, str) else [each])
    ]


Capacities = Annotated[
    tuple[Annotated[int, Field(ge=0, le=1 << 62)], ...],
    BeforeValidator(_split_at_commas),
    Unit("N,N,..."),
]


class SizingSpec(CacheSetup):
    pattern: Literal["mlperf", "paged"] | None = Field(
        default="paged",
        description="Whose sizes and rates: paged for LMCache and vLLM, mlperf for MLPerf's "
        "stress pattern. The curve is always of token blocks.",
    )
    capacity_blocks: Capacities = Field(
        default=(), max_length=10_000, description="Give the hits at exactly these capacities."
    )
    peak_window: Seconds = Field(
        default=10,
        ge=0.001,
        le=_LONGEST_SECONDS,
        description="A peak rate is the mean over this long.",
    )
    seed: int = Field(
        default=42, ge=0, lt=1 << 63, description="Fixes the synthetic users and ShareGPT's order."
    )

    @classmethod
    def of_run(cls, run: CacheSetup, more: Mapping[str, object] | None = None) -> Self:
        """The cache and traffic of a run's settings, without what only a run has, such as RAG."""
        values = run.to_values() | {"pattern": run.pattern, "request-trace": run.trace_path}
        if warm_up_seconds := float(values.get("warm-up") or 0):
            # The timed window alone is too short to show the reuse that it depends on.
            seconds = warm_up_seconds + (run.window_seconds or 0)
            values["duration"] = min(seconds, _LONGEST_SECONDS)
        return cls.parse({k: v for k, v in values.items() if k in cls.fields()} | dict(more or {}))
