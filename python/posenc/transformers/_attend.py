"""The one call into posenc that every patched layer makes."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import posenc
from posenc import Mask
from posenc.transformers._masks import NO_LIMIT, Visible, refuse

# The probe clears it before a layer runs, to learn whether that layer calls posenc.
REACHED = ContextVar("reached", default=True)
CAUSAL = Visible(Mask.causal(), is_causal=True)


@dataclass
class Term:
    """Travels through a model in place of its dense position bias."""

    encoding: posenc.Encoding
    options: dict[str, Any] = field(default_factory=dict)

    def __add__(self, bias: Tensor) -> "Term":
        """Swin adds the mask of its shifted windows."""
        return replace(self, options=self.options | {"bias": bias})


def fill_blind_rows(out: Tensor, v: Tensor, is_blind: Tensor) -> Tensor:
    """Eager attention gives a padded query that sees no key the mean of all the values."""
    means = v.mean(2, keepdim=True).repeat_interleave(out.shape[1] // v.shape[1], 1)
    return torch.where(is_blind[:, None, :, None], means, out)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    visible: Visible | Tensor | None,
    term: Term | Tensor | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0,
    is_eager: bool = False,
    wants_weights: bool | None = False,
    **options: Any,
) -> Tensor:
    """Returns [batch, tokens, heads, dim]. Tensors are transformers' own dense masks and biases."""
    REACHED.set(True)
    if wants_weights:
        refuse("output_attentions")
    encoding, mask = None, NO_LIMIT
    if isinstance(term, Term):
        encoding, options = term.encoding, options | term.options
    elif term is not None:
        options["bias"] = term.contiguous()
    if isinstance(visible, Visible):
        mask &= visible.mask(k.shape[2])
    elif visible is not None and visible.dtype == torch.bool:
        mask &= Mask.boolean(visible.contiguous())
    elif visible is not None:
        options["bias"] = options["bias"] + visible if "bias" in options else visible.contiguous()
    if dropout:
        options |= {"dropout": dropout, "seed": int(torch.randint(2**62, ()))}
    if q.dtype != v.dtype or k.dtype != v.dtype:  # Under autocast.
        q, k = q.to(v.dtype), k.to(v.dtype)
    scale = q.shape[3] ** -0.5 if scale is None else scale
    out = posenc.attention(q, k, v, encoding, mask=mask, scale=scale, **options)
    if is_eager and isinstance(visible, Visible) and visible.blind is not None:
        out = fill_blind_rows(out, v, visible.blind)
    return out.transpose(1, 2)


def require_own_attention(name: str | None) -> None:
    """A registered function would never be called, and may differ only on very long inputs."""
    if (function := ALL_ATTENTION_FUNCTIONS.get(name)) is not None:
        home = getattr(function, "__globals__", {}).get("__name__", "")
        if not home.startswith("transformers."):
            refuse(f"the attention function that is registered as {name!r}")


class Interface:
    """Stands in for ALL_ATTENTION_FUNCTIONS."""

    def get_interface(self, name: str | None, *_: Any) -> "Interface":
        require_own_attention(name)
        return self

    def __call__(
        self,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Any,
        *,
        scaling: float | None = None,
        dropout: float = 0,
        is_causal: bool | None = None,
        position_bias: Term | Tensor | None = None,
        swapped_term: Callable[[int], Term] | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        output_attentions: bool | None = None,
        **_: Any,
    ) -> tuple[Tensor, None]:
        visible, term, config = attention_mask, position_bias, module.config
        if isinstance(visible, Term):
            visible, term = None, visible
        if swapped_term:
            term = swapped_term(key.shape[2])
        implementation, diagonal = config._attn_implementation_internal, None
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if visible is None and is_causal and implementation not in ("sdpa", "eager", None):
            refuse(f"a causal layer with no mask under {implementation}")
        if implementation == "sdpa" and (visible is None or getattr(visible, "is_implied", False)):
            # With no mask, sdpa asks the layer, and puts the first query on the first key.
            visible, diagonal = (CAUSAL, 0) if is_causal and query.shape[2] > 1 else (None, None)
            if visible and isinstance(term, Term) and key.shape[2] > query.shape[2]:
                refuse("several queries after cached keys with no mask, under relative positions")
        out = attend(
            query,
            key,
            value,
            visible,
            term,
            dropout=dropout,
            is_eager=s_aux is None and implementation == "eager",
            wants_weights=config._output_attentions
            if output_attentions is None
            else output_attentions,
            scale=scaling,
            softcap=softcap,
            sinks=s_aux,
            diagonal=diagonal,
        )
        return out, None
