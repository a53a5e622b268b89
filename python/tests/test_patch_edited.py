"""A model that was edited, or is called in parts, gives its own results or is refused."""

import posenc
import pytest
import torch
import transformers as tf
from posenc.transformers import patch, unpatch
from small_models import small_inputs, small_model
from test_patch import assert_agree
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.bert import modeling_bert
from transformers.models.llama import modeling_llama

IDS = small_inputs("llama")["input_ids"]


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_refused(model, cause, swap=None):
    before = [(type(part), set(vars(part))) for part in model.modules()]
    with pytest.raises(ValueError, match=cause):
        patch(model, swap)
    assert [(type(part), set(vars(part))) for part in model.modules()] == before


def assert_kept_but_not_swapped(model, cause):
    """The model's own rotary module goes on serving it, but is not the Rope that a swap gets."""
    assert_refused(model, cause, lambda rope: posenc.ReRope(rope, 4))
    far = {"input_ids": IDS, "position_ids": 10**4 * torch.arange(20)[None]}
    expected = model(**far)[0]
    assert_agree(patch(model)(**far)[0], expected)


def one_by_one(model, waves=None, **options):
    x = model.model.embed_tokens(IDS)
    waves = waves or model.model.rotary_emb(x, torch.arange(20)[None])
    for layer in model.model.layers:
        x = layer(x, position_embeddings=waves, **options)
    return x


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_layers_called_one_by_one(attention):
    model = small_model("llama")
    model.set_attn_implementation(attention)
    waves = model.model.rotary_emb(torch.zeros(1), torch.arange(20)[None] * 3)
    expected = one_by_one(model), one_by_one(model, waves)
    assert_agree(one_by_one(patch(model)), expected[0])
    assert_agree(one_by_one(model, waves), expected[1])
    assert_agree(one_by_one(patch(model, lambda rope: posenc.ReRope(rope, 40))), expected[0])
    with pytest.raises(ValueError, match="given cosines"):
        one_by_one(model, waves)


def test_blocks_patched_alone():
    model = small_model("gpt2")

    def results():
        cache = tf.DynamicCache()
        chunks = model.transformer.wte(IDS).split([12, 1, 7], 1)
        padded = small_inputs("gpt2", "right")
        steps = torch.cat([model.transformer.h[0](x, cache) for x in chunks], 1)
        return model(IDS)[0], model(**padded)[0], steps

    expected = results()
    patch(model.transformer.h)
    for got, own in zip(results(), expected, strict=True):
        assert_agree(got, own)


@pytest.mark.parametrize("name", ["bloom", "mpt", "t5"])
def test_a_block_with_a_dense_bias_and_no_mask(name):
    model = small_model(name)
    x = model.get_input_embeddings()(IDS)
    bias = torch.linspace(-3, 3, 12 * 20).view(12, 1, 20).sin()
    run = {
        "bloom": lambda: model.transformer.h[0](x, bias, None),
        "mpt": lambda: model.transformer.blocks[0](x, bias[:4], None),
        "t5": lambda: model.decoder.block[1](x, position_bias=bias[None, :4]),
    }[name]
    expected = run()[0]
    patch(model)
    assert_agree(run()[0], expected)


def test_chunks_with_no_mask_under_relative_positions():
    def second_chunk(model):
        cache = tf.DynamicCache()
        return [model.decoder.block[0](model.shared(IDS), cache=cache)[0] for _ in range(2)][1]

    model = small_model("t5")
    expected = second_chunk(model)
    assert_agree(second_chunk(patch(model)), expected)


def test_a_forward_that_is_wrapped_on_the_class(monkeypatch):
    own = modeling_llama.LlamaAttention.forward
    monkeypatch.setattr(
        modeling_llama.LlamaAttention, "forward", lambda *a, **k: (2 * own(*a, **k)[0], None)
    )
    model = small_model("llama")
    expected = model(IDS)[0]
    assert_agree(patch(model)(IDS)[0], expected)
    assert_agree(patch(model, posenc.Compose)(IDS)[0], expected)


def test_a_wrapper_with_attention_of_its_own():
    model = torch.nn.ModuleList([small_model("bert"), torch.nn.MultiheadAttention(32, 4).eval()])
    expected = model[1](*[model[0](IDS)[0]] * 3)[0]
    patch(model)
    assert_agree(model[1](*[model[0](IDS)[0]] * 3)[0], expected)


class Passing(tf.LlamaModel):
    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs)


class TakingBatches(tf.LlamaModel):
    def forward(self, batch):
        return super().forward(**batch)


@pytest.mark.parametrize("kind", [Passing, TakingBatches])
@pytest.mark.parametrize("padding", [None, "left"])
def test_a_subclass_of_the_model(kind, padding):
    model, inputs = small_model("llama").model, small_inputs("llama", padding)
    expected = model(**inputs)[0]
    model.__class__ = kind
    patch(model)
    assert_agree((model(**inputs) if kind is Passing else model(inputs))[0], expected)


@pytest.mark.parametrize("name", ["llama", "mistral", "bert"])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_is_causal_on_one_layer(name, attention):
    model = small_model(name)
    model.set_attn_implementation(attention)
    layer = [part for part in model.modules() if hasattr(part, "is_causal")][-1]
    layer.is_causal = not layer.is_causal
    cases = {"input_ids": IDS[:, :4]}, {"input_ids": IDS}, small_inputs(name, "right")
    expected = [model(**inputs)[0] for inputs in cases]
    patch(model)
    for inputs, own in zip(cases, expected, strict=True):
        assert_agree(model(**inputs)[0], own)


