"""The one call into posenc that every patched layer makes."""

import threading
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import posenc
from posenc import Mask
from posenc.transformers._cache import Pending
from posenc.transformers._masks import NO_LIMIT, Visible, refuse
from posenc.transformers._packing import as_one_row, as_rows

# The probe clears it before a layer runs, to learn whether that layer calls posenc.
REACHED = ContextVar("reached", default=True)

Result = tuple[Tensor, Tensor | None]


@dataclass
class Term:
    """Travels through a model in place of its dense position bias."""

    encoding: posenc.Encoding | None = None
    options: dict[str, Any] = field(default_factory=dict)


class Running(threading.local):
    """The model whose `forward` this thread is in."""

    stack: object = None
    wants_weights = False  # Some families do not pass `output_attentions` on to their layers.


RUNNING = Running()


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
    return as_rows(out, batch)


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
    wants_weights = wants_weights or RUNNING.wants_weights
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
                return attend_packed(q, k, v, visible.offsets, encoding, options).transpose(
                    1, 2
                ), None
            own = torch.arange(keys)
            options["mask"] &= Mask.boolean(visible.same_sequence(own[:, None], own[None])[:, None])
        padding = visible.padding(keys)
        if isinstance(module, SkippingPadding) and padding is not None and queries == keys:
            lengths = (padding * torch.arange(1, keys + 1)).amax(1)
            options |= {"query_lengths": lengths, "key_lengths": lengths, "diagonal": 0}
        elif is_eager:
            blind = visible.blind(queries, keys)
    if wants_weights:
        out, weights = attend_with_weights(q, k, v, blind, encoding, options)
        return out.transpose(1, 2), weights
    out = posenc.attention(q, k, v, encoding, **options)
    if blind is not None:
        means = for_each_query_head(v.mean(2, keepdim=True), q.shape[1])
        out = torch.where(blind[:, None, :, None], means, out)
    return out.transpose(1, 2), None


def require_own_attention(name: str | None) -> None:
    """A registered function would never be called, and may differ only on very long inputs."""
    if (function := ALL_ATTENTION_FUNCTIONS.get(name)) is not None:
        home = getattr(function, "__globals__", {}).get("__name__", "")
        if not home.startswith(("transformers.", "posenc.")):
            refuse(f"the attention function that is registered as {name!r}")


def as_sdpa_sees(visible: Any, is_causal: bool, queries: int, keys: int) -> Any:
    """Where it has no mask, sdpa asks the layer, and puts the first query on the first key."""
    if isinstance(visible, Visible) and visible.is_implied and visible.is_causal != is_causal:
        visible = None if visible.window is None or keys < visible.window else visible
    if visible is None and is_causal and queries > 1:
        return Visible(is_causal=True, diagonal=0)
    return visible


def attention_function(
    module: Any,
    query: Tensor,
    key: Any,
    value: Tensor,
    attention_mask: Any,
    *,
    scaling: float | None = None,
    dropout: float = 0,
    is_causal: bool | None = None,
    position_bias: Term | Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> Result:
    """posenc's entry in transformers' registry. A mixin may pass it `posenc_prepare`."""
    visible, term, config = attention_mask, position_bias, module.config
    if "posenc_prepare" in others:
        query, key, term = others["posenc_prepare"](query, key)
    implementation = getattr(config, "own", config)._attn_implementation
    if not torch.compiler.is_dynamo_compiling():
        require_own_attention(implementation)
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    if visible is None and is_causal and implementation not in ("sdpa", "eager", None):
        refuse(f"a causal layer with no mask under {implementation}")
    if implementation == "sdpa":
        visible = as_sdpa_sees(visible, is_causal, query.shape[2], key.shape[2])
    if "read_index" in others:
        if position_bias is not None:
            refuse("a position bias under generate_batch")
        return attend_continuous(
            module,
            query,
            key,
            value,
            visible,
            term,
            others,
            scale=scaling,
            softcap=softcap,
            sinks=s_aux,
        )
    return attend(
        module,
        query,
        key,
        value,
        visible,
        term,
        dropout=dropout,
        is_eager=s_aux is None and implementation == "eager",
        wants_weights=output_attentions,
        scale=scaling,
        softcap=softcap,
        sinks=s_aux,
    )


def attend_continuous(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dense: Tensor,
    term: Any,
    batch: dict[str, Any],
    **options: Any,
) -> Result:
    """A step of `generate_batch`, whose requests lie end to end. Each reads only its own pairs."""
    query_offsets, key_offsets = batch["cu_seq_lens_q"].long(), batch["cu_seq_lens_k"].long()
    options |= {"query_offsets": query_offsets, "key_offsets": key_offsets}
    if term is not None and "key_positions" in term.options:
        # It has the new tokens' positions, and each request's older keys count up to those.
        indices = torch.arange(k.shape[2])
        request = torch.bucketize(indices, key_offsets[1:-1], right=True)
        last = term.options["key_positions"][0, query_offsets[1:] - 1]
        options["key_positions"] = indices + (last + 1 - key_offsets[1:])[request]
    term = Term(term.encoding if term else None, options | {"bias": dense[..., : k.shape[2]]})
    return attend(module, q, k, v, Visible(is_causal=True), term, scale=options["scale"])
