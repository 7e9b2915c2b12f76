"""The restore planner beside PyTorch's, and how its time grows. All times are CPU time."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version

import numpy as np

from benchmarks.chunk_layouts import (
    bricks,
    grid,
    pinwheel,
    random_splits,
    torch_planner,
    transposed,
)
from benchmarks.harness import Figure, alternate, cpu_seconds, medians, ratio_figure
from storagebench.checkpoint import create_read_items_for_chunk_list, plan_reads
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.units import KIB, MIB, format_seconds
from storagebench.workloads.checkpoint.reshard.index import ShardIndex
from storagebench.workloads.checkpoint.reshard.layout import Layout
from storagebench.workloads.checkpoint.reshard.plan import restore_stats
from storagebench.workloads.checkpoint.reshard.tensors import Dimensions

SQUARE = (10_000, 10_000)
TALL = (32_768, 8_192)
HUGE = (1 << 24, 1 << 24)
# (name, shape, saved parts, wanted parts, the least speed-up)
AGAINST_TORCH = [
    ("8x8 > 32x32", SQUARE, (8, 8), (32, 32), 30),
    ("100x100 > 125x125", SQUARE, (100, 100), (125, 125), 150),
    ("1,024 > 2,048 column strips", TALL, (1, 1024), (1, 2048), 500),
]
# (name, shape, saved parts, wanted parts, how many of the wanted chunks, the least speed-up)
END_TO_END = [
    ("8x8 > 32x32", SQUARE, (8, 8), (32, 32), 1024, 2.5),
    ("1,024 > 2,048 column strips", TALL, (1, 1024), (1, 2048), 2048, 100),
    ("1,024 > 2,048 row strips", TALL, (1024, 1), (2048, 1), 2048, None),
    ("one chunk of 8x8 > 32x32", SQUARE, (8, 8), (32, 32), 1, 0.9),
    ("one chunk of 1,024 > 2,048 column strips", TALL, (1, 1024), (1, 2048), 1, 0.9),
    ("one chunk of 1,024 > 2,048 row strips", TALL, (1024, 1), (2048, 1), 1, 0.9),
    ("one chunk of 8 > 16 column strips", TALL, (1, 8), (1, 16), 1, 0.9),
    ("one chunk of 64 > 8 row strips", TALL, (64, 1), (8, 1), 1, 0.9),
    ("a tensor saved whole", TALL, (1, 1), (1, 1), 1, 0.9),
]


def _randomly_split(axes: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    shape = HUGE[:1] * axes
    return random_splits(shape, side**2, 1), random_splits(shape, side**2, 2)


# Each gives about side x side saved chunks, and the wanted ones.
GROWING: dict[str, Callable[[int], tuple[np.ndarray, np.ndarray]]] = {
    "grid": lambda side: (
        grid((side * 500,) * 2, (side,) * 2),
        grid((side * 500,) * 2, (side * 5 // 4,) * 2),
    ),
    "column strips": lambda side: tuple(
        grid((1 << 30, side**2 * 2), (1, side**2 * n)) for n in (1, 2)
    ),
    "bricks": lambda side: (bricks(HUGE, (side,) * 2, 1), bricks(HUGE, (side * 5 // 4,) * 2, 2)),
    "bricks > upright bricks": lambda side: (
        bricks(HUGE, (side,) * 2, 1),
        transposed(bricks(HUGE, (side,) * 2, 2)),
    ),
    "pinwheels": lambda side: (pinwheel(HUGE[0], side**2 // 4), pinwheel(HUGE[0], side**2 // 3)),
    "random splits": partial(_randomly_split, 2),
}
# On three or more axes the reads themselves grow faster than the chunks, so there is no target.
GROWING_WITHOUT_TARGET = {
    "random splits on three axes": partial(_randomly_split, 3),
    "random splits on four axes": partial(_randomly_split, 4),
}


def _timer(work: Callable[[], object], calls: int = 1) -> Callable[[], float]:
    """Seconds for one call, averaged over `calls` of them."""

    def repeat() -> None:
        for _ in range(calls):
            work()

    return lambda: cpu_seconds(repeat) / calls


def _plan_llama3_405b() -> None:
    model = CHECKPOINT_MODELS["llama3-405b"]
    index = ShardIndex.build(model, Dimensions.of(model).tensors())
    restore_stats(index, Layout(tp=16, pp=32, dp=2), 64 * KIB, 32 * MIB)


def end_to_end() -> Iterator[Figure]:
    """Our drop-in function against PyTorch's, from torch's objects to torch's objects."""
    for name, shape, saved_parts, wanted_parts, count, at_least in END_TO_END:
        saved, wanted = grid(shape, saved_parts), grid(shape, wanted_parts)[:count]
        ours = torch_planner(saved, wanted, create_read_items_for_chunk_list)
        theirs = torch_planner(saved, wanted)
        if ours() != theirs():
            raise AssertionError(f"{name}: the two planners disagree")
        calls = 100 if count == 1 else 1
        pairs = alternate(_timer(ours, calls), _timer(theirs, calls))
        our_time, their_time = map(format_seconds, medians(pairs))
        method = f"{len(ours()):,} ReadItems in {our_time}; torch {version('torch')}: {their_time}"
        rates = [(1 / our_seconds, 1 / their_seconds) for our_seconds, their_seconds in pairs]
        yield ratio_figure(f"Planner for PyTorch, {name}", rates, method, at_least=at_least)


