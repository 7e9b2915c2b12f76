"""The settings of `kvcache datasize`."""

from collections.abc import Container, Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from storagebench.settings import Seconds, Unit, flag_name
from storagebench.workloads.kvcache.settings import CacheSetup, TierSpeeds

_MAX_SECONDS = 86_400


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
        le=_MAX_SECONDS,
        description="A peak rate is the mean over this long.",
    )
    storage_drives: int = Field(
        default=1,
        ge=1,
        le=4096,
        description="Drives in the storage tier, if not as many as the hardware profile has. "
        "Its storage speeds are scaled to them; speeds that you give are the whole tier's.",
    )
    seed: int = Field(
        default=42, ge=0, lt=1 << 63, description="Fixes the synthetic users and ShareGPT's order."
    )

    def on_drives_of(self, profile: Mapping[str, object], flags: Container[str]) -> Self:
        """Count the profile's drives if its speeds are used, or scale them to --storage-drives."""
        stated = TierSpeeds.parse({f: profile[f] for f in TierSpeeds.fields() if f in profile})
        inherited = [
            name
            for name in ("storage_read_speed", "storage_write_speed")
            if getattr(self, name) == getattr(stated, name) and flag_name(name) not in flags
        ]
        drives = int(str(profile.get("storage-drives", 1)))
        if "storage-drives" not in flags:
            return self.model_copy(update={"storage_drives": drives}) if inherited else self
        speeds = {n: max(1, getattr(self, n) * self.storage_drives // drives) for n in inherited}
        return self.model_copy(update=speeds)

    @classmethod
    def of_run(cls, run: CacheSetup, more: Mapping[str, object] | None = None) -> Self:
        """The cache and traffic of a run's settings, without what only a run has, such as RAG."""
        values = run.to_values() | {"pattern": run.pattern, "request-trace": run.trace_path}
        if warm_up_seconds := float(values.get("warm-up") or 0):
            # The timed window alone is too short to show the reuse that it depends on.
            seconds = warm_up_seconds + (run.window_seconds or 0)
            values["duration"] = min(seconds, _MAX_SECONDS)
        return cls.parse({k: v for k, v in values.items() if k in cls.fields()} | dict(more or {}))
