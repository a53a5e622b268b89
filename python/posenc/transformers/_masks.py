"""Stand-ins for transformers' mask builders. They describe a mask, and build no array of pairs."""

import functools
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from posenc import Mask

# Joined to every mask, so that an encoding's own limits never add to the model's.
NO_LIMIT = Mask.none()


def refuse(what: str) -> NoReturn:
    raise ValueError(f"posenc cannot serve {what}; call posenc.transformers.unpatch(model) first")


@dataclass
class Visible:
    shape: Mask
    padding: Tensor | None = None  # [batch, all tokens so far], if any is padding.
    is_causal: bool = False
    seen: int = 0  # The tokens before this call.
    window: int | None = None
    is_implied: bool = False  # Under sdpa, transformers would leave it to each layer's `is_causal`.

    def to(self, *_: Any) -> "Visible":
        return self

    def mask(self, keys: int) -> Mask:
        """A sliding cache holds only the last keys."""
        if self.padding is None:
            return self.shape
        return self.shape & Mask.padding(self.padding[:, -keys:])

    @functools.cached_property
    def blind(self) -> Tensor | None:
        """The padded queries that see no key, if there are any."""
        if self.padding is None or not self.is_causal:
            return None
        real = self.padding.cumsum(1)
        behind = (
            functional.pad(real, (self.window, -self.window))
            if self.window and self.window < real.shape[1]
            else 0
        )
        flags = (real == behind)[:, self.seen :]
        return flags if flags.any() else None

    @functools.cached_property
    def counted(self) -> Tensor | None:
        """Positions that leave padding out of their count."""
        return None if self.padding is None else (self.padding.cumsum(1) - 1).clamp(min=0)


def padding_of(attention_mask: Tensor | None, keys: int) -> Tensor | None:
    if attention_mask is None:
        return None
    if attention_mask.dim() != 2 or attention_mask.shape[1] != keys:
        refuse(f"an attention_mask of {list(attention_mask.shape)} for {keys} keys")
    flags = attention_mask.bool()
    return None if flags.all() else flags


def create_mask(
    is_causal: bool,
    slides: bool,
    config: Any,
    inputs_embeds: Tensor,
    attention_mask: Any,
    cache: Any = None,
    position_ids: Tensor | None = None,
    encoder_hidden_states: Tensor | None = None,
    **others: Any,
) -> Visible | Tensor:
    for name in ("or_mask_function", "and_mask_function", "block_sequence_ids"):
        if others.get(name) is not None:
            refuse(f"a mask with {name}")
    if getattr(cache, "is_compileable", False):
        refuse("a static cache")
    if isinstance(attention_mask, Tensor) and attention_mask.dim() == 4:
        return attention_mask
    may_be_packed = attention_mask is None and cache is None
    if may_be_packed and position_ids is not None and bool((torch.diff(position_ids) != 1).any()):
        refuse("packed position_ids")

    is_causal = is_causal and getattr(config, "is_causal", True)
    window = config.sliding_window if slides else None
    if is_causal:
        shape = Mask.sliding(window) if window else Mask.causal()
    else:
        shape = Mask.band(window, window) if window else Mask()
    seen = 0 if cache is None else cache.get_seq_length()
    source = inputs_embeds if encoder_hidden_states is None else encoder_hidden_states
    keys = source.shape[1] + (seen if encoder_hidden_states is None else 0)
    padding = padding_of(attention_mask, keys)
    may_skip = all(
        others.get(f"allow_is_{kind}_skip", True) for kind in ("causal", "bidirectional")
    )
    is_plain = padding is None and not (window and keys >= window) and not (is_causal and seen)
    return Visible(shape, padding, is_causal, seen, window, may_skip and is_plain)


MASK_BUILDERS = {
    "create_causal_mask": functools.partial(create_mask, True, False),
    "create_sliding_window_causal_mask": functools.partial(create_mask, True, True),
    "create_bidirectional_mask": functools.partial(create_mask, False, False),
    "create_bidirectional_sliding_window_mask": functools.partial(create_mask, False, True),
}
