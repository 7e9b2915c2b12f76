"""The types that traffic, cache policies and executors exchange.

A policy does no I/O and has no clock, so the same requests in the same order give the same
operations in a real run, in trace mode and in sizing.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum, StrEnum
from functools import partial
from types import MappingProxyType
from typing import Final, NamedTuple, Protocol

UNBOUNDED_BYTES: Final = 1 << 62


class TierLevel(IntEnum):
    """The tiers, fastest first. The value indexes per-tier lists, and is a trace's `Tier-N`."""

    GPU = 0
    CPU = 1
    STORAGE = 2

    @property
    def label(self) -> str:
        return self.name.lower()


class Action(StrEnum):
    READ = "Read"
    WRITE = "Write"
    DELETE = "Delete"


class InferencePhase(StrEnum):
    PREFILL = "Prefill"
    DECODE = "Decode"
    EVICT = "Evict"


class Qos(IntEnum):
    """The QoS classes, in the order in which they are served."""

    INTERACTIVE = 0
    RESPONSIVE = 1
    BATCH = 2

    @property
    def label(self) -> str:
        return self.name.lower()


# Looking a member up on its enum costs as much as building an operation, so hot loops use these.
GPU: Final = TierLevel.GPU
CPU: Final = TierLevel.CPU
STORAGE: Final = TierLevel.STORAGE
READ: Final = Action.READ
WRITE: Final = Action.WRITE
DELETE: Final = Action.DELETE
PREFILL: Final = InferencePhase.PREFILL
DECODE: Final = InferencePhase.DECODE
EVICT: Final = InferencePhase.EVICT


class Segment(NamedTuple):
    """A run of prompt tokens that other requests may have brought before."""

    key: str
    tokens: int


class Request(NamedTuple):
    """A prompt: `system_prompt`, `earlier_turns`, `rag_chunks`, then `context_tokens` new ones.

    `key` names the new tokens; it is how a later turn lists them in `earlier_turns`. Keys are
    made of letters, digits, `_` and `-`, since they become file names and CSV cells unquoted.
    Traffic that names its own blocks gives `block_ids` for the whole prompt and no segments.
    """

    arrival_seconds: float
    key: str
    context_tokens: int
    output_tokens: int
    qos: Qos = Qos.BATCH
    system_prompt: Segment | None = None
    earlier_turns: tuple[Segment, ...] = ()
    rag_chunks: tuple[Segment, ...] = ()
    block_ids: Sequence[int] = ()


class Operation(NamedTuple):
    """One action on one entry in one tier. An entry is `shards` objects of `shard_bytes` each.

    An operation starts once
    - the earlier operations on its tier and key are done, though reads may overlap each other;
    - the operation just before it in its list is done, if it `follows` that one;
    - for a write, earlier deletes have freed the room.

    A demotion is a read, a write that follows it and a delete that follows the write. A policy
    writes only what the tier lacks, reads and deletes only what it holds, at the size it was
    written, and lists the deletes that make room before the write that needs it.
    """

    action: Action
    tier: TierLevel
    key: str
    shard_bytes: int
    shards: int
    phase: InferencePhase
    follows: bool = False
    times: int = 1  # a read may be repeated, one after the other


# For hot loops: it takes all the fields as one tuple, and is twice as fast as calling the class.
new_operation: Callable[
    [tuple[Action, TierLevel, str, int, int, InferencePhase, bool, int]], Operation
] = partial(tuple.__new__, Operation)


class IoPlan(NamedTuple):
    """What one request costs, in the order in which the policy decided it."""

    awaited: Sequence[Operation]  # the request waits for these: their span is its load time
    deferred: Sequence[Operation]  # written behind, once the awaited ones are done
    prompt_tokens: int
    reused_tokens: Sequence[int]  # by tier: prompt tokens found there, so not computed again
    counts: Mapping[str, int] = MappingProxyType({})  # the policy's own, such as its lookups


class Occupancy(NamedTuple):
    entries: int
    used_bytes: int


class Policy(Protocol):
    """A cache policy. It takes each tier's capacity in bytes over all shards; 0 means absent."""

    def serve(self, request: Request) -> IoPlan: ...

    def occupancy(self, tier: TierLevel) -> Occupancy: ...
