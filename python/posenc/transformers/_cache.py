"""posenc's pool of pages as a cache of transformers'. Each row of the batch is a sequence in it."""

import functools
from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers.cache_utils import Cache, CacheLayerMixin

from posenc import Encoding, PagedKvCache, PoolFull
from posenc._caches import name_of
from posenc._encoding import checked_encoding
from posenc.transformers._masks import Visible
from posenc.transformers._packing import as_one_row, as_rows

SPARE_TOKENS = 320  # For each row, so that a short answer fits without growing the pool.
ROLLBACK = 256  # How far a layer with a sliding window can go back behind its last step.


def refuse_cached(what: str) -> NoReturn:
    raise ValueError(f"posenc's KvCache cannot serve {what}; use a cache of transformers'")


class Pending:
    """Stands for the keys and the values on their way from `update` to attention.

    Only attention knows the padding and the encoding, so that is where they are appended.
    """

    def __init__(self, layer: "Layer", k: Tensor, v: Tensor) -> None:
        self.layer, self.k, self.v = layer, k, v

    @property
    def shape(self) -> tuple[int, ...]:
        batch, heads, tokens, dim = self.k.shape
        return batch, heads, self.layer.tokens + tokens, dim

    def attend(self, q: Tensor, *how: Any) -> tuple[Tensor, Tensor | None]:
        attend = attend_outside_graphs if torch.compiler.is_dynamo_compiling() else Layer.attend
        return attend(self.layer, q, self.k, self.v, *how)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "posenc's KvCache serves only a model that posenc.transformers has patched"
        )

    __getitem__ = transpose = __torch_function__


