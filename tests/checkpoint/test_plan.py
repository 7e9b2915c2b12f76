import pytest
from hypothesis import given
from hypothesis import strategies as st

import storagebench
from storagebench.errors import Refused
from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.workloads.checkpoint.formats import lay_out_files, total_bytes
from storagebench.workloads.checkpoint.spec import CheckpointSpec
from tests.product import outcomes


def plan(**settings):
    return storagebench.plan("checkpointing", **settings)


@given(
    st.sampled_from(list(CHECKPOINT_MODELS.values())), st.integers(1, 8), st.integers(1, 1 << 42)
)
def test_scaling_gives_exactly_that_size_in_the_real_proportions(model, ranks, size_bytes):
    full, scaled = lay_out_files(model, ranks, None), lay_out_files(model, ranks, size_bytes)
    assert total_bytes(scaled) == size_bytes
    for before, after in zip(sum(full, ()), sum(scaled, ()), strict=True):
        assert after.name == before.name
        assert abs(after.size_bytes - before.size_bytes * size_bytes / total_bytes(full)) < 1.01


def test_the_default_is_mlperfs_closed_run():
    document = plan(model="LLAMA3-70B")
    assert (document.ranks, document.files, document.checkpoint_bytes) == (64, 128, 978406572032)
    assert [(phase.name, phase.steps) for phase in document.phases] == [("write", 10), ("read", 10)]
    assert 0 <= document.space_needed_bytes - 10 * 978406572032 < 10 * 128 * 4096


def test_memory_does_not_follow_the_size():
    sizes = {plan(checkpoint_size=size).memory_per_rank_bytes for size in ("1GiB", "1TiB")}
    assert len(sizes) == 1
    assert sizes.pop() <= 256 << 20


def test_a_model_of_ones_own():
    shape = {"num-layers": 2, "hidden-size": 8, "ffn-hidden-size": 16, "vocab-size": 10}
    document = plan(model=shape | {"num-attention-heads": 2, "num-kv-heads": 1})
    parameters = 2 * 10 * 8 + 8 + 2 * (16 + 8 * 16 + 64 + 3 * 16 * 8)
    assert document.checkpoint_bytes == 2 * parameters + 12 * (parameters + 5 * 8)


def test_space_and_memory_are_checked_before_any_io(tmp_path):
    assert outcomes(plan(checkpoint_size="900PiB", target=str(tmp_path)), "space") == {"fail"}
    huge_pool = plan(chunk_size="1GiB", num_buffers=4096, num_processes=8)
    assert outcomes(huge_pool, "memory") == {"fail"}
    small = plan(checkpoint_size="1MiB", num_processes=1, target=str(tmp_path))
    assert outcomes(small, "space") == outcomes(small, "memory") == {"pass"}
    assert list(tmp_path.iterdir()) == []


def test_where_results_and_data_go_is_audited(disk_path, memory_path):
    together = plan(target=str(disk_path), results_dir=str(disk_path))
    apart = plan(target=str(memory_path), results_dir=str(disk_path))
    assert (
        outcomes(together, "results-on-target")
        == outcomes(apart, "target-in-memory")
        == {"warning"}
    )
    assert outcomes(apart, "results-on-target") == outcomes(together, "target-in-memory") == set()


def test_the_default_target_is_not_in_memory(memory_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(memory_path))
    assert not plan().targets[0].in_memory


def test_an_odd_chunk_size_is_rounded_and_says_so():
    document = plan(chunk_size="1MB")
    assert document.io.chunk_bytes == 1003520
    assert outcomes(document, "chunk-size") == {"warning"}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "llama3-7b"}, "Did you mean llama3-70b"),
        ({"model": {"num-layer": 2}}, "Did you mean num-layers"),
        ({"model": "llama3-70b", "num_processes": 68}, "Use 64 or 72"),
        ({"num_checkpoints_write": 0, "num_checkpoints_read": 0}, "nothing to do"),
        ({"num_checkpoints_write": 0}, "no complete checkpoints"),
        ({"num_checkpoints_write": 1, "from_run": "x"}, "--from-run has no effect"),
        ({"num_checkpoints_read": 0, "verify": "full"}, "--verify has no effect without reads"),
        (
            {"num_checkpoints_read": 0, "save_layout": "tp=2", "restore_layout": "tp=4"},
            "--restore-layout has no effect without reads",
        ),
        ({"fadvise": "none"}, "Add --io-mode buffered"),
        ({"target": "direct:///x", "io_mode": "buffered"}, "contradict"),
        ({"target": "null://", "io_mode": "direct"}, "no effect on null://"),
        ({"target": "ftp://x"}, "ftp:// is not known"),
        ({"io_threads": 8, "num_buffers": 2}, "cannot all work"),
        ({"edition": "v2.0"}, "no effect without --closed"),
    ],
)
def test_what_would_be_wrong_or_idle_is_refused(settings, words):
    with pytest.raises(Refused, match=words):
        plan(**settings)


def test_one_preset_serves_a_write_only_run_and_a_read_only_one():
    saved = {"num-checkpoints-write": 3, "verify": "full", "restore-layout": "tp=4", "merge-gap": 0}
    writing = CheckpointSpec.layered(saved, {"num-checkpoints-read": "0"})
    assert (writing.writes, writing.sharded, writing.verify) == (3, True, "sampled")
    reading = CheckpointSpec.layered(saved, {"from-run": "earlier"})
    assert (reading.writes, reading.merge_gap, reading.verify) == (0, 0, "full")


def test_a_model_with_more_ranks_than_a_run_may_have_is_refused():
    sizes = dict.fromkeys(["num-layers", "hidden-size", "ffn-hidden-size"], 4096)
    degrees = dict.fromkeys(["tensor-parallel", "pipeline-parallel", "data-parallel"], 4096)
    with pytest.raises(Refused, match="a run may have 16,384"):
        plan(model=sizes | degrees | {"num-attention-heads": 1, "num-kv-heads": 1})


def test_a_hosts_part_is_compared_with_its_memory_in_plain_digits():
    plan = storagebench.plan("checkpointing", target="null://", client_host_memory_in_gb=1)
    assert plan.summary[-1].endswith("is 105 GiB, 104.70x its stated memory.")


@pytest.mark.parametrize("size_bytes", [None, 1000])
def test_a_model_whose_files_would_all_be_empty_is_refused(size_bytes):
    tiny = {"hidden_size": 1, "ffn_hidden_size": 1, "vocab_size": 1, "optimizer_bytes": 0}
    with pytest.raises(Refused, match="would all be empty"):
        lay_out_files(CHECKPOINT_MODELS["llama3-8b"].model_copy(update=tiny), 8, size_bytes)
