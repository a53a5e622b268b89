"""Lets an exported model's files appear only once they have proved right."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from posenc.onnx._families import TEXT, example, most_tokens, require_served
from posenc.onnx._graph import Tensors, traced_with_nodes
from posenc.onnx._library import library_path

TOLERANCE = 1e-3  # Of the largest output, or of 1 if that is less.
LONG = 300  # Tokens. In checkpoints, distances share buckets or are clipped well before it.


def trials(config: Any) -> Iterator[dict[str, Tensor]]:
    yield example(config, 1, 1 if config.model_type in TEXT else 3)
    inputs = example(config, 3, min(LONG, most_tokens(config) or LONG))
    mask = inputs["attention_mask"]
    mask[1, mask.shape[1] // 2 :] = 0
    if config.model_type in TEXT:  # Speech is padded only at its end.
        mask[2, : mask.shape[1] // 3] = 0
    yield inputs


def checked_difference(model: Any, path: Path) -> float:
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    original, largest = Tensors(model), 0.0
    for inputs in trials(model.config):
        with torch.no_grad():
            expected = original(inputs)
        found = session.run(None, {name: x.numpy() for name, x in inputs.items()})
        for (name, right), given in zip(expected.items(), found, strict=True):
            is_alike = given.shape == right.shape
            difference = float(np.abs(given - right.numpy()).max()) if is_alike else np.inf
            if not difference <= TOLERANCE * max(1, float(right.abs().max())):
                sizes = " x ".join(map(str, inputs["attention_mask"].shape))
                raise ValueError(f"the exported {name} is off by {difference:.2g} at {sizes}")
            largest = max(largest, difference)
    return largest


def require_writable(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name the file to write")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}")
    if os.path.lexists(path) and not overwrite:
        raise FileExistsError(f"{path} exists; remove it, or ask to overwrite it")


def require_exportable(model: Any) -> None:
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise TypeError(f"a model of transformers' is needed, not {type(model).__name__}")
    require_served(model.config)
    if any(name.rpartition(".")[2] == "EncDecAttention" for name, _ in model.named_modules()):
        raise ValueError(f"{type(model).__name__} has a decoder; export its encoder alone")
    if others := {p.dtype for p in model.parameters()} - {torch.float32}:
        raise ValueError(f"the model has weights of {others.pop()}; export model.float()")


def export_checked(model: Any, destination: str | os.PathLike[str], overwrite: bool) -> float:
    path = Path(destination)
    require_exportable(model)
    require_writable(path, overwrite)
    library_path()  # Without it the check would fail, but only after the slow part.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        traced_with_nodes(model).save(draft)
        difference = checked_difference(model, draft)
        # A large model's weights have a file of their own, whose name is longer. It moves first.
        files = sorted(Path(folder).iterdir(), reverse=True)
        for file in files:
            require_writable(path.with_name(file.name), overwrite)
        for file in files:
            file.replace(path.with_name(file.name))
    return difference
