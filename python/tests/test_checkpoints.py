"""Real checkpoints, which download. Run them with `scripts/test-python -m checkpoints`."""

import subprocess

import pytest
import torch
import transformers as tf
from posenc.transformers import KvCache, patch
from sentence_transformers import SentenceTransformer
from test_patch import assert_agree
from test_workflows import trained, with_lora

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


def test_whispers_word_timestamps():
    recognise = tf.pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    sound = spoken(
        "The old house by the river has stood empty since the winter of the great flood."
    )
    expected = recognise(dict(sound), return_timestamps="word")
    patch(recognise.model)
    assert len(expected["chunks"]) > 8
    assert recognise(dict(sound), return_timestamps="word") == expected


def spoken(text):
    recording = subprocess.run(["espeak-ng", "--stdout", text], check=True, capture_output=True)
    samples = torch.frombuffer(bytearray(recording.stdout[44:]), dtype=torch.int16) / 2**15
    slower = torch.nn.functional.interpolate(
        samples[None, None], scale_factor=16000 / 22050, mode="linear"
    )
    return {"raw": slower[0, 0].numpy(), "sampling_rate": 16000}


def test_sentence_transformers_with_two_workers():
    encoder = SentenceTransformer("sentence-transformers/all-mpnet-base-v2", device="cpu")
    expected = torch.tensor(encoder.encode(TEXTS * 2))
    pool = patch(encoder, skip_padding=True).start_multi_process_pool(["cpu"] * 2)
    try:
        assert_agree(torch.tensor(encoder.encode(TEXTS * 2, pool=pool, chunk_size=2)), expected)
    finally:
        encoder.stop_multi_process_pool(pool)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_chat_from_posencs_cache(dtype):
    chat = tf.pipeline(
        "text-generation", "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    question = [{"role": "user", "content": "What is the capital of France?"}]
    options = {"max_new_tokens": 8, "do_sample": False, "num_beams": 2}
    expected = chat(question, **options)
    patch(chat.model)
    assert chat(question, **options, cache=KvCache(dtype)) == expected


def test_smollm2_under_trainer_with_packing_and_lora(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    stock, other = (
        tf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32) for _ in range(2)
    )
    assert_agree(trained(with_lora(patch(other)), tmp_path), trained(with_lora(stock), tmp_path))
