"""The editions of the MLPerf Storage rules, and the models, options and hashes of each."""

from enum import StrEnum
from typing import NamedTuple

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

# From MLCommons' editions table of September 2026, for comparison with a run's provenance.json.
KNOWN_EDITIONS = ("0.5", "1.0", "2.0", "3.0")
CHECKABLE_EDITIONS = ("2.0", "3.0")

# Hashes of the CLOSED configurations of edition 3.0, by model and accelerator.
CLOSED_CONFIG_HASHES = {
    ("unet3d", "b200"): ("0d3ad0dec188becd", "f636f5a57473fca2"),
    ("retinanet", "b200"): ("20c73f53486caba0",),
    ("retinanet", "mi355"): ("66c43604eb650987",),
    ("llama3-8b", None): ("68df04b7240e3fb0",),
    ("llama3-70b", None): ("3c53fe70d64f91d4",),
    ("llama3-405b", None): ("7adcfa87a5c4c8e6",),
    ("llama3-1t", None): ("45fd627ad9dc5f4c",),
}
# The first twelve digits of each DLIO commit that a published v3.0 CLOSED result ran on.
DLIO_COMMITS = (
    "edaf4bb3d634",
    "24b13d7630a1",
    "a7d56e73ed46",
    "f6796ed281e3",
    "252a54b18d11",
    "86945a7a2039",
    "c338e0741235",
    "95c6a9d46a2a",
    "17d982a3c784",
    "21c0723de897",
)


class KvOption(NamedTuple):
    """One of the three fixed workloads of a v3.0 KV-cache submission."""

    model: str
    num_users: int
    cpu_mem_gb: int
    max_concurrent_allocs: int

    def flags(self) -> dict[str, object]:
        """What each rank is started with."""
        return {
            "model": self.model,
            "num-users": self.num_users,
            "duration": 300,
            "gpu-mem-gb": 0,
            "cpu-mem-gb": self.cpu_mem_gb,
            "max-concurrent-allocs": self.max_concurrent_allocs,
            "generation-mode": "none",
        }


KV_OPTIONS = {
    "1": KvOption("llama3.1-8b", 200, 0, 16),
    "2": KvOption("llama3.1-8b", 100, 4, 16),
    "3": KvOption("llama3.1-70b-instruct", 70, 0, 4),
}
KV_SEED = 42
KV_TRIALS = 3
KV_OPTION_DELAY_SECONDS = 90


def parse_edition(text: str | None) -> Edition | None:
    """`v3.0`, `3.0`, `V3` and `3` are one edition."""
    if text is None:
        return None
    number = text.strip().lower().removeprefix("v").removesuffix(".0")
    if f"v{number}.0" not in tuple(Edition):
        raise Refused(f"{text} is an unsupported edition.", f"Choose {' or '.join(Edition)}.")
    return Edition(f"v{number}.0")
