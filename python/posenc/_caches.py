"""Keys and values kept between decoding steps. docs/caches.md describes both caches."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import (
    Array,
    as_numpy,
    checked_tokens,
    empty_like,
    empty_output,
    is_double,
    lend,
    lend_output,
    require_values,
    wants_gradient,
)
from posenc._encoding import NO_ENCODING, Encoding, NoEncoding, checked_encoding
from posenc._options import Options, checked_options, lent, require_one_direction
from posenc._threads import threads

Step = Sequence[tuple[int, int]]
"""(sequence, tokens) for each chunk. Their tokens lie end to end, in a batch of 1."""


def arguments(encoding: Encoding | None, given: Options, **tensors: Array) -> tuple[Any, ...]:
    """The C++ encoding, and the tensors."""
    encoding = checked_encoding(encoding)
    arrays = [checked_tokens(x, name) for name, x in tensors.items()]
    tables = encoding._arrays()
    values = [*arrays, *tables.values(), *given.values()]
    if wants_gradient(*values):
        raise ValueError("a cache has no gradients; use it under torch.no_grad()")
    require_values("a cache", *values)
    return encoding._native(is_double(arrays[0]), tables), *arrays


def attend(
    native_cache: Any,
    step: tuple[Step, ...],
    q: Array,
    encoding: Encoding | None,
    options: Options,
    *,
    batch: int,
    width: int,
    is_weights: bool,
) -> Array:
    """`step` is empty for a KvCache, and `width` is the result's."""
    has_sums = options.pop("log_sum_exp", False)
    native, q = arguments(encoding, options, q=q)
    given = checked_options(options, batch)
    queries = max((tokens for _, tokens in step[0]), default=0) if step else q.shape[2]
    require_one_direction(given, native, queries)
    out, given = empty_output(q, width), lent(given)
    if has_sums:
        if has_sums is not True or is_weights:
            raise TypeError("log_sum_exp must be True or False, and only attention gives one")
        sums = empty_like(q, q.shape[:3], "float64")
        given["log_sum_exp"] = lend_output(sums)
    native_cache.attention(native, *step, lend(q), lend_output(out), is_weights, given, threads())
    return (out, sums) if has_sums else out


def room_to_read(shape: tuple[int, ...], dims: tuple[int, int], double: bool) -> list[Any]:
    if shape[2] < 0:
        raise ValueError("read: the first token lies past the last")
    return [np.empty((*shape, dim), np.float64 if double else np.float32) for dim in dims]


class Encodings:
    """The encoding that each sequence was last appended with, for the calls that name none.

    The keys cannot tell: a bias leaves no trace in them, and raw keys suit any encoding.
    """

    def __init__(self) -> None:
        # None stands for a loaded sequence, whose encoding is not known.
        self._known: dict[int, Encoding | None] = {}
        self._has_seen_any = False

    def note(self, sequences: Iterable[int], encoding: Encoding | None) -> None:
        if encoding is not None:
            self._known.update(dict.fromkeys(sequences, encoding))
            self._has_seen_any |= not isinstance(encoding, NoEncoding)

    def note_loaded(self, sequence: int) -> None:
        self._known[sequence] = None

    def fork(self, forks: Sequence[tuple[int, int]]) -> None:
        self._known |= {target: self._known.get(source, NO_ENCODING) for source, target in forks}

    def forget(self, sequence: int) -> None:
        self._known.pop(sequence, None)

    def choose(self, sequences: Iterable[int], given: Encoding | None) -> Encoding | None:
        if given is not None or not self._has_seen_any:
            return given
        found = {self._known.get(sequence, NO_ENCODING) for sequence in sequences}
        if None in found:
            raise ValueError("pass the encoding, or NoEncoding(): saved keys do not record theirs")
        if len(found) > 1:
            raise ValueError("pass the encoding: the sequences were appended with different ones")
        return next(iter(found), None)


def sequences_of(step: Step) -> Iterable[int]:
    return (int(sequence) for sequence, tokens in step if tokens)