def measure() -> Iterator[Figure]:
    yield from end_to_end()
    torch = f"torch {version('torch')}"
    for name, shape, saved_parts, wanted_parts, at_least in AGAINST_TORCH:
        saved, wanted = grid(shape, saved_parts), grid(shape, wanted_parts)
        ours, theirs = partial(plan_reads, saved, wanted), torch_planner(saved, wanted)
        reads = len(ours())
        if reads != len(theirs()):
            raise AssertionError(f"{name}: the two planners disagree")
        pairs = alternate(_timer(ours, calls=20), _timer(theirs))
        our_time, their_time = map(format_seconds, medians(pairs))
        method = f"{reads:,} reads in {our_time} as arrays; {torch}: {their_time} as objects"
        rates = [(1 / our_seconds, 1 / their_seconds) for our_seconds, their_seconds in pairs]
        yield ratio_figure(f"Restore planner, {name}", rates, method, at_least=at_least)

    for name, layouts in (GROWING | GROWING_WITHOUT_TARGET).items():
        large, small = partial(plan_reads, *layouts(316)), partial(plan_reads, *layouts(100))
        pairs = alternate(_timer(large), _timer(small, calls=3))
        large_time, small_time = map(format_seconds, medians(pairs))
        large_reads, small_reads = len(large()), len(small())
        yield ratio_figure(
            f"Restore planner, time for ten times the chunks, {name}",
            pairs,
            f"99,856 saved chunks, {large_reads:,} reads: {large_time}; "
            f"10,000 chunks, {small_reads:,} reads: {small_time}; "
            f"the reads themselves grow {large_reads / small_reads:.1f}x",
            at_most=15 if name in GROWING else None,
        )

    theirs = torch_planner(grid(SQUARE, (8, 8)), grid(SQUARE, (32, 32)))
    pairs = alternate(
        _timer(_plan_llama3_405b), _timer(lambda: [len(theirs()) for _ in range(100)])
    )
    our_time, their_time = map(format_seconds, medians(pairs))
    yield ratio_figure(
        "Planning all of llama3-405b, 512 > 1,024 ranks",
        pairs,
        f"index, reads and merged requests of every rank at tp=16,pp=32,dp=2: {our_time}; "
        f"{torch} for 100 tensors of 8x8 > 32x32: {their_time}",
        at_most=1,
    )
