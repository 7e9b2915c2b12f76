import pytest

from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS


@pytest.mark.parametrize(
    ("name", "ranks", "file_count", "model_bytes", "total_bytes"),
    [
        ("llama3-8b", 8, 16, 16060522496, 112425623552),
        ("llama3-70b", 64, 128, 139783700480, 978406572032),
        ("llama3-405b", 512, 1544, 811764809728, 5682508791808),
        ("llama3-1t", 1024, 2072, 2366163292416, 16564174094592),
        ("llama3-70b", 8, 16, 17472962560, 122300821504),
        ("llama3-405b", 8, 48, 29706158080, 105811532800),
        ("llama3-1t", 8, 32, 43400383488, 154322342880),
    ],
)
def test_published_totals_to_the_byte(name, ranks, file_count, model_bytes, total_bytes):
    model = CHECKPOINT_MODELS[name]
    files = [file for rank in range(ranks) for file in model.rank_files(rank, ranks)]
    assert len({file.name for file in files}) == len(files) == file_count
    assert sum(file.size_bytes for file in files if file.content == "model") == model_bytes
    assert model.checkpoint_bytes(ranks) == total_bytes


def test_more_ranks_than_closed_raise_the_data_parallelism():
    assert CHECKPOINT_MODELS["llama3-70b"].checkpoint_bytes(2048) == 979381747712


@pytest.mark.parametrize("name", ["llama3-70b", "llama3-405b"])
@pytest.mark.parametrize("ranks", [3, 12, 300, 900])
def test_a_checkpoint_is_the_sum_of_every_ranks_files(name, ranks):
    model = CHECKPOINT_MODELS[name]
    files = (file for rank in range(ranks) for file in model.rank_files(rank, ranks))
    assert model.checkpoint_bytes(ranks) == sum(file.size_bytes for file in files)


def test_file_names_follow_the_zero_stage():
    assert [file.name for file in CHECKPOINT_MODELS["llama3-70b"].rank_files(9, 64)] == [
        "zero_pp_rank_1_mp_rank_1_model_states.pt",
        "zero_pp_rank_1_mp_rank_1_optim_states.pt",
    ]
    pipelined = CHECKPOINT_MODELS["llama3-405b"]
    assert pipelined.rank_files(3, 512)[0].name == "layer_0-model_3_model_states.pt"
    assert [file.content for file in pipelined.rank_files(256, 512)] == ["optimizer"]