class Layer(CacheLayerMixin):
    is_sliding = False
    is_croppable = True
    supports_early_init = False

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.storage = dtype
        self.reset()

    def reset(self) -> None:
        self.pool: Any = None
        self.settings: dict[str, Any] = {}
        self.rows = self.tokens = 0
        self.fewest_tokens = 0  # Going back further would need keys that a window has freed.
        self.real: Tensor | None = None  # [rows, tokens], if any is padding. That is not stored.
        self.is_initialized = False

    def lazy_initialization(self, *_: Any, **__: Any) -> None:
        """The first step makes the pool, since only that knows the layer's window."""

    def update(self, k: Tensor, v: Tensor, *_: Any, **__: Any) -> tuple[Pending, Pending]:
        pending = Pending(self, k, v)
        return pending, pending

    def get_seq_length(self) -> int:
        return self.tokens

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.tokens + query_length, 0

    def get_max_length(self) -> int:
        return -1

    def attend(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        visible: Visible | Tensor | None,
        encoding: Encoding | None,
        options: dict[str, Any],
        wants_weights: bool,
    ) -> tuple[Tensor, Tensor | None]:
        rows, _, count, _ = k.shape
        visible = Visible(is_causal=True) if visible is None and count == 1 else visible
        if not isinstance(visible, Visible) or options.get("bias") is not None:
            refuse_cached("a dense mask or bias, or a layer that is called with no mask")
        if not visible.is_causal:
            refuse_cached("attention that is not causal; EncoderDecoderCache takes a second cache")
        real = self.checked_history(visible, rows, count)
        new = None if real is None or real[:, self.tokens :].all() else real[:, self.tokens :]
        step = list(enumerate([count] * rows if new is None else new.sum(1).tolist()))
        q, k, v = (as_one_row(x.to(v.dtype)) for x in (q, k, v))
        ids = options.pop("key_positions", None)
        options.pop("query_positions", None)
        if ids is not None or real is not None:
            ids = torch.arange(self.tokens, self.tokens + count) if ids is None else ids[:, -count:]
            ids = ids.expand(rows, count).flatten()
        if new is not None:
            q, k, v, ids = *(x[:, :, new.flatten()] for x in (q, k, v)), ids[new.flatten()]

        self.make_room(step, k, v, visible.window)
        encoding = checked_encoding(encoding)
        self.pool.append(step, k, v, encoding, positions=ids)
        if visible.window is not None and self.tokens - ROLLBACK >= visible.window:
            self.fewest_tokens = max(self.fewest_tokens, self.tokens - ROLLBACK)
        self.rows, self.tokens, self.real = rows, self.tokens + count, real
        out = self.pool.attention(q, step, encoding, mask=visible.shape(), **options)
        weights = None
        if wants_weights:
            weights = self.pool.attention_weights(
                q, step, encoding, mask=visible.shape(), **options
            )
            weights = self.with_padded_keys(with_padding(weights, new, rows))
        return with_padding(out, new, rows).transpose(1, 2), weights

    def checked_history(self, visible: Visible, rows: int, count: int) -> Tensor | None:
        """Padding is never stored, so a mask cannot change its mind about an earlier token."""
        if self.tokens and rows != self.rows:
            raise ValueError(f"the cache holds {self.rows} rows, but the batch has {rows}")
        real = visible.padding(self.tokens + count)
        if real is None and self.real is None:
            return None
        held, given = (
            torch.ones(rows, self.tokens, dtype=torch.bool) if x is None else x[:, : self.tokens]
            for x in (self.real, real)
        )
        if not held.equal(given):
            refuse_cached("an attention_mask that differs from the last on the cached tokens")
        if real is not None and visible.window is not None:
            runs = real[:, 0].long() + (real[:, 1:] & ~real[:, :-1]).sum(1)
            if (runs > 1).any():
                refuse_cached("a sliding window over padding that lies between real tokens")
        return real if real is None else real.clone()

    def with_padded_keys(self, weights: Tensor) -> Tensor:
        if self.real is None:
            return weights
        spread = weights.new_zeros(*weights.shape[:3], self.tokens)
        for row, flags in enumerate(self.real):
            spread[row, :, :, flags] = weights[row, :, :, : int(flags.sum())]
        return spread

    def make_room(self, step: Any, k: Tensor, v: Tensor, window: int | None) -> None:
        if self.pool is None:
            self.settings = {"heads": k.shape[1], "dim": k.shape[3], "value_dim": v.shape[3]}
            self.settings |= {"dtype": self.storage, "window": window, "rollback": ROLLBACK}
            self.fill({}, k.shape[2] * 9 // 8 + SPARE_TOKENS * len(step))
        if not self.pool.fits(step):
            needed = self.pool.capacity() + k.shape[2] + SPARE_TOKENS * len(step)
            self.fill(self.saved(), max(needed, self.pool.capacity() * 3 // 2))
            self.make_room(step, k, v, window)

    def saved(self) -> dict[int, bytes]:
        return {row: self.pool.save(row) for row in self.pool.sequences()}

    def fill(self, saved: dict[int, bytes], capacity: int) -> None:
        """Loaded rows share no pages, so they may need more than they did."""
        pool = PagedKvCache(tokens=capacity, **self.settings)
        try:
            for row, contents in saved.items():
                pool.load(row, contents)
        except PoolFull:
            return self.fill(saved, 2 * capacity)
        self.pool, self.is_initialized = pool, True

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pool": self.pool and (self.saved(), self.pool.capacity())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self.pool:
            self.fill(*self.pool)

    def left_by(self, tokens_to_remove: int) -> int:
        if tokens_to_remove > 0:
            raise ValueError("crop takes the number of tokens to remove as a negative number")
        kept = max(self.tokens + int(tokens_to_remove), 0)
        if kept < self.fewest_tokens:
            refuse_cached(f"going back to {kept} tokens, as a sliding window has freed their keys")
        return kept

    def crop(self, tokens_to_remove: int) -> None:
        kept = self.left_by(tokens_to_remove)
        if kept == self.tokens:
            return
        real = None if self.real is None else self.real[:, :kept]
        for row in self.pool.sequences():
            self.pool.truncate(row, kept if real is None else int(real[row].sum()))
        self.tokens, self.real = kept, real

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Rows that come from the same row share its pages, so nothing is copied."""
        if not self.tokens:
            return
        sources, held = torch.arange(self.rows)[beam_idx].tolist(), set(self.pool.sequences())
        forks = {row: source for row, source in enumerate(sources) if source in held}
        self.pool.fork(list(forks.values()), list(forks))
        for row in held - forks.keys():
            self.pool.remove(row)
        self.rows, self.real = len(sources), None if self.real is None else self.real[sources]

    batch_select_indices = reorder_cache

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.reorder_cache(torch.arange(self.rows).repeat_interleave(repeats))


attend_outside_graphs = torch.compiler.disable(Layer.attend)


def with_padding(x: Tensor, real: Tensor | None, rows: int) -> Tensor:
    """From a step's single row of real tokens to the batch, with zeros for its padding."""
    if real is not None:
        whole = x.new_zeros(1, real.numel(), x.shape[1], x.shape[3]).transpose(1, 2)
        whole[:, :, real.flatten()] = x
        x = whole
    return as_rows(x, rows)


class KvCache(Cache):
    """For a patched decoder: `model.generate(ids, cache=KvCache("int8"))`.

    `dtype` is float16, int8, bfloat16, float32 or float64, whatever the model's is. It grows as
    needed, stores no padding, and frees what lies behind a sliding window. Beams share their pages.
    """

    def __init__(self, dtype: Any = "float16") -> None:
        PagedKvCache(heads=1, tokens=1, dim=16, dtype=dtype)  # Refuses a bad dtype now.
        super().__init__(layer_class_to_replicate=functools.partial(Layer, name_of(dtype)))

    def crop(self, tokens_to_remove: int) -> None:
        """No layer changes unless all can."""
        for layer in self.layers:
            layer.left_by(tokens_to_remove)
        super().crop(tokens_to_remove)
