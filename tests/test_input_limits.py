"""Every kind of input past its limit, fed to the real command under caps on memory and CPU time."""

import os
import resource

import pytest
import zstandard

from storagebench.units import GIB, MIB
from tests.product import command
from tests.submission.test_damage import ALIAS_BOMB
from tests.submission.trees import Tree

MEMORY_CAP_BYTES = GIB
CPU_CAP_SECONDS = 20
IO_HEADER = b"Timestamp,Operation,Object_Size_Bytes,Tier,Key,Phase\n"
REQUEST = b'{"timestamp": 0, "input_length": 1, "output_length": 1, "hash_ids": [1]}\n'
REQUEST_TRACE = "kvcache datasize --request-trace {}"


def capped(*arguments):
    def set_caps():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_CAP_SECONDS, CPU_CAP_SECONDS))

    # Each BLAS thread reserves address space, so the cap would depend on the core count.
    return command(*arguments, preexec_fn=set_caps, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


def huge(start=b""):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, 4 * GIB)

    return write


def holding(text):
    return lambda path: path.write_text(text)


def bomb(start, filler):
    def write(path):
        block = zstandard.compress(filler * (8 * MIB // len(filler)))
        path.write_bytes(zstandard.compress(start) + block * 512)

    return write


CASES = {
    "preset size": ("--preset {}", "a.toml", huge(), "limit of 256 KiB"),
    "preset key": ("--preset {}", "a.toml", holding(f"a = {{{'b.' * 120_000}b = 1}}"), "nests"),
    "profile nesting": (
        "checkpointing datasize --hardware {}",
        "a.toml",
        holding("a = " + "[" * 200_000),
        "nests deeper",
    ),
    "config size": ("kvcache datasize --config {}", "a.yaml", huge(), "limit of 1.00 MiB"),
    "config nesting": ("kvcache datasize --config {}", "a.yaml", holding("[" * 500_000), "nest"),
    "config aliases": ("kvcache datasize --config {}", "a.yaml", holding(ALIAS_BOMB), "aliases"),
    "model size": ("kvcache datasize --model {}", "config.json", huge(), "limit of 4.00 MiB"),
    "hosts size": ("checkpointing datasize --hosts {}", "hosts", huge(), "limit of 2.00 MiB"),
    "hosts count": (
        "checkpointing datasize --hosts {}",
        "hosts",
        holding("localhost\n" * 100_000),
        "limit of 16,384",
    ),
    "requests line": (
        REQUEST_TRACE,
        "a.jsonl.zst",
        bomb(REQUEST + b'{"a": "', b"x"),
        "limit of 16.0 MiB",
    ),
    "requests nesting": (REQUEST_TRACE, "a.jsonl", holding('{"a":' * 200_000), "nest"),
    "requests expansion": (
        REQUEST_TRACE,
        "a.jsonl.zst",
        bomb(REQUEST, REQUEST + b" " * MIB),
        "expands more than",
    ),
    "trace line": ("kvcache replay {} --dry-run", "a.csv", huge(IO_HEADER), "limit of 16.0 MiB"),
    "trace expansion": (
        "kvcache replay {} --dry-run",
        "a.csv.zst",
        bomb(IO_HEADER, b" " * 999 + b"\n"),
        "expands more than",
    ),
    "result size": ("runs show {}", "a.json", huge(), "limit of 256 MiB"),
    "events line": ("runs show {.parent}", "events.jsonl", huge(), "limit of 64.0 MiB"),
    "manifest size": (
        "checkpointing run -ncw 0 --target {.parent.parent}",
        "storagebench-a/manifest.json",
        huge(),
        "limit of 16.0 MiB",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_past_its_limit_is_refused(tmp_path, case):
    line, name, write, words = CASES[case]
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    write(path)
    outcome = capped(*(word.format(path) for word in line.split()))
    assert (outcome.code, outcome.stdout) == (2, "")
    assert words in outcome.stderr
    assert len(outcome.stderr) < 1000


def test_a_submissions_files_past_their_limits_are_findings(tmp_path):
    tree = Tree.valid(tmp_path)
    summaries, configs = (sorted(tmp_path.rglob(name)) for name in ("summary.json", "config.yaml"))
    huge()(summaries[0])
    summaries[-1].write_text("[" * 200_000)
    configs[0].write_text(ALIAS_BOMB)
    outcome = capped("validate", tree.root, "--json")
    assert (outcome.code, outcome.document["valid"]) == (1, False)
    for words in ("limit of 16.0 MiB", "nested more than", "counting aliases"):
        assert words in outcome.stdout
