"""The hit curve against one plain LRU pass."""

import json
import os
import random
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    Figure,
    alternate,
    cpu_seconds,
    medians,
    ratio_figure,
    scratch_folder,
)
from storagebench.workloads.kvcache.sizing.estimate import size_cache
from storagebench.workloads.kvcache.sizing.spec import SizingSpec

LRU_BLOCKS = 10_000


def measure() -> Iterator[Figure]:
    with scratch_folder() as folder:
        yield _curve(folder)


def request_trace(folder: Path) -> tuple[Path, str]:
    if data := os.environ.get("STORAGEBENCH_TEST_DATA"):
        path = Path(data, "traces/mooncake_conversation_trace.jsonl")
        return path, "the one-hour Mooncake trace"
    draw, prompts, lines = random.Random(1), [[0]], []
    for number in range(12_000):
        earlier = draw.choice(prompts[-2000:]) if draw.random() < 0.4 else [0]
        prompts.append([*earlier, *range(32 * number + 1, 32 * number + draw.randint(2, 30))])
        tokens = {"input_length": 512 * len(prompts[-1]), "output_length": 300}
        lines.append(json.dumps({"timestamp": 300 * number, **tokens, "hash_ids": prompts[-1]}))
    path = folder / "requests.jsonl"
    path.write_text("\n".join(lines))
    return path, "a generated trace of the Mooncake hour's size"


def _lru_hits(path: Path) -> int:
    held: OrderedDict[int, None] = OrderedDict()
    hits = 0
    with path.open() as file:
        for line in file:
            for block in json.loads(line)["hash_ids"]:
                if block in held:
                    hits += 1
                    held.move_to_end(block)
                else:
                    held[block] = None
                    if len(held) > LRU_BLOCKS:
                        held.popitem(last=False)
    return hits


def _curve(folder: Path) -> Figure:
    path, source = request_trace(folder)
    spec = SizingSpec.parse({"request-trace": str(path), "capacity-blocks": LRU_BLOCKS})
    if size_cache(spec).curve[0].hit_blocks != _lru_hits(path):
        raise SystemExit("The curve and the plain LRU pass disagree.")
    pairs = alternate(
        lambda: cpu_seconds(lambda: size_cache(spec)), lambda: cpu_seconds(lambda: _lru_hits(path))
    )
    ours, theirs = medians(pairs)
    return ratio_figure(
        "Whole hit curve and tier rates, over one LRU pass",
        pairs,
        f"CPU time on {source}, parsing included: {ours:.2f} s against {theirs:.2f} s for one "
        f"`OrderedDict` of {LRU_BLOCKS:,} blocks",
        at_most=5,
    )
