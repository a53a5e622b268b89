"""The one call into posenc that every patched layer makes."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

import posenc
from posenc import Mask
from posenc._arrays import is_traced
from posenc.transformers._cache import Pending
from posenc.transformers._masks import NO_LIMIT, RUNNING, Visible
from posenc.transformers._packing import as_one_row, as_rows

# The probe clears it before a layer runs, to learn whether that layer calls posenc.
REACHED = ContextVar("reached", default=True)

Result = tuple[Tensor, Tensor | None]


@dataclass
class Term:
    """Travels through a model in place of its dense position bias."""

    encoding: posenc.Encoding | None = None
    options: dict[str, Any] = field(default_factory=dict)


class SkippingPadding:
    """Marks a layer of self-attention that may leave the outputs of trailing padding at zero."""


def for_each_query_head(v: Tensor, heads: int) -> Tensor:
    return v if v.shape[1] == heads else v.repeat_interleave(heads // v.shape[1], 1)


def mask_options(
    visible: Visible | Tensor | None, keys: int, bias: Tensor | None
) -> dict[str, Any]:
    if isinstance(visible, Visible):
        mask, padding = visible.shape(), visible.padding(keys)
        has_limits = visible.is_causal or visible.window is not None
        mask = mask if padding is None else mask & Mask.padding(padding)
        return {"mask": mask, "bias": bias, "diagonal": visible.diagonal if has_limits else None}
    if visible is None:
        return {"mask": NO_LIMIT, "bias": bias}
    dense = visible[..., :keys]
    if dense.dtype == torch.bool:
        return {"mask": NO_LIMIT & Mask.boolean(dense), "bias": bias}
    return {"mask": NO_LIMIT, "bias": dense if bias is None else bias + dense}


def attend_packed(
    q: Tensor, k: Tensor, v: Tensor, offsets: Tensor, encoding: Any, options: dict[str, Any]
) -> Tensor:
    batch = q.shape[0]
    options = options | {"query_offsets": offsets, "key_offsets": offsets, "diagonal": None}
    if isinstance(ids := options.get("key_positions"), Tensor):
        options["key_positions"] = ids.expand(batch, -1).reshape(1, -1)
    out = posenc.attention(as_one_row(q), as_one_row(k), as_one_row(v), encoding, **options)
    return as_rows(out, batch).transpose(1, 2)


def attend_with_weights(
    q: Tensor, k: Tensor, v: Tensor, blind: Tensor | None, encoding: Any, options: dict[str, Any]
) -> Result:
    """The output comes from the weights, so that a loss has a gradient for them, as in eager."""
    weights = posenc.attention_weights(q, k, encoding, **options)
    if blind is not None:
        weights = torch.where(blind[:, None, :, None], 1 / k.shape[2], weights)
    if encoding is not None and "value_table=..." in encoding._description:
        return posenc.attention(q, k, v, encoding, **options), weights
    return weights @ for_each_query_head(v, q.shape[1]), weights


def attend(
    module: Any,
    q: Tensor,
    k: Tensor | Pending,
    v: Tensor,
    visible: Visible | Tensor | None,
    term: Term | Tensor | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0,
    is_eager: bool = False,
    wants_weights: bool | None = False,
    blind: Tensor | None = None,
    **options: Any,
) -> Result:
    """Gives [batch, tokens, heads, dim], and any weights. Tensors are dense masks and biases.

    Eager attention weighs all keys alike for a query that is `blind`, since it sees none.
    """
    if not torch.compiler.is_dynamo_compiling():
        REACHED.set(True)
    if not isinstance(term, Term):
        term = Term(options={} if term is None else {"bias": term})
    encoding, options = term.encoding, options | term.options
    options["scale"] = q.shape[3] ** -0.5 if scale is None else scale
    if dropout:
        options |= {"dropout": dropout, "seed": torch.randint(2**62, ())}
    if RUNNING.write_node is not None:
        return RUNNING.write_node(q, k, v, visible, encoding, blind, **options), None
    is_asked = RUNNING.wants_weights or (isinstance(visible, Visible) and visible.wants_weights)
    wants_weights = wants_weights or is_asked
    if isinstance(k, Pending):
        return k.attend(q, visible, encoding, options, wants_weights)
    if q.dtype != v.dtype or k.dtype != v.dtype:  # Under autocast.
        q, k = q.to(v.dtype), k.to(v.dtype)

    queries, keys = q.shape[2], k.shape[2]
    bias = options.get("bias")
    options = options | mask_options(visible, keys, bias)
    if isinstance(visible, Visible):
        if visible.offsets is not None:
            if not wants_weights and bias is None:
                return attend_packed(q, k, v, visible.offsets, encoding, options), None
            own = torch.arange(keys)
            options["mask"] &= Mask.boolean(visible.same_sequence(own[:, None], own[None])[:, None])
        padding = visible.padding(keys)
        if isinstance(module, SkippingPadding) and padding is not None and queries == keys:
            lengths = (padding * torch.arange(1, keys + 1)).amax(1)
            options |= {"query_lengths": lengths, "key_lengths": lengths, "diagonal": 0}
        elif is_eager:
            blind = visible.blind(queries, keys)
    elif visible is not None and visible.is_floating_point() and options.get("sinks") is None:
        blind = visible[..., :keys].amax((1, 3)) == torch.finfo(visible.dtype).min
    if blind is not None and not is_traced(blind) and not blind.any():
        blind = None
    if wants_weights:
        out, weights = attend_with_weights(q, k, v, blind, encoding, options)
        return out.transpose(1, 2), weights
    out = posenc.attention(q, k, v, encoding, **options)
    if blind is not None:
        means = for_each_query_head(v.mean(2, keepdim=True), q.shape[1])
        out = torch.where(blind[:, None, :, None], means, out)
    return out.transpose(1, 2), None
