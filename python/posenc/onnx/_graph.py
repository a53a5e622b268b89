"""Traces a model into an ONNX graph for any batch and length."""

import copy
from typing import Any

import onnxscript.optimizer
import torch
from torch import Tensor, nn

from posenc.onnx._families import example
from posenc.onnx._node import writing_nodes
from posenc.onnx._stand_ins import put_in_stand_ins
from posenc.transformers import patch, unpatch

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


def drop_round_trips(model: Any) -> None:
    """A layer splits its heads, and the node's writer joins them. Short inputs notice the cost."""
    for node in model.graph:
        inner = node.inputs[0].producer() if node.op_type == "Reshape" else None
        if inner and inner.op_type == "Reshape" and not node.outputs[0].is_graph_output():
            source, result = inner.inputs[0], node.outputs[0]
            if source.shape and source.shape == result.shape and not source.shape.has_unknown_dim():
                result.replace_all_uses_with(source)
    onnxscript.optimizer.remove_unused_nodes(model)


def traced_with_nodes(model: nn.Module) -> Any:
    patched = Tensors(model)
    put_in_stand_ins(patch(patched.model))
    with writing_nodes():
        graph = traced(patched)
    drop_round_trips(graph.model)
    return graph
