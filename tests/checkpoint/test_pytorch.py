"""Checkpoints through the real torch.distributed.checkpoint."""

import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import storagebench
from storagebench.errors import Refused
from storagebench.harness import external
from storagebench.measure.meters import Meters
from storagebench.units import GIB
from storagebench.workloads.checkpoint.pytorch import plan as torch_plan
from tests.product import command, outcomes, run_workload
from tests.simulated_hosts import needs_mpi, two_hosts

torch = pytest.importorskip("torch")

KEPT = Path(__file__).parents[1] / "stored" / "pytorch"
TINY = {
    "name": "tiny",
    "num-layers": 2,
    "hidden-size": 50,
    "ffn-hidden-size": 130,
    "num-attention-heads": 5,
    "num-kv-heads": 1,
    "vocab-size": 301,
    "tensor-parallel": 2,
}
EXPERTS = {
    "model_type": "mixtral",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "vocab_size": 100,
}


def run(folder, **settings):
    common = {
        "framework": "pytorch",
        "checkpoint_folder": folder / "data",
        "time_between_checkpoints": 0,
        "num_checkpoints_write": 1,
    }
    return run_workload("checkpointing", folder / "results", **common | settings)


def plan(**settings):
    return storagebench.plan("checkpointing", **{"framework": "pytorch"} | settings)


def assert_sound(result):
    assert result.status == "completed", result.error
    for rule in ("planned-bytes", "restore-coverage", "verification"):
        assert outcomes(result, rule) == {"pass"}, rule
    assert result.store["io_engine"] == "pytorch"


@pytest.fixture
def kept(tmp_path):
    """A copy of a stored checkpoint in `tmp_path`; the value is the checkpoint's own folder."""
    shutil.copytree(KEPT, tmp_path / "data")
    (checkpoint,) = tmp_path.glob("data/*/global_epoch1_step1")
    return checkpoint


def test_an_async_save_and_a_resharded_load_are_cold_counted_verified_and_removed(disk_path):
    settings = {"async_save": True, "num_checkpoints_write": 2, "io_threads": 2, "verify": "full"}
    result = run(disk_path, model=TINY, restore_layout="tp=3", **settings)
    assert_sound(result)
    write, read, same = result.phases
    planned, restore = result.plan.reshard["restore"], result.details["reshard"]["restore"]
    assert write.bytes == 2 * result.plan.checkpoint_bytes
    assert read.bytes == 2 * planned["whole_chunk_bytes"] > 2 * planned["needed_bytes"]
    assert restore["requests"] == planned["pieces"]
    assert restore["seconds"] == pytest.approx(read.seconds / 2)
    assert 0 < restore["io_seconds"] < restore["seconds"]
    assert [len(phase.ranks) for phase in result.phases] == [2, 3, 2]
    assert read.cached_share == same.cached_share == 0
    assert 0 < result.details["stall_seconds"] < result.details["durable_seconds"]
    assert result.details["format_bytes"]["write"] > 0
    assert result.store["io_mode"] == "buffered"
    assert list(disk_path.glob("data/*")) == []


@needs_mpi
def test_experts_are_resharded_by_ranks_that_take_turns_on_two_hosts(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(EXPERTS))
    layouts = {"save_layout": "dp=4,ep=2", "restore_layout": "tp=3", "zero_stage": 1}
    model = {"model": tmp_path / "config.json", "optimizer_bytes": 7}
    result = run(tmp_path, verify="full", **model, **layouts, **two_hosts())
    assert_sound(result)
    assert result.details["stall_seconds"] == result.phases[0].seconds


def test_s3torchconnector_saves_and_loads_and_nothing_is_left(bucket, tmp_path):
    where = {"checkpoint_folder": bucket.location, "num_processes": 2}
    result = run(tmp_path, model=TINY, restore_layout="tp=3", **where)
    assert_sound(result)
    assert result.store["library"] == "s3torchconnector"
    assert result.endpoints[0].write.bytes == result.plan.checkpoint_bytes
    assert bucket.keys() == bucket.uploads() == []


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_sweep_keeps_both_formats_and_plain_pytorch_loads_its_own(tmp_path):
    import torch.distributed.checkpoint as dcp

    flags = "--checkpoint-size 1MiB --save-layout tp=2 --num-processes 1 --num-checkpoints-write 1"
    done = command(
        *f"checkpointing run --sweep framework=native,pytorch --json {flags}".split(),
        *("--num-checkpoints-read", 0, "--checkpoint-folder", tmp_path),
    )
    ours, theirs = done.documents[:2]
    assert ours["phases"][0]["bytes"] == theirs["phases"][0]["bytes"]
    folder = next(tmp_path.glob("*/*/.metadata")).parent
    name = "model.embed_tokens.weight"
    saved = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata[name]
    state = {name: torch.zeros(saved.size, dtype=torch.bfloat16)}
    dcp.load(state, checkpoint_id=folder)
    assert len(saved.chunks) == 2
    assert state[name].view(torch.int16).count_nonzero() > 0.99 * state[name].numel()


