"""Writes a patched layer's attention as a node, which onnx_runtime/attention.hpp specifies."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from posenc import Encoding, T5Direction
from posenc._descriptions import completed, evaluated
from posenc.transformers._masks import RUNNING, Visible

Settings = dict[str, Any]


def t5(_table: Tensor, direction: T5Direction, max_distance: int, _axis: None) -> Settings:
    return {"type": "t5", "direction": direction.name, "max_distance": max_distance}


def deberta(keys: Any, queries: Any, heads: int, max_distance: int, bucketed: bool) -> Settings:
    terms = "queries" if keys is None else "keys" if queries is None else "both"
    reach = {"max_distance": max_distance, "bucketed": bucketed}
    return {"type": "deberta", "heads": heads, "terms": terms} | reach


def transformer_xl(_keys: Tensor, _u: Tensor, _v: Tensor, left: int | None) -> Settings:
    return {"type": "transformer_xl", "left": left}


def shaw(_keys: Tensor, values: Any, left: int, right: int, heads: int | None) -> Settings:
    tables = {"heads": heads, "values": values is not None}
    return {"type": "shaw", "left": left, "right": right} | tables


def alibi(heads: int, max_bias: float) -> Settings:
    return {"type": "alibi", "heads": heads, "max_bias": max_bias}


# What the names in an encoding's description mean to the C interface.
NAMES = {
    "T5Bias": t5,
    "T5Direction": T5Direction,
    "Deberta": deberta,
    "TransformerXl": transformer_xl,
    "Shaw": shaw,
    "Alibi": alibi,
}


def settings_of(encoding: Encoding) -> str:
    settings = completed(evaluated(encoding._description, NAMES), iter(encoding.tables))
    return json.dumps({key: value for key, value in settings.items() if value is not None})


def write_node(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    visible: Visible | Tensor,
    encoding: Encoding | None,
    blind: Tensor | None,
    *,
    scale: float,
    key_positions: Tensor | None = None,
    query_positions: int = 0,
    **others: Any,
) -> Tensor:
    """Takes the arguments of `attend`, and gives [batch, tokens, heads, dim] as that does."""
    if encoding is None:
        raise ValueError("this model adds no positions to its scores; its usual export serves it")
    if isinstance(visible, Visible) and visible.window is None and visible.offsets is None:
        padding, is_causal = visible.history, visible.is_causal
    elif (
        blind is not None
    ):  # Parakeet's dense mask pairs the real tokens, and the others are blind.
        padding, is_causal = ~blind, False
    else:
        raise ValueError("the operator cannot serve this model's attention mask")
    if query_positions or any(value is not None for value in others.values()):
        raise ValueError("the operator cannot serve this model's options of attention")
    heads = q.shape[1]
    # These undo the layer's own changes of layout, and both are then dropped from the graph.
    q, k, v = (x.transpose(1, 2).flatten(2) for x in (q, k, v))
    out = torch.onnx.ops.symbolic(
        "ai.posenc::Attention",
        [q, k, v, padding, key_positions, *encoding.tables],
        {
            "version": 1,
            "encoding": settings_of(encoding),
            "heads": heads,
            "scale": float(scale),
            "causal": int(is_causal),
            "pads_queries": int(blind is not None),
        },
        dtype=v.dtype,
        shape=v.shape,
        version=1,
    )
    return out.unflatten(2, (heads, -1))


@contextmanager
def writing_nodes() -> Iterator[None]:
    RUNNING.write_node = write_node
    try:
        yield
    finally:
        RUNNING.write_node = None