def test_blooms_slow_but_exact():
    model = small_model("bloom", pretraining_tp=2, slow_but_exact=True)
    expected = model(IDS)[0]
    assert_agree(patch(model)(IDS)[0], expected)


def test_positions_with_fractions():
    model, halves = small_model("llama"), torch.arange(20)[None] / 2
    expected = model(IDS, position_ids=halves)[0]
    assert_agree(patch(model)(IDS, position_ids=halves)[0], expected)
    patch(model, lambda rope: rope.with_scaling(posenc.scaling.Linear(2)))
    assert_agree(model(IDS, position_ids=2 * halves)[0], expected)
    with pytest.raises(ValueError, match="position_ids with fractions"):
        model(IDS, position_ids=halves)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_edit_to_the_slowest_frequency(dtype):
    model = small_model("llama", rope_theta=1e8).to(dtype)
    model.model.rotary_emb.inv_freq[-1] *= 1.02
    assert_refused(model, "edited inv_freq", posenc.Compose)


def test_an_edit_to_the_frequencies_after_the_patch():
    model, patched = small_model("llama"), patch(small_model("llama"))
    for each in (model, patched):
        each.model.rotary_emb.inv_freq /= 2
    assert_agree(patched(IDS)[0], model(IDS)[0])


def test_an_edit_to_the_rope_of_one_type_of_layer():
    model = small_model("gemma3_text")
    model.model.rotary_emb.full_attention_inv_freq[-1] = 0
    assert_kept_but_not_swapped(model, "Gemma3RotaryEmbedding")


def test_a_rotary_subclass_that_differs_only_far_away():
    class Clamped(modeling_llama.LlamaRotaryEmbedding):
        def forward(self, x, position_ids):
            return super().forward(x, position_ids.clamp(max=100_000))

    model = small_model("llama")
    model.model.rotary_emb = Clamped(model.config)
    assert_kept_but_not_swapped(model, "this Clamped")


def test_learned_frequencies():
    model = small_model("llama")
    model.model.rotary_emb.inv_freq = torch.nn.Parameter(model.model.rotary_emb.inv_freq)
    assert_kept_but_not_swapped(model, "frequencies are learned")


@pytest.mark.parametrize("name", ["sdpa", "narrow"])
def test_a_registered_attention_function(name, monkeypatch):
    def narrow(module, q, k, v, *args, **kwargs):
        return sdpa_attention_forward(module, q, k[:, :, -999:], v[:, :, -999:], *args, **kwargs)

    model, patched = small_model("llama"), patch(small_model("llama"))
    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, name, narrow)
    model.config._attn_implementation = patched.config._attn_implementation = name
    assert_refused(model, f"registered as '{name}'")
    with pytest.raises(ValueError, match=f"registered as '{name}'"):
        patched(IDS)


def test_a_replaced_eager_function(monkeypatch):
    own = modeling_llama.eager_attention_forward
    monkeypatch.setattr(
        modeling_llama, "eager_attention_forward", lambda m, q, *a, **k: own(m, q * 1.1, *a, **k)
    )
    model = small_model("llama")
    model.set_attn_implementation("eager")
    assert_refused(model, "differ by")


def test_a_version_whose_layers_never_call_posenc(monkeypatch):
    def forward(self, hidden_states, *_, **__):
        return self.value(hidden_states), None

    monkeypatch.setattr(modeling_bert.BertSelfAttention, "forward", forward)
    assert_refused(small_model("bert"), "never calls posenc")
    assert_refused(small_model("llama").model.norm, "never call posenc")


def test_edits_to_one_layer():
    bloom = small_model("bloom", num_hidden_layers=4)
    bloom.transformer.h[2].self_attention.beta = 0.9
    assert_refused(bloom, r"transformer\.h\.2\.self_attention")

    swin = small_model("swin")
    bias = swin.encoder.layers[1].blocks[0].attention.relative_position_bias
    bias.relative_position_bias_table.zero_()
    bias.relative_position_index[1] = 0
    assert_refused(swin, r"layers\.1\.blocks\.0\.attention")

    t5 = small_model("t5", relative_attention_max_distance=128)
    layer = t5.decoder.block[0].layer[0].SelfAttention
    own = layer._relative_position_bucket
    layer._relative_position_bucket = lambda n, **how: own(n * (n > -200), **how)
    assert_refused(t5, r"decoder\.block\.0")


@pytest.mark.parametrize("name", ["llama", "phi3", "gemma3_text", "gpt_oss", "t5", "wavlm", "swin"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_probe_leaves_no_trace(name, dtype):
    model, calls = small_model(name).to(dtype).train(), []
    for part in model.modules():
        if isinstance(part, torch.nn.Linear) or "Layer" in type(part).__name__:
            part.register_forward_hook(lambda *_: calls.append(1))
    tensors = [*model.parameters(), *model.buffers()]
    values, state = [x.clone() for x in tensors], torch.get_rng_state()
    with torch.autocast("cpu"):
        unpatch(patch(model))
    assert torch.get_rng_state().equal(state) and not calls
    assert all(part.training for part in model.modules())
    for now, old, value in zip(
        [*model.parameters(), *model.buffers()], tensors, values, strict=True
    ):
        assert now is old and now.equal(value)


def test_a_dynamic_rope_that_has_grown_is_no_edit():
    scaling = {"rope_type": "dynamic", "rope_theta": 500.0, "factor": 4.0}
    model = small_model("llama", rope_parameters=scaling, max_position_embeddings=12)
    expected = model(IDS)[0]
    assert_agree(patch(model)(IDS)[0], expected)
    assert model.model.rotary_emb.max_seq_len_cached == 20
