"""The settings of `kvcache advise`."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field
from pydantic.fields import FieldInfo

from storagebench.errors import BadSetting
from storagebench.harness.advice import AdviceSettings, StatedSpeed
from storagebench.settings import Primary
from storagebench.workloads.kvcache.prefill import PrefillAndWearSettings
from storagebench.workloads.kvcache.sizing.spec import SizingSpec

MAX_NODES = 512
# The flags of `kvcache datasize` that advice has no use for, and what to do instead.
_NOT_TAKEN = {
    "storage-capacity-gb": "Give the size of one drive with --drive-capacity.",
    "storage-read-speed": "Give the speed of one drive with --drive-read-speed.",
    "storage-write-speed": "Give the speed of one drive with --drive-write-speed.",
    "storage-drives": "Give the most drives to consider with --max-drives.",
    **dict.fromkeys(("high-watermark", "low-watermark"), "Advice is for paged caches."),
    **dict.fromkeys(("capacity-blocks", "peak-window", "gpu-speed"), "Leave it out."),
    **dict.fromkeys(("tp-ranks", "rank-files"), "Advice counts all ranks' bytes, not files."),
}
# What a preset says about its own run's storage tier and pattern does not limit the options.
_NOT_INHERITED = (
    *("write-policy", "storage-capacity-gb", "storage-drives", "tp-ranks"),
    *("pattern", "high-watermark", "low-watermark"),
)


class KvAdviceSpec(PrefillAndWearSettings, AdviceSettings, SizingSpec):
    section = "Drives and nodes"

    drive_read_speed: Annotated[StatedSpeed | None, Primary()] = Field(
        default=None,
        description="What one drive reads a second. Default: a drive of the hardware profile.",
    )
    drive_write_speed: Annotated[StatedSpeed | None, Primary()] = Field(
        default=None,
        description="What one drive writes a second. Default: a drive of the hardware profile.",
    )
    drive_cost: float | None = Field(
        default=None, ge=0, le=1e9, description="One drive's price in dollars. Default: 100 a TB."
    )
    max_drives: int = Field(default=8, ge=0, le=32, description="The most drives in one node.")
    min_drive_years: float = Field(
        default=3, ge=0, le=100, description="Recommend no drive that would wear out sooner."
    )
    num_nodes: int | None = Field(
        default=None,
        ge=1,
        le=MAX_NODES,
        description="Nodes that share the traffic. Default: as many as its prefill needs.",
    )

    @property
    def replicas(self) -> int:
        """Copies of the model in one node."""
        return self.num_gpus // self.tensor_parallel

    @classmethod
    def sections(cls) -> dict[str, dict[str, FieldInfo]]:
        return {
            heading: {flag: field for flag, field in fields.items() if flag not in _NOT_TAKEN}
            for heading, fields in super().sections().items()
        }

    @classmethod
    def layered(cls, saved: Mapping[str, object], flags: Mapping[str, object]) -> Self:
        """Parse the typed flags on top of the values of a hardware profile or a preset."""
        for flag, remedy in _NOT_TAKEN.items():
            if flag in flags:
                raise BadSetting(flag, f"--{flag} has no effect on advice.", remedy)
        inherited = {f: saved[f] for f in saved if f in cls.fields() and f not in _NOT_INHERITED}
        spec = cls.parse({**inherited, **flags})
        if spec.pattern != "paged":
            message = "Advice is for the paged pattern, which real engines use."
            raise BadSetting("pattern", message, "Leave --pattern out.")
        if spec.num_gpus % spec.tensor_parallel:
            raise BadSetting(
                "num-gpus",
                f"A node's {spec.num_gpus} GPUs do not divide into copies of the model with "
                f"--tensor-parallel {spec.tensor_parallel}.",
                f"Give the GPUs in use, such as --num-gpus {spec.replicas * spec.tensor_parallel}.",
            )
        return spec
