"""Small exported models in ONNX Runtime, against transformers' own outputs."""

import json

import numpy as np
import posenc.onnx
import pytest
import torch
import transformers as tf
from onnx_sessions import onnx, session_of
from posenc.onnx.__main__ import main
from small_models import small_inputs, small_model

pytest.importorskip("onnxscript")

slow = pytest.mark.slow
FAMILIES = [
    ("t5", "t5"),
    ("deberta-v2", "deberta"),
    ("wav2vec2-bert:relative", "transformer_xl"),
    ("wav2vec2-bert", "shaw"),
    ("bloom", "alibi"),
    *(pytest.param(name, "t5", marks=slow) for name in ("mt5", "umt5", "mpnet")),
    *(
        pytest.param(name, "deberta", marks=slow)
        for name in ("deberta", "deberta-v2:short", "deberta-v2:convolution")
    ),
    pytest.param("wav2vec2-conformer", "transformer_xl", marks=slow),
    pytest.param("parakeet_encoder", "transformer_xl", marks=slow),
    pytest.param("mpt", "alibi", marks=slow),
]


def encoder_of(name, **changes):
    if name.endswith((":relative", "conformer")):
        changes["max_source_positions"] = 16  # Longer inputs make transformers regrow its table.
    model = small_model(name, **changes)
    model.set_attn_implementation("eager")
    return model, model.encoder if name.endswith("t5") else model.base_model


def padded_inputs(name, batch, length):
    """Its rows are whole, padded at the end, padded at the start, and with holes."""
    key, sample = next(iter(small_inputs(name).items()))
    at, is_text = torch.arange(length), key == "input_ids"
    rows = [at >= 0, at <= length // 2, at >= length // 3, at % 3 != 1][: 4 if is_text else 2]
    mask = torch.stack([rows[row % len(rows)] for row in range(batch)]).long()
    torch.manual_seed(length)
    shape = batch, length, *sample.shape[2:]
    values = torch.randint(3, 64, shape) if is_text else torch.randn(shape)
    return {key: values, "attention_mask": mask}


def assert_same_output(session, model, inputs):
    with torch.no_grad():
        right = model(**inputs)[0]
    found = session.run(None, {name: x.numpy() for name, x in inputs.items()})[0]
    np.testing.assert_allclose(found, right, rtol=0, atol=1e-4, strict=True)


def nodes_of(path):
    return [node for node in onnx.load(path).graph.node if node.domain == "ai.posenc"]


@pytest.mark.parametrize("name, encoding", FAMILIES)
def test_the_command_exports_any_batch_and_length(name, encoding, tmp_path, capsys):
    whole, encoder = encoder_of(name)
    whole.save_pretrained(tmp_path / "checkpoint")
    path = tmp_path / "model.onnx"
    path.write_text("older")
    main([str(tmp_path / "checkpoint"), str(path), "--overwrite"])
    assert f"Wrote {path}" in capsys.readouterr().out
    assert {file.name for file in tmp_path.iterdir()} == {"checkpoint", "model.onnx"}
    assert b"site-packages" not in path.read_bytes()

    attributes = [x for node in nodes_of(path) for x in node.attribute if x.name == "encoding"]
    assert [json.loads(x.s)["type"] for x in attributes] == [encoding] * 2
    for threads in (1, 3):
        session = session_of(path, threads)
        assert all(x.shape[:2] == ["batch", "length"] for x in session.get_inputs())
        for batch, length in (1, 1), (2, 2), (1, 33), (4, 21), (5, 150):
            length += 20 * (name == "wav2vec2-conformer")  # Its samples must fill a frame.
            assert_same_output(session, encoder, padded_inputs(name, batch, length))


@slow
def test_a_head_and_token_types_are_kept(tmp_path):
    config = small_model("deberta-v2", type_vocab_size=2, initializer_range=0.3).config
    model = tf.AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(tmp_path)
    main([str(tmp_path), str(tmp_path / "model.onnx"), "--head"])
    session, inputs = session_of(tmp_path / "model.onnx"), padded_inputs("deberta-v2", 4, 30)
    assert [x.name for x in session.get_outputs()] == ["logits"]
    assert_same_output(session, model, inputs | {"token_type_ids": inputs["input_ids"] // 32})


@slow
@pytest.mark.parametrize("flags", [[], ["--head"]])
def test_a_recogniser_gives_its_encoder_or_its_logits(flags, tmp_path):
    encoder = small_model("parakeet_encoder")
    config = tf.ParakeetCTCConfig(encoder_config=encoder.config, vocab_size=9, pad_token_id=8)
    model = tf.ParakeetForCTC(config).eval()
    model.set_attn_implementation("eager")
    model.encoder.load_state_dict(encoder.state_dict())
    model.save_pretrained(tmp_path)
    main([str(tmp_path), str(tmp_path / "model.onnx"), *flags])
    session, inputs = session_of(tmp_path / "model.onnx"), padded_inputs("parakeet_encoder", 2, 30)
    assert_same_output(session, model if flags else model.encoder, inputs)


def test_a_wrong_export_changes_neither_the_file_nor_the_model(tmp_path, monkeypatch):
    from posenc.onnx import _node

    model, path = small_model("deberta-v2", num_hidden_layers=1).train(), tmp_path / "model.onnx"
    path.write_text("older")
    with pytest.raises(FileExistsError, match="exists"):
        posenc.onnx.export(model, path)

    with monkeypatch.context() as planted:
        planted.setitem(_node.NAMES, "Deberta", lambda *all: _node.deberta(*all[:3], 40, True))
        with pytest.raises(ValueError, match="last_hidden_state is off by .* at 3 x 300"):
            posenc.onnx.export(model, path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "older"
    assert model.training and not any(hasattr(part, "_mixins") for part in model.modules())


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: small_model("bert"), "cannot export bert; it exports t5"),
        (lambda: small_model("t5"), "has a decoder"),
        (lambda: small_model("mpnet").bfloat16(), "bfloat16"),
        (lambda: small_model("deberta-v2", relative_attention=False), "usual export serves it"),
        pytest.param(
            lambda: small_model("wav2vec2-bert", position_embeddings_type="rotary"),
            "usual export serves it",
            marks=slow,
        ),
    ],
)
def test_other_models_are_refused(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        posenc.onnx.export(make(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command_says_what_is_wrong(tmp_path, monkeypatch):
    def assert_refused(message, output="model.onnx"):
        with pytest.raises(SystemExit, match="error: .*" + message):
            main([str(tmp_path), str(tmp_path / output)])

    small_model("llama").config.save_pretrained(tmp_path)
    assert_refused("cannot export llama")
    small_model("mpnet", num_hidden_layers=1).save_pretrained(tmp_path)
    small_model("mpnet").config.save_pretrained(tmp_path)
    assert_refused("lacks 16 weights")
    assert_refused("exists", "config.json")
    assert_refused("is a folder", ".")
    assert_refused("no folder", "missing/model.onnx")
    monkeypatch.setenv("POSENC_ONNXRUNTIME_LIBRARY", str(tmp_path / "missing.so"))
    assert_refused("run scripts/onnx-runtime")
    assert not list(tmp_path.glob("*.onnx"))