def name_of(dtype: Any) -> str:
    """NumPy's and torch's dtypes serve as well as their names."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


class KvCache:
    """One layer's keys and values, for a batch that advances together.

    `tokens` is the capacity. `dtype` is float32, float64, float16, bfloat16 or int8. With
    `keep_first`, a full cache drops its oldest tokens after that many. With `raw_keys`, keys are
    encoded anew by each call, so the encoding may change. `first_kv_head` says that it holds a
    slice of the model's heads.
    """

    def __init__(
        self,
        *,
        heads: int,
        tokens: int,
        dim: int,
        batch: int = 1,
        value_dim: int | None = None,
        dtype: Any = "float32",
        raw_keys: bool = False,
        keep_first: int | None = None,
        first_kv_head: int | None = None,
    ) -> None:
        self._batch, self._heads = batch, heads
        self._dims = dim, dim if value_dim is None else value_dim
        self._is_double = name_of(dtype) == "float64"
        sizes = (batch, heads, tokens, *self._dims)
        self._cache = _core.KvCache(name_of(dtype), *sizes, raw_keys, keep_first, first_kv_head)
        self._encodings = Encodings()

    def append(
        self,
        k: Array,
        v: Array,
        encoding: Encoding | None = None,
        *,
        positions: int | Array | None = None,
        key_data: Array | None = None,
    ) -> None:
        """Takes raw keys. By default the positions count on from the last."""
        given = {"key_positions": positions, "key_data": key_data}
        native, k, v = arguments(encoding, given, k=k, v=v)
        options = lent(checked_options(given))
        self._cache.append(native, lend(k), lend(v), options)
        self._encodings.note([0], encoding)

    def attention(self, q: Array, encoding: Encoding | None = None, **options: Any) -> Array:
        """`posenc.attention` over all that it holds. The queries are those of its last tokens.

        By default the encoding is the one last given to `append`.
        """
        return self._attend(q, encoding, options, self._dims[1], False)

    def attention_weights(
        self, q: Array, encoding: Encoding | None = None, **options: Any
    ) -> Array:
        """The weights that `attention` uses, as [batch, heads, queries, size()]."""
        return self._attend(q, encoding, options, self.size(), True)

    def _attend(
        self, q: Array, encoding: Encoding | None, options: Options, width: int, is_weights: bool
    ) -> Array:
        encoding = self._encodings.choose([0], encoding)
        return attend(
            self._cache,
            (),
            q,
            encoding,
            options,
            batch=self._batch,
            width=width,
            is_weights=is_weights,
        )

    def size(self) -> int:
        """The tokens that it holds."""
        return self._cache.size()

    def capacity(self) -> int:
        return self._cache.capacity()

    def fits(self, tokens: int) -> bool:
        """Whether it can take this many more. A rolling cache always can."""
        return self._cache.fits(tokens)

    def evicted(self) -> int:
        """The tokens that rolling has dropped."""
        return self._cache.evicted()

    def keys_encoded(self) -> bool:
        """Whether the first append stored the keys encoded, and not raw."""
        return self._cache.keys_encoded()

    def next_position(self, sequence: int = 0) -> int:
        """The position that a sequence's next token gets by default."""
        return self._cache.next_position(sequence)

    def truncate(self, tokens: int) -> None:
        """Keeps the first `tokens`."""
        self._cache.truncate(tokens)
        if tokens == 0:
            self._encodings.forget(0)

    def clear(self) -> None:
        self.truncate(0)

    def erase(self, first: int, count: int, encoding: Encoding | None = None) -> None:
        """Removes `count` tokens from index `first`, and moves the later ones down."""
        encoding = checked_encoding(self._encodings.choose([0], encoding))
        self._cache.erase(encoding._native(self._is_double), first, count)

    def reorder(self, sources: Sequence[int] | Array) -> None:
        """For beam search: row i goes on from what row sources[i] held."""
        self._cache.reorder(as_numpy(sources, "int64", "sources").tolist())

    def read(self, first: int = 0) -> tuple[Array, Array]:
        """NumPy copies of the stored keys and values, from index `first` on."""
        shape = self._batch, self._heads, self.size() - first
        k, v = room_to_read(shape, self._dims, self._is_double)
        self._cache.read(k, v, first)
        return k, v

    def save(self, label: str = "") -> bytes:
        """What it holds, in the format that C++ reads too. The label may name the layer."""
        return self._cache.save(label)

    def load(self, saved: bytes, label: str = "") -> None:
        """Replaces what it holds, and refuses what was saved with another label."""
        self._cache.load(saved, label)
        self._encodings.note_loaded(0)


