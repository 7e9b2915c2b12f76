"""A parallel layout as people type it: tp=4,pp=1,dp=2."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from storagebench.mlperf.checkpoint_models import CheckpointModel
from storagebench.settings import Unit

MAX_RANKS = 4096
_DEGREE = re.compile(r"(tp|pp|dp)=([0-9]{1,9})")


class Layout(NamedTuple):
    """Tensor, pipeline and data parallelism. Ranks count through tp first, then pp, then dp."""

    tp: int = 1
    pp: int = 1
    dp: int = 1

    @classmethod
    def parse(cls, text: str) -> "Layout":
        """A degree that is left out is 1. Raises ValueError."""
        degrees: dict[str, int] = {}
        tight = "=".join(side.strip() for side in text.lower().split("="))
        for part in re.sub("[,;]", " ", tight).split() or [""]:
            if not (match := _DEGREE.fullmatch(part)):
                raise ValueError(f"{text[:80]!r} is not a layout; write it as tp=4,pp=1,dp=2")
            if match[1] in degrees:
                raise ValueError(f"{match[1]} is given twice")
            degrees[match[1]] = int(match[2])
        layout = cls(**degrees)
        if not 1 <= layout.ranks <= MAX_RANKS:
            raise ValueError(f"{layout} has {layout.ranks} ranks, but it takes 1 to {MAX_RANKS}")
        return layout

    @classmethod
    def of(cls, model: CheckpointModel) -> "Layout":
        return cls(model.tensor_parallel, model.pipeline_parallel, model.data_parallel)

    def apply_to(self, model: CheckpointModel) -> CheckpointModel:
        names = "tensor_parallel", "pipeline_parallel", "data_parallel"
        return model.model_copy(update=dict(zip(names, self, strict=True)))

    @property
    def ranks(self) -> int:
        return self.tp * self.pp * self.dp

    def __str__(self) -> str:
        return f"tp={self.tp},pp={self.pp},dp={self.dp}"


LayoutText = Annotated[str, AfterValidator(lambda text: str(Layout.parse(text))), Unit("LAYOUT")]
