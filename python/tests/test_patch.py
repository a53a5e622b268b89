"""Patched models give what transformers gives."""

import copy

import posenc
import pytest
import torch
import transformers as tf
from posenc.transformers import _modules, patch, unpatch
from posenc.transformers._classes import Patched
from small_models import ALL, DECODERS, TRANSLATORS, small_inputs, small_model
from torch.overrides import TorchFunctionMode


def assert_agree(got, expected, share=1e-4):
    assert (got - expected).abs().max() <= share * expected.abs().max()


class Watcher(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.add(function.__name__)
        return function(*args, **kwargs or {})


def test_every_family_has_a_small_model():
    assert {_modules.family_of(small_model(name)) for name in ALL} == {
        *_modules.ROTARY,
        *_modules.OTHERS,
    }


@pytest.mark.parametrize("name", ALL)
@torch.no_grad()
def test_outputs(name):
    model = small_model(name)
    for padding in (None, "left", "right"):
        inputs = small_inputs(name, padding)
        expected = unpatch(model)(**inputs)[0]
        with Watcher() as watcher:
            assert_agree(patch(model)(**inputs)[0], expected)
        assert not watcher.names & {"scaled_dot_product_attention", "baddbmm"}
        assert "softmax" not in watcher.names or "experts" in str(model)


@pytest.mark.parametrize("name", ALL)
def test_gradients(name):
    model, inputs = small_model(name), small_inputs(name, "right")

    def gradients():
        model.zero_grad()
        out, *rest = model(**inputs).values()
        # Where a query sees no key, transformers' gradient is not that of its own output.
        real = rest[0] if name == "parakeet_encoder" else inputs.get("attention_mask")
        out = out * real[..., None] if name in (*DECODERS, "parakeet_encoder") else out
        (out * torch.linspace(-1, 2, out.numel()).view(out.shape).sin()).sum().backward()
        return {key: p.grad.clone() for key, p in model.named_parameters() if p.grad is not None}

    expected = gradients()
    patch(model)
    got, largest = gradients(), max(g.abs().max() for g in expected.values())
    assert got.keys() == expected.keys()
    for key, gradient in expected.items():
        error = (got[key] - gradient).abs().max()
        assert error <= 1e-3 * gradient.abs().max() + 1e-6 * largest, key


@pytest.mark.parametrize("name", DECODERS | TRANSLATORS)
@pytest.mark.parametrize("beams", [1, 3])
def test_generation(name, beams):
    model, inputs = small_model(name), small_inputs(name, "left")
    inputs.pop("decoder_input_ids", None)
    inputs |= {"num_beams": beams, "max_new_tokens": 8, "do_sample": False}
    expected = model.generate(**inputs)
    assert patch(model).generate(**inputs).equal(expected)


@pytest.mark.parametrize("name", ["llama", "t5", "deberta-v2"])
@torch.no_grad()
def test_bfloat16_is_as_near_to_float32_as_transformers(name):
    model, inputs = small_model(name), small_inputs(name)
    exact = model(**inputs)[0]
    stock = model.bfloat16()(**inputs)[0]
    assert (patch(model)(**inputs)[0] - exact).norm() < 1.5 * (stock - exact).norm()


@torch.no_grad()
def test_only_the_one_model_changes():
    model, inputs = small_model("llama"), small_inputs("llama")
    other = tf.LlamaForCausalLM(model.config).eval()
    before, other_before = model(**inputs)[0], other(**inputs)[0]
    changed = patch(model, posenc.NoEncoding())(**inputs)[0]
    assert (changed - before).abs().max() > 0.1
    assert other(**inputs)[0].equal(other_before)
    twin = copy.deepcopy(model)
    assert unpatch(model)(**inputs)[0].equal(before)
    assert twin(**inputs)[0].equal(changed)
    assert unpatch(twin)(**inputs)[0].equal(before)


@torch.no_grad()
def test_yarn_swapped_in_is_transformers_yarn():
    plain = small_model("llama", rope_theta=500.0)
    patch(plain, lambda rope: rope.with_scaling(posenc.scaling.Yarn(4, 16)))
    inputs = small_inputs("llama")
    assert_agree(plain(**inputs)[0], small_model("llama:yarn")(**inputs)[0])


@pytest.mark.parametrize("name", ["llama", "mistral", "phi", "smollm3"])
@torch.no_grad()
def test_rerope_is_rope_inside_its_window_and_decodes_as_it_prefills(name):
    model, inputs = small_model(name), small_inputs(name, "left")
    options = {"max_new_tokens": 6, "do_sample": False}
    expected = model.generate(**inputs, **options)
    patch(model, lambda rope: posenc.ReRope(rope, 40))
    assert model.generate(**inputs, **options).equal(expected)
    patch(model, lambda rope: posenc.ReRope(rope, 2))
    stepped = model.generate(**inputs, **options)
    assert not stepped.equal(expected)
    assert stepped.equal(model.generate(**inputs, **options, use_cache=False))


@torch.no_grad()
def test_the_convolution_is_wav2vec2s():
    stock = small_model("wav2vec2").encoder.pos_conv_embed
    weights, x = stock.conv.parametrizations.weight, torch.randn(2, 11, 32)
    convolution = posenc.PositionalConvolution(
        weights.original1, weights.original0, stock.conv.bias
    )
    assert_agree(convolution.add_to(x), x + stock(x))


def test_an_optimisers_step_reaches_the_next_call():
    model, inputs = patch(small_model("t5")), small_inputs("t5")
    model(**inputs)[0].square().mean().backward()
    table = model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight
    torch.optim.SGD([table], lr=100).step()
    assert_agree(model(**inputs)[0], unpatch(model)(**inputs)[0])


def test_other_models_are_refused_by_name_and_left_alone():
    model = tf.FalconModel(tf.FalconConfig(**ALL["bert"]))
    with pytest.raises(ValueError, match="FalconModel"):
        patch(model)
    bert = small_model("bert")
    with pytest.raises(ValueError, match="BertModel has no RoPE"):
        patch(bert, posenc.Alibi(4))
    assert not any(isinstance(part, Patched) for part in (*model.modules(), *bert.modules()))
    with pytest.raises(ValueError, match="is on meta"):
        patch(bert.to("meta"))
