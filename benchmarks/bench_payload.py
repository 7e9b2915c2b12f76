"""Making test data beside dgen-py, and whether it would flatter a storage system."""

import hashlib
import secrets
from collections.abc import Iterator

import dgen_py
import zstandard

from benchmarks.harness import Figure, alternate, cpu_seconds, medians, ratio_figure
from storagebench.engine.buffers import allocate_buffers
from storagebench.measure.payload import BLOCK_BYTES, Payload
from storagebench.storage.store import DEFAULT_CHUNK_BYTES
from storagebench.units import GIB, MIB

TOTAL_BYTES = 4 * GIB


def speed(chunk_bytes: int) -> Figure:
    buffer = allocate_buffers(1, chunk_bytes)[0][:chunk_bytes]
    offsets = range(0, TOTAL_BYTES, chunk_bytes)

    def ours() -> float:
        content = Payload(secrets.token_hex()).content(0, "file")
        return TOTAL_BYTES / GIB / cpu_seconds(lambda: [content.fill(buffer, at) for at in offsets])

    def theirs() -> float:
        generator = dgen_py.Generator(size=TOTAL_BYTES, max_threads=1, chunk_size=chunk_bytes)
        return (
            TOTAL_BYTES / GIB / cpu_seconds(lambda: [generator.fill_chunk(buffer) for _ in offsets])
        )

    pairs = alternate(ours, theirs)
    method = "{:.1f} against {:.1f} GiB per CPU second, the same buffer".format(*medians(pairs))
    name = f"Payload per core / dgen-py, {chunk_bytes // MIB} MiB chunks"
    return ratio_figure(name, pairs, method, at_least=2.5)


def quality() -> Iterator[Figure]:
    data = memoryview(bytearray(256 * MIB))
    contents = [
        payload.content(rank, name, checkpoint)
        for payload in (Payload(secrets.token_hex()), Payload(secrets.token_hex()))
        for rank in (0, 1)
        for name in ("model", "optimizer")
        for checkpoint in (1, 2)
    ]
    each = len(data) // len(contents)
    for index, content in enumerate(contents):
        content.fill(data[index * each : (index + 1) * each], 0)
    starts = range(0, len(data), BLOCK_BYTES)
    distinct = {hashlib.blake2b(data[at : at + BLOCK_BYTES]).digest() for at in starts}
    method = "256 MiB over two runs, ranks, files and checkpoints"
    yield Figure("Repeated 4 KiB blocks", len(starts) - len(distinct), "", method, at_most=0)
    long_window = zstandard.ZstdCompressionParameters.from_level(3, window_log=27, enable_ldm=True)
    packed = zstandard.ZstdCompressor(compression_params=long_window).compress(data)
    method = "the same data, zstd with a 128 MiB window"
    yield Figure("Compression ratio", len(data) / len(packed), "x", method, at_most=1.001)


def measure() -> Iterator[Figure]:
    yield speed(DEFAULT_CHUNK_BYTES)
    yield speed(32 * MIB)
    yield from quality()
