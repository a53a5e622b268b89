"""An encoding's stages alone. Each call returns a new array, unless it is told otherwise."""

import numpy as np

import posenc._core as _core
from posenc._arrays import (
    Array,
    checked,
    checked_tokens,
    is_double,
    wants_gradient,
    with_contiguous_rows,
    without_gradient,
)
from posenc._calls import run
from posenc._encoding import Encoding, checked_encoding
from posenc._options import checked_positions, lent_positions
from posenc._threads import threads


def encode(
    stage: str, x: Array, encoding: Encoding, positions: int | Array | None, in_place: bool = False
) -> Array:
    x, encoding = checked_tokens(x, "x"), checked_encoding(encoding)
    ids = checked_positions(positions)
    if in_place:
        if not (isinstance(x, np.ndarray) and x.flags.writeable and with_contiguous_rows(x) is x):
            raise ValueError("in_place needs a writable NumPy array whose last axis is contiguous")
        _core.transform(encoding._native(is_double(x)), stage, x, lent_positions(ids), threads())
        return x
    given = {"x": x, "stage": stage} | ({} if ids is None else {"key_positions": ids})
    if stage == "embed":
        return run("encode", encoding, given)[0]
    if wants_gradient(x) and not encoding._is_rope():
        raise ValueError(f"{stage} has a gradient only for Rope")
    result = run("encode", encoding, given, learns=False)[0]
    message = f"{stage} has no gradient for the encoding's tables; pass raw tensors to attention"
    return without_gradient(result, message, *encoding._transform_tables())


def embed(x: Array, encoding: Encoding, positions: int | Array | None = None) -> Array:
    """Adds positions to x of [batch, tokens, width]. `positions` is as in `attention`."""
    x = checked(x, "x")
    if x.ndim != 3:
        raise ValueError(f"x has {x.ndim} axes, but must be [batch, tokens, width]")
    return encode("embed", x[:, None], encoding, positions)[:, 0]


def encode_queries(
    q: Array, encoding: Encoding, positions: int | Array | None = None, *, in_place: bool = False
) -> Array:
    """q of [batch, heads, tokens, dim], as attention would encode it.

    With `in_place`, it changes and returns q, which must be a NumPy array.
    """
    return encode("encode_queries", q, encoding, positions, in_place)


def encode_keys(
    k: Array, encoding: Encoding, positions: int | Array | None = None, *, in_place: bool = False
) -> Array:
    """The same for keys. To attend over the result, pass `keys_encoded=True`."""
    return encode("encode_keys", k, encoding, positions, in_place)


def shift_keys(k: Array, encoding: Encoding, by: int, *, in_place: bool = False) -> Array:
    """Moves encoded keys by a number of positions. Each shift rounds them once more."""
    if by is None or getattr(by, "ndim", 0) > 0 or isinstance(by, list | tuple):
        raise TypeError("shift_keys moves all the keys by one integer")
    return encode("shift_keys", k, encoding, by, in_place)
