"""The other ways in which transformers runs a model, against the model before its patch."""

from concurrent.futures import ThreadPoolExecutor

import posenc
import pytest
import torch
import transformers as tf
from posenc.transformers import patch, unpatch
from small_models import ALL, DECODERS, TRANSLATORS, small_inputs, small_model
from test_patch import assert_agree
from transformers import masking_utils

IDS = small_inputs("llama")["input_ids"]
PACKED = torch.tensor([[*range(7), 0, *range(12)], [*range(11), *range(9)]])
SWAPS = {
    "none": None,
    "rerope": lambda rope: posenc.ReRope(rope, 3),
    "self-extend": lambda rope: posenc.SelfExtend(rope, 4, 2),
    "yarn": lambda rope: rope.with_scaling(posenc.scaling.Yarn(4, 16)),
}
GREEDY = {"max_new_tokens": 8, "do_sample": False}


def eager_model(name):
    model = small_model(name, attn_implementation="eager")
    assert model.config._attn_implementation == "eager"
    return model


@pytest.mark.parametrize("name", ALL)
@torch.no_grad()
def test_output_attentions(name):
    model = eager_model(name)
    inputs = small_inputs(name, "left") | {"output_attentions": True}
    expected, got = model(**inputs), patch(model)(**inputs)
    assert_agree(got[0], expected[0])
    keys = [key for key in expected if key.endswith("attentions")]
    assert keys
    for key in keys:
        torch.testing.assert_close(got[key], expected[key], atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", ["llama", "t5", "deberta-v2"])
def test_gradients_from_and_for_the_attentions(name):
    model, inputs = eager_model(name), small_inputs(name)

    def gradients():
        out = model(**inputs, output_attentions=True)
        weights = out["encoder_attentions" if name == "t5" else "attentions"][1]
        loss = out[0].sin().mean() + weights.square().mean()
        return torch.autograd.grad(loss, [weights, model.get_input_embeddings().weight])

    expected = gradients()
    patch(model)
    for got, own in zip(gradients(), expected, strict=True):
        assert_agree(got, own, 1e-3)


@pytest.mark.parametrize("name", ["llama", "gpt2", "vit"])
def test_attentions_from_the_config_under_checkpointing(name):
    model, inputs = eager_model(name).train(), small_inputs(name)
    model.gradient_checkpointing_enable()
    model.config.output_attentions = True
    for part in model.modules():
        part.p = 0  # No dropout.

    def gradient():
        out = model(**inputs)
        loss = out[0].sin().mean() + out.attentions[1].square().mean()
        return torch.autograd.grad(loss, next(model.parameters()))[0]

    expected = gradient()
    patch(model)
    assert_agree(gradient(), expected, 1e-3)


@pytest.mark.parametrize("name", ["mpnet", "t5", "bert"])
@torch.no_grad()
def test_a_row_that_is_all_padding(name):
    model, inputs = small_model(name), small_inputs(name, "right")
    inputs["attention_mask"][0] = 0
    expected = model(**inputs)[0]
    assert_agree(patch(model)(**inputs)[0], expected)


@pytest.mark.parametrize("name", ["llama", "mistral", "gemma3_text", "gpt2", "gpt_oss"])
def test_packed_sequences(name):
    model = small_model(name)

    def results():
        loss = model(IDS, position_ids=PACKED, use_cache=False, labels=IDS).loss
        return loss, *torch.autograd.grad(loss, model.get_input_embeddings().weight)

    expected = results()
    patch(model)
    for got, own in zip(results(), expected, strict=True):
        assert_agree(got, own)


@pytest.mark.parametrize("swap", SWAPS.values(), ids=SWAPS)
@pytest.mark.parametrize("wants_weights", [False, True])
@torch.no_grad()
def test_a_packed_sequence_is_as_if_alone(swap, wants_weights):
    model = patch(small_model("llama"), swap)
    packed = model(IDS, position_ids=PACKED, use_cache=False, output_attentions=wants_weights)
    assert_agree(packed[0][:1, 8:], model(IDS[:1, 8:])[0])
    assert_agree(packed[0][1:, :11], model(IDS[1:, :11])[0])


@pytest.mark.parametrize("name", ["llama", "mistral", "bert", "t5", "modernbert", "deberta-v2"])
@torch.no_grad()
def test_skipping_the_padding_keeps_the_real_tokens(name):
    model, inputs = small_model(name), small_inputs(name, "right")
    if name == "t5":  # Its cross-attention then has as many queries as keys.
        inputs["decoder_input_ids"] = IDS
    real = inputs["attention_mask"].bool() | (name == "t5")
    expected, got = model(**inputs)[0], patch(model, skip_padding=True)(**inputs)[0]
    assert_agree(got[real], expected[real])
    assert name in ("t5", "deberta-v2") or (got - expected)[~real].abs().max() > 0.01


@pytest.mark.parametrize("name", sorted({*DECODERS, *TRANSLATORS} - {"mpt"}))
def test_a_static_cache(name):
    model, inputs = small_model(name), small_inputs(name, "left")
    inputs.pop("decoder_input_ids", None)
    expected = model.generate(**inputs, **GREEDY)
    assert patch(model).generate(**inputs, **GREEDY, cache_implementation="static").equal(expected)


@pytest.mark.parametrize("name", ["llama", "gemma3_text"])
@pytest.mark.parametrize("swap", SWAPS.values(), ids=SWAPS)
def test_static_and_continuous_generation_under_a_swap(name, swap):
    model = patch(small_model(name), swap)
    prompts = [IDS[0, 6:].tolist(), IDS[1].tolist()]
    expected = [
        model.generate(torch.tensor([ids]), use_cache=False, **GREEDY)[0, -8:].tolist()
        for ids in prompts
    ]
    static = model.generate(**small_inputs(name, "left"), **GREEDY, cache_implementation="static")
    assert static[:, -8:].tolist() == expected
    sizes = tf.ContinuousBatchingConfig(num_blocks=32, max_batch_tokens=16, page_size=8)
    config = tf.GenerationConfig(**GREEDY, eos_token_id=-1, pad_token_id=0)
    results = model.generate_batch(prompts, config, sizes, progress_bar=False)
    assert [result.generated_tokens for result in results.values()] == expected


@pytest.mark.parametrize(
    "extra",
    [
        {"or_mask_function": lambda batch, head, query, key: key < 3},
        {"block_sequence_ids": torch.tensor([[-1] * 4 + [0] * 6 + [-1] * 10] * 2)},
        None,
    ],
)
@torch.no_grad()
def test_a_mask_that_posenc_cannot_describe_stays_dense(extra):
    class Special(tf.LlamaModel):
        def forward(self, input_ids, attention_mask=None, **others):
            embeds = self.embed_tokens(input_ids)
            make = (
                masking_utils.create_causal_mask
                if extra
                else masking_utils.create_chunked_causal_mask
            )
            if input_ids.shape == IDS.shape:
                attention_mask = make(self.config, embeds, None, None, **extra or {})
            return super().forward(input_ids, attention_mask, **others)

    model = small_model("llama", attention_chunk_size=6).model
    model.__class__ = Special
    expected = model(IDS)[0]
    assert_agree(patch(model)(IDS)[0], expected)


@torch.no_grad()
def test_a_dense_mask_of_transformers_own():
    model, inputs = eager_model("llama"), small_inputs("llama", "left")
    embeds = model.model.embed_tokens(IDS)
    mask = masking_utils.create_causal_mask(model.config, embeds, inputs["attention_mask"], None)
    expected = model(IDS, mask)[0]
    assert_agree(patch(model)(IDS, mask)[0], expected)


def test_the_config_stays_the_models_own():
    model = small_model("llama").model
    config, expected = model.config, model(IDS)[0]
    patch(model, posenc.Compose)
    with ThreadPoolExecutor(4) as threads:
        for out in threads.map(lambda _: model(IDS)[0], range(12)):
            assert_agree(out, expected)
    assert model.config is config and config._attn_implementation == "sdpa"
    assert type(type(model)(config)) is type(unpatch(model)) is tf.LlamaModel
