"""Which files an accelerator reads in an epoch, in the order of MLPerf Storage v3.0's DLIO.

Rank r of A starts with files r, r + A and so on. Before each epoch the ranks shuffle their lists,
deal them out to each other, and shuffle again. Here no list is sent: a rank follows its own
entries back through the earlier epochs, so that it holds only its own share at any time.
"""

from collections.abc import Callable

import numpy as np

from storagebench.workloads.training.shape import Numbers

_RANK_SEED_STEP = 31
_BLOCK = 1 << 20


def epoch_order(
    files: int,
    accelerators: int,
    rank: int,
    epoch: int,
    seed: int | None,
    on_progress: Callable[[], None] = lambda: None,
) -> Numbers:
    """A rank's file numbers in an epoch, counted from 1. Without a seed nothing is shuffled."""
    each = files // accelerators
    if seed is None:
        return np.arange(rank, each * accelerators, accelerators, dtype=np.uint32)
    # A slot is position * accelerators + rank. Before the first epoch, it holds that file.
    slots = _dealt(_handed_out(each, accelerators, seed + epoch), each, rank, seed + epoch)
    for earlier_seed in range(seed + epoch - 1, seed, -1):
        owners = (slots % np.uint32(accelerators)).astype(np.uint16)
        handed_out = _handed_out(each, accelerators, earlier_seed)
        for owner in range(accelerators):
            dealt = _dealt(handed_out, each, owner, earlier_seed)
            for first in range(0, each, _BLOCK):
                block, is_theirs = (
                    slots[first : first + _BLOCK],
                    owners[first : first + _BLOCK] == owner,
                )
                block[is_theirs] = dealt[block[is_theirs] // accelerators]
            del dealt
            on_progress()
        del owners, handed_out
    return slots


def _handed_out(each: int, accelerators: int, seed: int) -> Numbers:
    """Row k: the positions that a rank hands to the rank k after it, padded with `each`."""
    positions = np.arange(each + -each % accelerators, dtype=np.uint32)
    positions[each:] = each
    np.random.RandomState(seed).shuffle(positions[:each])
    return positions.reshape(-1, accelerators).T


def _dealt(handed_out: Numbers, each: int, rank: int, seed: int) -> Numbers:
    """For each of a rank's positions after the deal, the slot that its file had before."""
    accelerators = len(handed_out)
    senders = np.arange(accelerators)
    slots = handed_out[(rank - senders) % accelerators]
    slots *= np.uint32(accelerators)
    slots += senders.astype(np.uint32)[:, np.newaxis]
    slots = slots[slots < each * accelerators] if slots.size > each else slots.ravel()
    np.random.RandomState(seed + _RANK_SEED_STEP * rank).shuffle(slots)
    return slots
