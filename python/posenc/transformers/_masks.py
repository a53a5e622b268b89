"""posenc's entry in transformers' registry of masks. It describes a mask, and builds no pairs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional
from transformers import masking_utils

from posenc import Mask
from posenc._arrays import is_traced


def refuse(what: str) -> NoReturn:
    raise ValueError(f"posenc cannot serve {what}; call posenc.transformers.unpatch(model) first")


class Running(threading.local):
    """The model whose `forward` this thread is in."""

    stack: object = None
    wants_weights = False  # Some families do not pass `output_attentions` on to their layers.
    write_node: Callable[..., Tensor] | None = None  # An export puts it in attention's place.


RUNNING = Running()


@dataclass
class Visible:
    """Under a tracer nothing here depends on a tensor's values, so one graph serves all masks."""

    is_causal: bool = False
    window: int | None = None
    history: Tensor | None = None  # [batch, all tokens so far]: which are real, unless all are.
    first_key: int = 0  # A sliding cache holds only the last keys.
    diagonal: int | Tensor | None = None
    starts: Tensor | None = None  # [batch, tokens]: the first token of each packed sequence.
    offsets: Tensor | None = None  # The same as indices, with the rows laid end to end.
    is_implied: bool = False  # Under sdpa, transformers would leave it to each layer's `is_causal`.
    wants_weights: bool = False  # Checkpointing runs a layer again after `forward` has returned.
    blind_by_size: dict[tuple[int, int], Tensor] = field(default_factory=dict)

    def to(self, *_: Any, **__: Any) -> "Visible":
        return self

    def reach(self) -> tuple[int | None, int | None]:
        """How many keys before and after its own a query sees."""
        if self.is_causal:
            return None if self.window is None else self.window - 1, 0
        return self.window, self.window

    def shape(self) -> Mask:
        """It sets both limits, so that an encoding's own never add to the model's."""
        if self.window is not None:
            return Mask.band(*self.reach())  # type: ignore[arg-type]
        return CAUSAL if self.is_causal else NO_LIMIT

    def padding(self, keys: int) -> Tensor | None:
        if self.history is None:
            return None
        return self.history.narrow(1, self.first_key, keys)

    def counted(self) -> Tensor | None:
        """Positions that leave padding out of their count."""
        return None if self.history is None else (self.history.cumsum(1) - 1).clamp(min=0)

    def blind(self, queries: int, keys: int) -> Tensor | None:
        """The padded queries that see no key, as [batch, queries]. Every layer asks the same."""
        if (padding := self.padding(keys)) is None:
            return None
        if is_traced(padding):
            return self.blind_under(padding, queries, keys)
        if (queries, keys) not in self.blind_by_size:
            self.blind_by_size[queries, keys] = self.blind_under(padding, queries, keys)
        return self.blind_by_size[queries, keys]

    def blind_under(self, padding: Tensor, queries: int, keys: int) -> Tensor:
        (left, right), own = self.reach(), torch.arange(queries)
        own = own if self.diagonal is None else own + self.diagonal
        first = own * 0 if left is None else (own - left).clamp(min=0)
        end = own * 0 + keys if right is None else (own + right + 1).clamp(max=keys)
        before = functional.pad(padding.cumsum(1), (1, 0))
        return before[:, first] == before[:, end]

    def same_sequence(self, queries: Tensor, keys: Tensor) -> Tensor:
        assert self.starts is not None
        sequences = self.starts.cumsum(1)
        return sequences[:, queries] == sequences[:, keys]


NO_LIMIT = Mask.none()
CAUSAL = Mask.none() & Mask.causal()


def real_tokens(attention_mask: Tensor | None) -> Tensor | None:
    if attention_mask is None:
        return None
    if attention_mask.dim() != 2:
        refuse(f"an attention_mask of {list(attention_mask.shape)}")
    flags = attention_mask.bool()
    return flags if is_traced(flags) or not flags.all() else None


def offsets_of(starts: Tensor) -> Tensor:
    """A graph needs a fixed size, so there sequences of no tokens fill up the end."""
    flags = functional.pad(starts.flatten(), (0, 1), value=True)
    if not is_traced(flags):
        return flags.nonzero()[:, 0]
    places = torch.arange(flags.shape[0])
    return torch.where(flags, places, places[-1]).sort().values


def find_sequences(visible: Visible, sees: Callable[..., Tensor], tokens: int) -> None:
    """A token that does not see the one before it starts a sequence."""
    own = torch.arange(tokens)[None]
    starts = ~sees(own, (own - 1).clamp(min=0)) | (own == 0)
    if is_traced(starts) or starts[:, 0, 1:].any():
        visible.starts, visible.offsets = starts[:, 0], offsets_of(starts)


def agrees(visible: Visible, sees: Callable[..., Tensor], queries: int, keys: int) -> bool:
    """Compares the two on the first key, and on both sides of each edge of the description."""
    own = torch.arange(queries)[None] + visible.diagonal
    left, right = (keys if reach is None else reach for reach in visible.reach())
    steps = torch.tensor([-left - 1, -left, -1, 0, 1, right, right + 1])[:, None]
    others = (own + steps).clamp(0, keys - 1)
    expected = (own - others <= left) & (others - own <= right)
    if visible.starts is not None:
        expected = expected & visible.same_sequence(own, others)
    return bool((sees(own + visible.first_key, others + visible.first_key) == expected).all())


def describe_mask(**given: Any) -> Visible | Tensor | None:
    """Takes the arguments of transformers' `sdpa_mask`. What it cannot describe stays dense."""
    batch, queries, keys = given["batch_size"], given["q_length"], given["kv_length"]
    first_key, function = given["kv_offset"], given["mask_function"]
    is_causal, window = "allow_is_bidirectional_skip" not in given, given.get("local_size")
    mask = masking_utils.prepare_padding_mask(given["attention_mask"], keys, first_key)
    history = real_tokens(mask if mask is None else mask.expand(batch, -1))
    visible = Visible(is_causal, window, history, first_key, given["q_offset"] - first_key)
    visible.wants_weights = RUNNING.wants_weights
    may_skip = given["allow_is_causal_skip" if is_causal else "allow_is_bidirectional_skip"]
    is_first_call = not isinstance(visible.diagonal, Tensor) and visible.diagonal == 0
    visible.is_implied = bool(may_skip and history is None and is_first_call)
    if function in (masking_utils.causal_mask_function, masking_utils.bidirectional_mask_function):
        return visible

    def sees(query: Tensor, key: Tensor) -> Tensor:
        rows = torch.arange(batch)[:, None, None]
        return function(rows, rows * 0, query[None], key[None]).expand(batch, *key.shape)

    if not given["use_vmap"]:
        if not may_skip and mask is None and is_first_call and queries == keys and window != 1:
            find_sequences(visible, sees, queries)
        if is_traced() or agrees(visible, sees, queries, keys):
            return visible
    is_sdpa = given["config"].own._attn_implementation == "sdpa"
    return (masking_utils.sdpa_mask if is_sdpa else masking_utils.eager_mask)(**given)
