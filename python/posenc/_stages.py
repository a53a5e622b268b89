"""An encoding's stages alone. Each call returns a new array, unless it is told otherwise."""

from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, checked, is_double, is_tensor, lend, threads, wants_gradient
from posenc._encoding import Encoding, checked_encoding
from posenc._encodings.rotary import Rope
from posenc._options import checked_positions


def transformed(stage: str, x: Array, native: Any, positions: Any) -> Array:
    result = x.clone() if is_tensor(x) else x.copy()
    _core.transform(native, stage, lend(result), positions, threads())
    return result


def run(stage: str, x: Array, encoding: Encoding, positions: int | Array | None) -> Array:
    x, encoding, ids = checked(x, "x"), checked_encoding(encoding), checked_positions(positions)
    tables = encoding.tables if stage == "embed" else ()
    native = encoding._native(is_double(x))
    if not wants_gradient(x, *tables):
        return transformed(stage, x, native, ids)
    if not is_tensor(x) or (stage != "embed" and not isinstance(encoding, Rope)):
        raise ValueError(f"{stage} has a gradient only for tensors, and of the rotations for Rope")
    from posenc._autograd import Embedding, Rotation

    if stage == "embed":
        return Embedding.apply(encoding, native, ids, x, *tables)
    return Rotation.apply(native, ids, x)


def embed(x: Array, encoding: Encoding, positions: int | Array | None = None) -> Array:
    """Adds positions to x of [batch, tokens, width]. `positions` is as in `attention`."""
    x = checked(x, "x")
    if x.ndim != 3:
        raise ValueError(f"x has {x.ndim} axes, but must be [batch, tokens, width]")
    return run("embed", x[:, None], encoding, positions)[:, 0]


def run_in_place(stage: str, x: Array, encoding: Encoding, positions: int | Array | None) -> Array:
    if not isinstance(x, np.ndarray) or not x.flags.writeable or checked(x, "x") is not x:
        raise ValueError("in_place needs a writable NumPy array whose last axis is contiguous")
    native = checked_encoding(encoding)._native(is_double(x))
    _core.transform(native, stage, lend(x), checked_positions(positions), threads())
    return x


def encode_queries(
    q: Array, encoding: Encoding, positions: int | Array | None = None, *, in_place: bool = False
) -> Array:
    """q of [batch, heads, tokens, dim], as attention would encode it.

    With `in_place`, it changes and returns q, which must be a NumPy array.
    """
    return (run_in_place if in_place else run)("encode_queries", q, encoding, positions)


def encode_keys(
    k: Array, encoding: Encoding, positions: int | Array | None = None, *, in_place: bool = False
) -> Array:
    """The same for keys. To attend over the result, pass `keys_encoded=True`."""
    return (run_in_place if in_place else run)("encode_keys", k, encoding, positions)
