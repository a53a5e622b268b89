"""The one call into posenc that every patched layer makes."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

import posenc
from posenc.transformers._masks import Visible, refuse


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
    term: Term | None = None,
    *,
    dropout: float = 0,
    is_eager: bool = False,
    wants_weights: bool | None = False,
    **options: Any,
) -> Tensor:
    """Returns [batch, tokens, heads, dim]."""
    if wants_weights:
        refuse("output_attentions")
    if term is not None:
        options |= term.options
    if isinstance(visible, Visible):
        options["mask"] = visible.mask(k.shape[2])
    elif visible is not None:
        options["mask" if visible.dtype == torch.bool else "bias"] = visible
    if dropout:
        options |= {"dropout": dropout, "seed": int(torch.randint(2**62, ()))}
    if q.dtype != v.dtype or k.dtype != v.dtype:  # Under autocast.
        q, k = q.to(v.dtype), k.to(v.dtype)
    out = posenc.attention(q, k, v, term.encoding if term else None, **options)
    if is_eager and isinstance(visible, Visible) and visible.blind is not None:
        out = fill_blind_rows(out, v, visible.blind)
    return out.transpose(1, 2)


class Interface:
    """Stands in for ALL_ATTENTION_FUNCTIONS."""

    def get_interface(self, *_: Any) -> "Interface":
        return self

    def own_term(self, module: Any, visible: Any, keys: int, queries: int) -> Term | None:
        return None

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
        position_bias: Term | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        output_attentions: bool | None = None,
        **_: Any,
    ) -> tuple[Tensor, None]:
        visible, term, config = attention_mask, position_bias, module.config
        if isinstance(visible, Term):
            visible, term = None, visible
        out = attend(
            query,
            key,
            value,
            visible,
            term or self.own_term(module, visible, key.shape[2], query.shape[2]),
            dropout=dropout,
            is_eager=s_aux is None and config._attn_implementation_internal == "eager",
            wants_weights=config._output_attentions
            if output_attentions is None
            else output_attentions,
            scale=scaling,
            softcap=softcap,
            sinks=s_aux,
        )
        return out, None
