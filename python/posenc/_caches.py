"""Keys and values kept between decoding steps. docs/caches.md describes both caches."""

from collections.abc import Iterable, Sequence
from typing import Any

import posenc._core as _core
from posenc._arrays import (
    Array,
    checked_tokens,
    empty_output,
    is_double,
    lend,
    threads,
    wants_gradient,
)
from posenc._encoding import NO_ENCODING, Encoding, NoEncoding, checked_encoding
from posenc._options import Options, checked_options, lent, require_one_direction

Step = Sequence[tuple[int, int]]
"""(sequence, tokens) for each chunk. Their tokens lie end to end, in a batch of 1."""


def arguments(encoding: Encoding | None, given: Options, **tensors: Array) -> tuple[Any, ...]:
    """The C++ encoding, and the tensors."""
    encoding = checked_encoding(encoding)
    arrays = [checked_tokens(x, name) for name, x in tensors.items()]
    if wants_gradient(*arrays, *encoding.tables, *given.values()):
        raise ValueError("a cache has no gradients; use it under torch.no_grad()")
    return encoding._native(is_double(arrays[0])), *arrays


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

    def fork(self, source: int, target: int) -> None:
        self._known[target] = self._known.get(source, NO_ENCODING)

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
    encoded anew by each call, so the encoding may change.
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
    ) -> None:
        self._value_dim = dim if value_dim is None else value_dim
        self._batch = batch
        sizes = (batch, heads, tokens, dim, self._value_dim)
        self._cache = _core.KvCache(name_of(dtype), *sizes, raw_keys, keep_first)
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
        self._cache.append(native, lend(k), lend(v), options, threads())
        self._encodings.note([0], encoding)

    def attention(self, q: Array, encoding: Encoding | None = None, **options: Any) -> Array:
        """`posenc.attention` over all that it holds. The queries are those of its last tokens.

        By default the encoding is the one last given to `append`.
        """
        native, q = arguments(self._encodings.choose([0], encoding), options, q=q)
        given = checked_options(options, self._batch)
        require_one_direction(options, given, native, q.shape[2])
        out = empty_output(q, self._value_dim)
        self._cache.attention(native, lend(q), lend(out), lent(given), threads())
        return out

    def size(self) -> int:
        """The tokens that it holds."""
        return self._cache.size()

    def next_position(self, sequence: int = 0) -> int:
        """The position that a sequence's next token gets by default."""
        return self._cache.next_position(sequence)

    def truncate(self, tokens: int) -> None:
        """Keeps the first `tokens`."""
        self._cache.truncate(tokens)
        if tokens == 0:
            self._encodings.forget(0)

    def save(self) -> bytes:
        """What it holds, in the format that C++ reads too."""
        return self._cache.save()

    def load(self, saved: bytes) -> None:
        """Replaces what it holds."""
        self._cache.load(saved)
        self._encodings.note_loaded(0)


class PagedKvCache:
    """One layer's keys and values for many sequences, in a pool of `tokens`. The ids are yours.

    With `window`, pages that lie behind it and after `keep_first` are freed. A full pool raises
    PoolFull. The other arguments are KvCache's.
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
    ) -> None:
        self._value_dim = dim if value_dim is None else value_dim
        self._is_double = name_of(dtype) == "float64"
        sizes = (heads, tokens, dim, self._value_dim)
        self._cache = _core.PagedKvCache(
            name_of(dtype), *sizes, raw_keys, page_size, window, keep_first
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
        self._cache.append(native, step, lend(k), lend(v), parents, options, threads())
        self._encodings.note(sequences_of(step), encoding)

    def attention(
        self, q: Array, step: Step, encoding: Encoding | None = None, **options: Any
    ) -> Array:
        """`posenc.attention`, where each chunk's queries are its sequence's last tokens.

        By default the encoding is the one last given to `append` for these sequences.
        """
        encoding = self._encodings.choose(sequences_of(step), encoding)
        native, q = arguments(encoding, options, q=q)
        given = checked_options(options, 1)
        require_one_direction(options, given, native, max((n for _, n in step), default=0))
        out = empty_output(q, self._value_dim)
        self._cache.attention(native, step, lend(q), lend(out), lent(given), threads())
        return out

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

    def fork(self, source: int, target: int) -> None:
        """Makes `target` share the pages of `source`, in place of what it held."""
        self._cache.fork(source, target)
        self._encodings.fork(int(source), int(target))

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

    def save(self, sequence: int) -> bytes:
        """The sequence, in the format that C++ reads too."""
        return self._cache.save(sequence)

    def load(self, sequence: int, saved: bytes) -> None:
        """Replaces what the sequence held."""
        self._cache.load(sequence, saved)
        self._encodings.note_loaded(int(sequence))
