"""A parallel layout as people type it: tp=4,pp=1,dp=2."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from storagebench.mlperf.checkpoint_models import CheckpointModel
from storagebench.settings import Unit
from storagebench.workloads.checkpoint.own_model import OwnModel

MAX_RANKS = 4096
_DEGREE = re.compile(r"(tp|pp|dp|ep)=([0-9]{1,9})")


class Layout(NamedTuple):
    """Tensor, pipeline and data parallelism. Ranks count through tp first, then pp, then dp.

    Expert parallelism adds no ranks: each `ep` of the data-parallel replicas share out the experts.
    """

    tp: int = 1
    pp: int = 1
    dp: int = 1
    ep: int = 1

    @classmethod
    def parse(cls, text: str) -> "Layout":
        """Parse a layout such as tp=2,pp=4. A missing degree is 1. Raises ValueError."""
        degrees: dict[str, int] = {}
        tight = "=".join(side.strip() for side in text.lower().split("="))
        for part in re.sub("[,;]", " ", tight).split() or [""]:
            if not (match := _DEGREE.fullmatch(part)):
                raise ValueError(f"{text[:80]!r} is not a layout; write it as tp=4,pp=1,dp=2")
            if match[1] in degrees:
                raise ValueError(f"{match[1]} is given twice")
            degrees[match[1]] = int(match[2])
        layout = cls(**{"dp": degrees.get("ep", 1)} | degrees)
        if not 1 <= layout.ranks <= MAX_RANKS:
            raise ValueError(f"{layout} has {layout.ranks} ranks, but it takes 1 to {MAX_RANKS}")
        if not layout.ep or layout.dp % layout.ep:
            raise ValueError(
                f"ep={layout.ep} must divide dp={layout.dp}, since the data-parallel ranks share "
                "out the experts; make dp a multiple of ep, or leave dp out"
            )
        return layout

    @classmethod
    def of(cls, model: CheckpointModel) -> "Layout":
        ep = model.expert_parallel if isinstance(model, OwnModel) else 1
        return cls(model.tensor_parallel, model.pipeline_parallel, model.data_parallel, ep)

    def apply_to(self, model: CheckpointModel) -> CheckpointModel:
        names = "tensor_parallel", "pipeline_parallel", "data_parallel", "expert_parallel"
        degrees = zip(names, self, strict=True)
        return model.model_copy(update={k: n for k, n in degrees if k in type(model).model_fields})

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.dp

    def __str__(self) -> str:
        return f"tp={self.tp},pp={self.pp},dp={self.dp}" + f",ep={self.ep}" * (self.ep != 1)


LayoutText = Annotated[str, AfterValidator(lambda text: str(Layout.parse(text))), Unit("LAYOUT")]
