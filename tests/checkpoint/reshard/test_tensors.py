import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.mlperf.checkpoint_models import CHECKPOINT_MODELS
from storagebench.units import MIB
from storagebench.workloads.checkpoint.reshard.tensors import Dimensions

MODELS = list(CHECKPOINT_MODELS.values())


@pytest.mark.parametrize("model", MODELS, ids=CHECKPOINT_MODELS)
def test_the_named_tensors_hold_exactly_the_models_parameters(model):
    tensors = Dimensions.of(model).tensors()
    weights = [tensor for tensor in tensors if tensor.parallelism != "flat"]
    assert sum(tensor.size_bytes for tensor in weights) == 2 * model.parameters
    assert sum(tensor.size_bytes for tensor in tensors) == 14 * model.parameters
    assert len({tensor.name for tensor in tensors}) == 9 * model.num_layers + 6


@given(st.sampled_from(MODELS), st.integers(MIB, 1 << 60) | st.integers(MIB, 1 << 30))
def test_scaling_keeps_the_layers_and_comes_as_near_as_a_vocabulary_row(model, size_bytes):
    scaled = Dimensions.of(model).scaled_to(size_bytes)
    assert scaled.layers == model.num_layers
    assert sum(tensor.size_bytes for tensor in scaled.tensors()) == scaled.checkpoint_bytes
    assert abs(scaled.checkpoint_bytes - size_bytes) <= 14 * scaled.hidden
    assert scaled.ffn / scaled.hidden == pytest.approx(
        model.ffn_hidden_size / model.hidden_size, rel=0.6
    )


@pytest.mark.parametrize("model", MODELS, ids=CHECKPOINT_MODELS)
def test_the_real_size_is_the_real_model_and_the_smallest_has_single_elements(model):
    real = Dimensions.of(model)
    assert real.scaled_to(real.checkpoint_bytes) == real
    assert real.scaled_to(1)[:5] == (model.num_layers, 1, 1, 1, 1)
