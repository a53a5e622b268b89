"""The contenders of onnx_runtime.py: each encoder with posenc's operator, and every usual way."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import posenc.onnx
import torch
import transformers as tf
from onnxruntime.transformers.optimizer import optimize_model
from patched_models import DEBERTA_V3, RELATIVE, downloaded, shaped
from posenc.onnx._families import example
from posenc.onnx._graph import OPSET, TRACED_SIZES, Tensors, traced


class Encoder(NamedTuple):
    load: Callable[..., Any]
    fusions: str  # The model type for ONNX Runtime's transformers optimiser.


CONFORMER_L = {"hidden_size": 512, "num_hidden_layers": 17, "num_attention_heads": 8}
CONFORMER_L |= {"intermediate_size": 2048}
ENCODERS = {
    "t5-small": Encoder(downloaded(tf.T5EncoderModel, "google-t5/t5-small"), "t5"),
    "deberta": Encoder(
        shaped("deberta-v2", **DEBERTA_V3 | RELATIVE, norm_rel_ebd="layer_norm"), "bert"
    ),
    "conformer": Encoder(
        shaped("wav2vec2-bert", **CONFORMER_L, position_embeddings_type="relative"), "conformer"
    ),
}


def by_torch_export(model: Any, path: Path) -> None:
    traced(Tensors(model)).save(path)


def by_torchscript(model: Any, path: Path) -> None:
    """The older exporter, whose patterns the transformers optimiser was written for."""
    inputs = example(model.config, *TRACED_SIZES)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The benchmark compares the outputs at every length.
        torch.onnx.export(
            Tensors(model),
            (inputs, {}),
            path,
            input_names=list(inputs),
            dynamic_axes={name: {0: "batch", 1: "length"} for name in inputs},
            opset_version=OPSET,
            dynamo=False,
        )


def exports_of(name: str, folder: Path) -> tuple[Any, dict[str, Path]]:
    """Gives the model's config, and its files by contender. It makes only the missing ones."""
    encoder, paths = ENCODERS[name], {}
    folder.mkdir(parents=True, exist_ok=True)

    def is_missing(contender: str) -> bool:
        paths[contender] = folder / f"{name}-{contender.replace(', ', '-')}.onnx"
        return not paths[contender].exists()

    def loaded(attention: str) -> Any:
        torch.manual_seed(0)
        return encoder.load(attn_implementation=attention).eval()

    model = loaded("eager")
    if is_missing("posenc"):
        posenc.onnx.export(model, paths["posenc"])
    ways = [("torch.export", by_torch_export, model), ("TorchScript", by_torchscript, model)]
    if model._supports_sdpa:  # The newer exporter fails on T5 with SDPA.
        ways.append(("TorchScript, SDPA", by_torchscript, loaded("sdpa")))
    for way, export, original in ways:
        if is_missing(way):
            export(original, paths[way])
        if is_missing(fused := way + ", fused"):
            sizes = model.config.num_attention_heads, model.config.hidden_size
            optimised = optimize_model(str(paths[way]), encoder.fusions, *sizes)
            optimised.save_model_to_file(str(paths[fused]))
    return model.config, paths
