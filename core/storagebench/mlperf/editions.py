"""The editions of the MLPerf Storage rules, and what differs between them."""

from enum import StrEnum

from storagebench.errors import Refused


class Edition(StrEnum):
    V2 = "v2.0"
    V3 = "v3.0"


class Division(StrEnum):
    CLOSED = "closed"
    OPEN = "open"


LATEST_EDITION = Edition.V3

CATEGORIES = {
    Edition.V2: ("training", "checkpointing"),
    Edition.V3: ("training", "checkpointing", "kv_cache", "vector_database"),
}
TRAINING_MODELS_IN_ROUND = {
    Edition.V2: ("unet3d", "resnet50", "cosmoflow"),
    Edition.V3: ("unet3d", "retinanet"),
}
ACCELERATORS_IN_ROUND = {Edition.V2: ("a100", "h100"), Edition.V3: ("b200", "mi355")}
ACCELERATOR_MEMORY_GIB = {"a100": 80, "h100": 80, "b200": 180, "mi355": 288}
# The two rounds allow subset runs for opposite models.
SUBSET_MODELS = {
    Edition.V2: ("llama3-70b", "llama3-405b", "llama3-1t"),
    Edition.V3: ("llama3-8b",),
}


def parse_edition(text: str | None) -> Edition | None:
    """`v3.0`, `3.0`, `V3` and `3` are one edition."""
    if text is None:
        return None
    number = text.strip().lower().removeprefix("v").removesuffix(".0")
    if f"v{number}.0" not in tuple(Edition):
        raise Refused(f"{text} is an unsupported edition.", f"Choose {' or '.join(Edition)}.")
    return Edition(f"v{number}.0")
