"""posenc's cache under `generate`, against transformers' cache and against no cache."""

import copy
import pickle

import posenc
import pytest
import torch
import transformers as tf
from posenc.transformers import KvCache, patch
from small_models import DECODERS, small_inputs, small_model
from test_patch import assert_agree
from test_patch_modes import GREEDY, IDS, SWAPS, eager_model


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", [*DECODERS, "t5", "bart"])
@pytest.mark.parametrize("beams", [1, 3])
def test_the_same_tokens(name, beams):
    model, inputs = (
        small_model(name),
        small_inputs(name, "left") | GREEDY | {"num_beams": beams, "use_cache": True},
    )
    cache = KvCache("float32")
    if inputs.pop("decoder_input_ids", None) is not None:
        cache = tf.EncoderDecoderCache(cache, tf.DynamicCache())
    expected = model.generate(**inputs)
    assert patch(model).generate(**inputs, cache=cache).equal(expected)


@pytest.mark.parametrize("name", ["llama", "mistral", "phi3"])
@pytest.mark.parametrize("swap", SWAPS.values(), ids=SWAPS)
def test_under_a_swap(name, swap):
    model, inputs = patch(small_model(name), swap), small_inputs(name, "left")
    inputs |= GREEDY | {"num_beams": 2}
    expected = model.generate(**inputs, use_cache=False)
    assert model.generate(**inputs, cache=KvCache("float32")).equal(expected)


@pytest.mark.parametrize(("dtype", "rounding"), [(torch.float16, 2**-11), ("int8", 2**-8)])
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_growing_and_going_back_in_narrow_types(name, dtype, rounding):
    """Two layers of sharp attention may multiply the storage's rounding by ten."""
    model, cache = small_model(name), KvCache(dtype)
    ids = torch.randint(3, 64, (2, 1500), generator=torch.Generator().manual_seed(0))
    expected, patched = model(ids)[0], patch(model)
    for first in range(0, 1500, 100):
        patched(ids[:, first : first + 20].flip(1), cache=cache)
        cache.crop(-20)
        got = patched(ids[:, first : first + 100], cache=cache)[0]
        own = expected[:, first : first + 100]
        assert (got - own).norm() < 10 * rounding * own.norm()
    assert cache.get_seq_length() == 1500


def test_a_prompt_is_shared_copied_and_pickled():
    model, inputs = small_model("llama"), small_inputs("llama", "left")
    expected, cache, real = model(**inputs)[0][:, 4:], KvCache("float32"), inputs["attention_mask"]
    patch(model)(IDS[:, :4], real[:, :4], cache=cache)  # The first row is all padding so far.
    for twin in (copy.deepcopy(cache), pickle.loads(pickle.dumps(cache)), cache):
        twin.batch_repeat_interleave(2)
        twin.batch_select_indices(torch.tensor([3, 0, 2]))
        rows = [1, 0, 1]
        got, is_real = model(IDS[rows, 4:], real[rows], cache=twin)[0], real[rows, 4:].bool()
        assert_agree(got[is_real], expected[rows][is_real])


def test_drafts_that_are_taken_back():
    model, prompt = small_model("mistral"), IDS[:1].repeat(1, 2)
    options = GREEDY | {"max_new_tokens": 30}
    expected = model.generate(prompt, **options)
    for drafts in ({"prompt_lookup_num_tokens": 4}, {"assistant_model": small_model("llama")}):
        assert (
            patch(model)
            .generate(prompt, cache=KvCache("float32"), **options, **drafts)
            .equal(expected)
        )


def test_going_back_too_far_changes_no_layer():
    model = patch(small_model("gemma3_text", layer_types=["full_attention", "sliding_attention"]))
    cache, ids = KvCache("float32"), IDS.repeat(1, 45)
    for chunk in ids.split(100, 1):
        model(chunk, cache=cache)
    with pytest.raises(ValueError, match="has freed"):
        cache.crop(-357)
    cache.crop(-356)
    assert_agree(model(ids[:, 544:550], cache=cache)[0], model(ids[:, :550])[0][:, 544:])


def test_output_attentions():
    model, inputs = (
        eager_model("llama"),
        small_inputs("llama", "left") | {"output_attentions": True},
    )
    expected = model(**inputs).attentions[1]
    got = patch(model)(**inputs, cache=KvCache("float32")).attentions[1]
    torch.testing.assert_close(got[:, :, 6:], expected[:, :, 6:])


def test_what_it_cannot_serve_is_refused():
    model, cache, real = small_model("mistral"), KvCache(), torch.ones(2, 21, dtype=torch.long)
    with pytest.raises(ValueError, match="has patched"):
        model(IDS, cache=KvCache())
    patch(model)(IDS, cache=cache)
    real[0, 3] = 0
    with pytest.raises(ValueError, match="differs from the last"):
        model(IDS[:, :1], real, cache=cache)
    with pytest.raises(ValueError, match="between real tokens"):
        model(IDS, real[:, :20], cache=KvCache())
    with pytest.raises(ValueError, match="holds 2 rows"):
        model(IDS[:1], cache=cache)
    with pytest.raises(ValueError, match="another encoding"):
        patch(model, posenc.Compose)(IDS, cache=cache)
    with pytest.raises(ValueError, match="no gradients"), torch.enable_grad():
        model(IDS, cache=KvCache())
    with pytest.raises(ValueError, match="int4"):
        KvCache("int4")
    assert cache.get_seq_length() == 20
