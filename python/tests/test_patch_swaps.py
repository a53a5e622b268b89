"""A swapped encoding reaches each layer, and is never lost or mixed with another unnoticed."""

import copy
import pickle

import posenc
import pytest
import torch
from posenc.transformers import patch, unpatch
from small_models import DECODERS, small_inputs, small_model
from test_patch import assert_agree

IDS = small_inputs("llama")["input_ids"]
SWAPS = {
    "rerope": lambda rope: posenc.ReRope(rope, 4),
    "yarn": lambda rope: rope.with_scaling(posenc.scaling.Yarn(4, 16)),
}


def in_turn(*swaps):
    rest = iter(swaps)
    return lambda rope: next(rest)(rope)


@pytest.mark.parametrize("name", sorted({*DECODERS, "modernbert"} - {"gpt2", "bloom", "mpt"}))
@torch.no_grad()
def test_a_swap_that_computes_the_same(name):
    model, inputs = small_model(name), small_inputs(name, "right")
    real = inputs["attention_mask"].bool()
    expected = model(**inputs)[0][real]
    patch(model, copy.copy if name == "modernbert" else posenc.Compose)
    assert_agree(model(**inputs)[0][real], expected)


@pytest.mark.parametrize("is_rope", [False, True])
@torch.no_grad()
def test_a_swap_that_differs_by_layer(is_rope):
    """SmolLM3 can leave RoPE out of any layer. A Rope that is slow enough does that too."""
    still = posenc.scaling.Linear(1e12)
    expected = small_model("smollm3", no_rope_layers=[1, 0])(IDS)[0]
    model = small_model("smollm3", no_rope_layers=[1, 1])
    second = (lambda rope: rope.with_scaling(still)) if is_rope else lambda _: posenc.NoEncoding()
    patch(model, in_turn(lambda rope: rope, second))
    assert_agree(model(IDS)[0], expected)
    with pytest.raises(ValueError, match="differs by layer"):
        patch(small_model("phi3"), in_turn(*SWAPS.values()))


@pytest.mark.parametrize(
    "swap",
    [
        lambda _: posenc.Sinusoidal(32),
        lambda _: posenc.Sinusoidal(8),
        lambda rope: posenc.Compose(rope, posenc.Absolute(torch.ones(64, 32))),
    ],
)
def test_a_swap_that_needs_the_embeddings_is_refused(swap):
    with pytest.raises(ValueError, match="adds positions to the embeddings"):
        patch(small_model("llama"), swap)


def test_a_learned_swap_is_trained_with_the_model():
    model, table = small_model("llama"), torch.nn.Parameter(torch.zeros(9, 4))
    names = model.state_dict().keys()
    patch(model, posenc.DistanceBias(table, left=8))
    optimiser = torch.optim.SGD(model.parameters(), lr=1)
    model(IDS, labels=IDS).loss.backward()
    optimiser.step()
    assert table.any() and table.equal(-table.grad)
    twin = copy.deepcopy(model)
    twin.zero_grad()
    twin(IDS, labels=IDS).loss.backward()
    assert twin.model.rotary_emb.posenc_table_0.grad.any() and table.equal(-table.grad)
    assert unpatch(model).state_dict().keys() == names
    with pytest.raises(ValueError, match="nn.Parameter"):
        patch(model, posenc.DistanceBias(table * 2, left=8))


def filled(model):
    return model(IDS[:, :15]).cache


def continued(model, cache):
    return model(IDS[:, 15:], cache=cache)[0]


@torch.no_grad()
def test_a_cache_crosses_a_patch_that_keeps_the_encoding():
    model = small_model("llama")
    expected, cache = model(IDS)[0][:, 15:], filled(model)
    assert_agree(continued(patch(model, lambda rope: rope), cache), expected)
    cache = filled(patch(model))
    assert_agree(continued(unpatch(model), cache), expected)


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("swap", SWAPS.values(), ids=SWAPS)
@torch.no_grad()
def test_a_cache_does_not_cross_a_swap(name, swap):
    model = small_model(name)
    own, plain = model(IDS)[0], filled(model)
    expected, cache = patch(model, swap)(IDS)[0][:, 15:], filled(model)
    copies = copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))
    with pytest.raises(ValueError, match="another encoding"):
        continued(model, plain)
    for change in (lambda m: patch(m, lambda rope: posenc.ReRope(rope, 999)), patch, unpatch):
        change(model)
        for each in (cache, *copies):
            with pytest.raises(ValueError, match="another encoding"):
                continued(model, each)
    cache.reset()
    assert_agree(model(IDS, cache=cache)[0], own)
    patch(model, swap)
    for each in copies:
        assert_agree(continued(model, each), expected)
