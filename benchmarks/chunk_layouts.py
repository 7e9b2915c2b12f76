"""Ways to cut a tensor into chunks, as `plan_reads` takes them, and PyTorch's plan for them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np


def grid(shape: Sequence[int], parts: Sequence[int]) -> np.ndarray:
    """Floor-sized chunks: what the division leaves over on an axis belongs to no chunk."""
    size = np.array(shape) // parts
    offsets = np.indices(parts).reshape(len(parts), -1).T * size
    return np.stack([offsets, np.broadcast_to(size, offsets.shape)], axis=1)


def bricks(shape: Sequence[int], parts: Sequence[int], seed: int) -> np.ndarray:
    """Bands along the first axis, each with its own cuts along the next, and so on."""
    random = np.random.default_rng(seed)
    chunks = np.array([[[0] * len(shape), shape]])
    for axis, (size, count) in enumerate(zip(shape, parts, strict=True)):
        step = size // count
        starts = np.arange(count) * step + random.integers(0, step, (len(chunks), count))
        starts[:, 0] = 0
        chunks = chunks.repeat(count, axis=0)
        chunks[:, 0, axis] = starts.ravel()
        chunks[:, 1, axis] = np.diff(starts, append=size).ravel()
    return chunks


def transposed(chunks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(chunks[:, :, ::-1])


def pinwheel(size: int, rings: int) -> np.ndarray:
    """Rings of four long thin chunks round a core: no straight cut divides them."""
    step = size // (2 * rings + 1)
    chunks = []
    for near in range(0, rings * step, step):
        far, length = size - near - step, size - 2 * near - step
        chunks += [
            [[near, near], [step, length]],
            [[near, far], [length, step]],
            [[far, near + step], [step, length]],
            [[near + step, near], [length, step]],
        ]
    return np.array([*chunks, [[rings * step] * 2, [size - 2 * rings * step] * 2]])


def random_splits(shape: Sequence[int], count: int, seed: int) -> np.ndarray:
    """Chunks cut in two along a random axis, again and again, so that hardly any cuts line up."""
    random = np.random.default_rng(seed)
    chunks = np.array([[[0] * len(shape), shape]])
    while len(chunks) < count:
        cut = random.permutation(len(chunks))[: count - len(chunks)]
        axis, rest = random.integers(0, len(shape), len(cut)), chunks[cut]
        kept = (chunks[cut, 1, axis] * random.uniform(0.3, 0.7, len(cut))).astype(np.int64)
        chunks[cut, 1, axis] = kept
        rest[np.arange(len(cut)), :, axis] += np.stack([kept, -kept], axis=1)
        chunks = np.concatenate([chunks, rest])
    return chunks


def torch_planner(
    saved: np.ndarray, wanted: np.ndarray, planner: Callable[..., list] | None = None
) -> Callable[[], list]:
    """PyTorch's planner, or another with its signature, with its input objects already built."""
    import torch
    from torch.distributed.checkpoint import metadata, planner_helpers

    def objects(chunks: np.ndarray) -> list:
        return [metadata.ChunkStorageMetadata(*map(torch.Size, chunk)) for chunk in chunks.tolist()]

    shape = torch.Size(saved.sum(axis=1).max(axis=0, initial=0).tolist())
    tensor = metadata.TensorStorageMetadata(metadata.TensorProperties(), shape, objects(saved))
    planner = planner or planner_helpers.create_read_items_for_chunk_list
    return partial(planner, "t", tensor, objects(wanted))