class PagedKvCache:
    """One layer's keys and values for many sequences, in a pool of `tokens`. The ids are yours.

    With `window`, pages that lie behind it and after `keep_first` are freed, but the latest
    append and `rollback` tokens more can be taken back. A full pool raises PoolFull.
    The other arguments are KvCache's.
    """

    def __init__(
        self,
        *,
        heads: int,
        tokens: int,
        dim: int,
        value_dim: int | None = None,
        dtype: Any = "float32",
        raw_keys: bool = False,
        page_size: int = 64,
        window: int | None = None,
        keep_first: int = 0,
        rollback: int = 0,
        first_kv_head: int | None = None,
    ) -> None:
        self._heads, self._page_size = heads, page_size
        self._dims = dim, dim if value_dim is None else value_dim
        self._is_double = name_of(dtype) == "float64"
        sizes = (heads, tokens, *self._dims)
        self._cache = _core.PagedKvCache(
            name_of(dtype), *sizes, raw_keys, page_size, window, keep_first, rollback, first_kv_head
        )
        self._encodings = Encodings()

    def append(
        self,
        step: Step,
        k: Array,
        v: Array,
        encoding: Encoding | None = None,
        *,
        positions: Array | None = None,
        parents: Sequence[int] = (),
        key_data: Array | None = None,
    ) -> None:
        """Takes raw keys, and creates any new sequence. `parents` makes a tree of drafts."""
        given = {"key_positions": positions, "key_data": key_data}
        native, k, v = arguments(encoding, given, k=k, v=v)
        options = lent(checked_options(given))
        self._cache.append(native, step, lend(k), lend(v), parents, options)
        self._encodings.note(sequences_of(step), encoding)

    def attention(
        self, q: Array, step: Step, encoding: Encoding | None = None, **options: Any
    ) -> Array:
        """`posenc.attention`, where each chunk's queries are its sequence's last tokens.

        By default the encoding is the one last given to `append` for these sequences.
        """
        return self._attend(q, step, encoding, options, self._dims[1], False)

    def attention_weights(
        self, q: Array, step: Step, encoding: Encoding | None = None, **options: Any
    ) -> Array:
        """Each row starts at its sequence's first key, and is as long as the longest sequence."""
        keys = max(map(self.size, sequences_of(step)), default=0)
        return self._attend(q, step, encoding, options, keys, True)

    def _attend(
        self,
        q: Array,
        step: Step,
        encoding: Encoding | None,
        options: Options,
        width: int,
        is_weights: bool,
    ) -> Array:
        encoding = self._encodings.choose(sequences_of(step), encoding)
        return attend(
            self._cache, (step,), q, encoding, options, batch=1, width=width, is_weights=is_weights
        )

    def fits(self, step: Step) -> bool:
        """Whether the pool has the pages to append this step now."""
        return self._cache.fits(step)

    def capacity(self) -> int:
        return self._cache.capacity()

    def page_size(self) -> int:
        return self._page_size

    def sequences(self) -> list[int]:
        """The ids, in rising order."""
        return self._cache.sequences()

    def keys_encoded(self, sequence: int) -> bool:
        """Whether the sequence's first append stored its keys encoded, and not raw."""
        return self._cache.keys_encoded(sequence)

    def free_tokens(self) -> int:
        """The room in the pages that no sequence uses."""
        return self._cache.free_tokens()

    def contains(self, sequence: int) -> bool:
        return self._cache.contains(sequence)

    def size(self, sequence: int) -> int:
        """The tokens appended and not removed, those freed behind a window included."""
        return self._cache.size(sequence)

    def next_position(self, sequence: int) -> int:
        """The position that the sequence's next token gets by default."""
        return self._cache.next_position(sequence)

    def fork(self, source: int | Sequence[int], target: int | Sequence[int]) -> None:
        """Makes `target` share the pages of `source`, in place of what it held.

        Given a list of each, it reads every source first, as beam search needs.
        """
        sources, targets = (as_numpy(x, "int64", "a sequence").ravel() for x in (source, target))
        if len(sources) != len(targets):
            raise ValueError(f"fork has {len(sources)} sources for {len(targets)} targets")
        forks = list(zip(sources.tolist(), targets.tolist(), strict=True))
        self._cache.fork(forks)
        self._encodings.fork(forks)

    def truncate(self, sequence: int, tokens: int) -> None:
        """Keeps the sequence's first `tokens`."""
        self._cache.truncate(sequence, tokens)
        if tokens == 0:
            self._encodings.forget(int(sequence))

    def accept(self, sequence: int, last_draft: int) -> None:
        """Of a tree of drafts, keeps the path to this one."""
        self._cache.accept(sequence, last_draft)

    def erase(
        self, sequence: int, first: int, count: int, encoding: Encoding | None = None
    ) -> None:
        """Removes `count` tokens from index `first`, and moves the later ones down."""
        encoding = self._encodings.choose([int(sequence)], encoding)
        self._cache.erase(
            checked_encoding(encoding)._native(self._is_double), sequence, first, count
        )

    def remove(self, sequence: int) -> None:
        self._cache.remove(sequence)
        self._encodings.forget(int(sequence))

    def clear(self) -> None:
        for sequence in self.sequences():
            self.remove(sequence)

    def read(self, sequence: int, first: int = 0) -> tuple[Array, Array]:
        """NumPy copies of the stored keys and values, from index `first` on."""
        shape = 1, self._heads, self.size(sequence) - first
        k, v = room_to_read(shape, self._dims, self._is_double)
        self._cache.read(sequence, k, v, first)
        return k, v

    def save(self, sequence: int, label: str = "") -> bytes:
        """The sequence, in the format that C++ reads too. The label may name the layer."""
        return self._cache.save(sequence, label)

    def load(self, sequence: int, saved: bytes, label: str = "") -> None:
        """Replaces what the sequence held, and refuses what was saved with another label."""
        self._cache.load(sequence, saved, label)
        self._encodings.note_loaded(int(sequence))