def test_a_stored_checkpoint_is_restored_and_stays(kept, tmp_path):
    assert_sound(run(tmp_path, num_checkpoints_write=0, restore_layout="tp=1", num_processes=1))
    assert (kept / ".metadata").exists()


def test_a_stored_checkpoint_is_never_unpickled_unasked(kept, tmp_path):
    with pytest.raises(Refused, match="Read it with --framework pytorch"):
        run(tmp_path, framework="native", num_checkpoints_write=0)


@pytest.mark.parametrize("damage", ["changed", "cut", "missing"])
def test_damage_stops_every_rank_with_a_message_that_names_the_file(kept, tmp_path, damage):
    file = kept / "__1_0.distcp"
    content = bytearray(file.read_bytes())
    # Tensor data follows its zip entry's name and padding, at a multiple of 64 bytes.
    content[(content.index(b"data/0") + 10 + 63) // 64 * 64] ^= 1
    file.unlink()
    if damage != "missing":
        file.write_bytes(content if damage == "changed" else content[:100])
    result = run(tmp_path, num_checkpoints_write=0, verify="full")
    cause = {"changed": "Wrong data", "cut": "PyTorch could not load", "missing": "No such file"}
    assert result.status == "failed"
    assert cause[damage] in result.error and str(file) in result.error


def test_damaged_metadata_is_named_and_not_the_file_that_pytorch_tries_next(kept, tmp_path):
    file = kept / ".metadata"
    file.write_bytes(file.read_bytes()[:300])
    result = run(tmp_path, num_checkpoints_write=0, num_processes=1)
    assert f"PyTorch could not load {file}: " in result.error
    assert "cut short or damaged" in result.error


def test_the_plan_counts_the_tensors_and_refuses_what_will_not_fit(tmp_path):
    layout = {"model": "llama3-70b", "save_layout": "tp=2", "num_checkpoints_read": 0}
    plain, copied = plan(**layout), plan(**layout, async_save=True)
    assert plain.tensor_bytes_per_rank == pytest.approx(plain.checkpoint_bytes / 2, rel=0.001)
    assert 0 < plain.memory_per_rank_bytes - plain.tensor_bytes_per_rank < GIB
    assert copied.memory_per_rank_bytes == plain.memory_per_rank_bytes + plain.tensor_bytes_per_rank
    with pytest.raises(Refused, match="PyTorch holds every tensor in memory"):
        run(tmp_path, model="llama3-1t", save_layout="tp=2")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"framework": "native", "async_save": True}, "without --framework pytorch"),
        ({"num_checkpoints_write": 0, "async_save": True}, "without writes"),
        ({"num_checkpoints_read": 0, "restore_layout": "tp=2"}, "without reads"),
        ({"io_mode": "direct"}, "no direct I/O"),
        ({"chunk_size": "1MiB"}, "--chunk-size has no effect"),
        ({"io_engine": "threads"}, "--io-engine has no effect"),
        ({"merge_gap": 0}, "--merge-gap has no effect"),
        ({"closed": True}, "--closed has no effect"),
        ({"checkpoint_folder": "null://"}, "cannot save to null://"),
        ({"checkpoint_folder": "s3://bucket/a", "storage_library": "minio"}, "not minio"),
    ],
)
def test_settings_that_pytorch_would_ignore_are_refused(settings, message):
    with pytest.raises(Refused, match=message):
        plan(**settings)


def test_without_torch_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(torch_plan, "find_spec", lambda name: None)
    with pytest.raises(Refused, match="'pytorch' extra"):
        plan()


@pytest.mark.parametrize(
    ("layout", "whole_gib"),
    [("tp=16,dp=8", 1822), ("tp=8,dp=32", 3645), ("tp=8,dp=6", 1383), ("tp=4,dp=8", 911)],
)
def test_every_reshard_plan_gives_the_bytes_of_whole_chunks(layout, whole_gib):
    restore = plan(framework="native", model="llama3-70b", restore_layout=layout).reshard["restore"]
    assert round(restore["whole_chunk_bytes"] / GIB) == whole_gib


def test_a_long_call_is_counted_in_pieces_and_headers_apart(monkeypatch):
    monkeypatch.setattr(external, "LARGEST_CALL_BYTES", 100)
    meters, file = Meters(), io.BytesIO()
    library = external.ExternalIo(meters, SimpleNamespace(), lambda: None, meters.request)
    stream = external.MeteredStream(file, "write", library, None)
    assert stream.write(b"head") + stream.write(bytes(range(250))) == 254
    assert meters.drain()["storage.write.bytes"] == 200
    stream.end_item(250)
    totals = meters.drain()
    assert (totals["storage.write.bytes"], totals[external.FORMAT_BYTES]) == (50, 4)
    assert file.getvalue() == b"head" + bytes(range(250))
