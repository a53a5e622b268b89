"""Traces a model into an ONNX graph for any batch and length."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from posenc.onnx._families import example
from posenc.onnx._node import writing_nodes
from posenc.transformers import patch, unpatch
from posenc.transformers._modules import own_name

OPSET = 20  # The first with Gelu.
TRACED_SIZES = 2, 7  # torch would take a size of 1 for a constant, and equal sizes for one size.


class Tensors(nn.Module):
    """A copy of a model for inference, which shares its weights and gives only tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = unpatch(copy.deepcopy(model, {id(p): p for p in model.parameters()}))
        self.model.config.use_cache = False
        self.model.config.output_attentions = self.model.config.output_hidden_states = False
        self.eval()

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        outputs = self.model(**inputs, return_dict=True).items()
        return {name: x for name, x in outputs if isinstance(x, Tensor) and name != "pooler_output"}


class Sinusoids(nn.Module):
    """Replaces the Conformers' table, which Python regrows for a long input as no graph could."""

    def __init__(self, width: int) -> None:
        super().__init__()
        exponents = torch.arange(0, width, 2).float() * -(math.log(10000) / width)
        self.frequencies = nn.Buffer(exponents.exp())

    def forward(self, hidden_states: Tensor) -> Tensor:
        tokens = hidden_states.shape[1]
        angles = torch.arange(tokens - 1, -tokens, -1)[:, None].float() * self.frequencies
        return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[None]


def traced(model: Tensors) -> Any:
    """Gives torch's ONNXProgram."""
    inputs = example(model.model.config, *TRACED_SIZES)
    shapes = {name: dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for name in inputs}
    with torch.no_grad():
        program = torch.export.export(model, (inputs,), dynamic_shapes=(shapes,), strict=False)
    # An input and an output cannot share a name.
    outputs = program.call_spec.out_spec.context
    graph = torch.onnx.export(
        program,
        input_names=list(inputs),
        output_names=["output_" + name if name in inputs else name for name in outputs],
        opset_version=OPSET,
        verbose=False,
    )
    assert graph is not None
    given: list[Any] = list(graph.model.graph.inputs)
    axes = {0: "batch", 1: "length"}
    graph.rename_axes({x.shape[axis].value: name for x in given for axis, name in axes.items()})
    for node in graph.model.graph.all_nodes():
        node.metadata_props.clear()  # It holds stack traces, with the exporting user's paths.
    return graph


def traced_with_nodes(model: nn.Module) -> Any:
    patched = Tensors(model)
    patch(patched.model)
    for name, module in list(patched.named_modules()):
        if own_name(module).endswith("RelPositionalEmbedding"):
            patched.set_submodule(name, Sinusoids(module.d_model))
    with writing_nodes():
        return traced(patched)
