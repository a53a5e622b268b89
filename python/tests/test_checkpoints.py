"""Real checkpoints, which download. Run them with `scripts/test-python --checkpoints`."""

import pytest
import torch
import transformers as tf
from posenc.transformers import patch
from test_patch import assert_agree

pytestmark = pytest.mark.checkpoints

TEXTS = [
    "translate English to German: The house by the river is old. " * 20,
    "The capital of France is",
]
GENERATORS = {
    "google-t5/t5-small": tf.AutoModelForSeq2SeqLM,
    "HuggingFaceTB/SmolLM2-135M-Instruct": tf.AutoModelForCausalLM,
    "distilbert/distilgpt2": tf.AutoModelForCausalLM,
}
OTHERS = {
    "google-bert/bert-base-uncased": None,
    "sentence-transformers/all-mpnet-base-v2": None,
    "google/vit-base-patch16-224": {"pixel_values": (2, 3, 224, 224)},
    "microsoft/swin-tiny-patch4-window7-224": {"pixel_values": (2, 3, 224, 224)},
    "facebook/w2v-bert-2.0": {"input_features": (1, 100, 160)},
}


def tokens(name, side):
    tokenizer = tf.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(TEXTS, padding=True, return_tensors="pt")


@pytest.mark.parametrize("name", GENERATORS)
def test_the_same_tokens(name):
    model, inputs = (
        GENERATORS[name].from_pretrained(name, dtype=torch.float32),
        tokens(name, "left"),
    )
    options = {
        "max_new_tokens": 12,
        "do_sample": False,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    expected = [model.generate(**inputs, **options, num_beams=beams) for beams in (1, 2)]
    for beams, stock in enumerate(expected, 1):
        got = patch(model).generate(**inputs, **options, num_beams=beams)
        assert got.sequences.equal(stock.sequences)
        assert_agree(torch.stack(got.logits), torch.stack(stock.logits), 1e-3)


@pytest.mark.parametrize("name", OTHERS)
@torch.no_grad()
def test_the_same_outputs(name):
    model, shapes = tf.AutoModel.from_pretrained(name, dtype=torch.float32), OTHERS[name]
    torch.manual_seed(0)
    inputs = (
        {key: torch.randn(shape) for key, shape in shapes.items()}
        if shapes
        else tokens(name, "right")
    )
    expected = model(**inputs)[0]
    assert_agree(patch(model)(**inputs)[0], expected, 1e-3)


@torch.no_grad()
def test_whisper_and_sam():
    torch.manual_seed(0)
    whisper = tf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound = torch.randn(1, 80, 3000)
    expected = whisper.generate(sound, max_new_tokens=8)
    assert patch(whisper).generate(sound, max_new_tokens=8).equal(expected)
    sam, image = tf.SamModel.from_pretrained("facebook/sam-vit-base"), torch.randn(1, 3, 1024, 1024)
    points = torch.tensor([[[[400.0, 600.0]]]])
    masks = sam(image, input_points=points).pred_masks
    assert_agree(patch(sam)(image, input_points=points).pred_masks, masks, 1e-3)
