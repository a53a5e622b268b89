"""posenc's entry in transformers' registry of attention functions."""

from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from posenc.transformers._attend import Result, Term, attend
from posenc.transformers._masks import Visible, refuse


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
    """A mixin may pass it `posenc_prepare`, which gives the queries, the keys and the term."""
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
        term = continuous_term(term, visible, key.shape[2], others)
        visible = Visible(is_causal=True)
    return attend(
        module,
        query,
        key,
        value,
        visible,
        term,
        dropout=dropout,
        is_eager=s_aux is None and (implementation == "eager" or position_bias is not None),
        wants_weights=output_attentions,
        scale=scaling,
        softcap=softcap,
        sinks=s_aux,
    )


def continuous_term(term: Any, dense: Tensor, keys: int, batch: dict[str, Any]) -> Term:
    """A step of `generate_batch`, whose requests lie end to end. Each reads only its own pairs."""
    query_offsets, key_offsets = batch["cu_seq_lens_q"].long(), batch["cu_seq_lens_k"].long()
    options = {"query_offsets": query_offsets, "key_offsets": key_offsets}
    if term is not None and "key_positions" in term.options:
        # It has the new tokens' positions, and each request's older keys count up to those.
        indices = torch.arange(keys)
        request = torch.bucketize(indices, key_offsets[1:-1], right=True)
        last = term.options["key_positions"][0, query_offsets[1:] - 1]
        options["key_positions"] = indices + (last + 1 - key_offsets[1:])[request]
    return Term(term.encoding if term else None, options | {"bias": dense[..., :keys]})
