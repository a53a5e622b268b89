"""Attention on whole tensors."""

from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import (
    Array,
    checked_tokens,
    empty_output,
    is_double,
    lend,
    repeated,
    threads,
    wants_gradient,
    without_gradient,
)
from posenc._encoding import Encoding, checked_encoding
from posenc._options import LEARNED, NUMBERS, Options, checked_options, lent, require_one_direction


def arguments(options: Options, q: Array, *keys: Array) -> tuple[Any, ...]:
    """The checked options, k, and maybe v. Keys that the rows of q share are repeated for each."""
    batch = q.shape[0]
    if batch <= 1 or any(x.shape[0] != 1 for x in keys) or options.get("key_offsets") is not None:
        return checked_options(options, keys[0].shape[0]), *keys
    given = checked_options(options, 1, batch)
    if "padding" in given:
        given["padding"] = np.atleast_2d(given["padding"])
    for name in given.keys() & ("padding", "key_lengths"):
        given[name] = np.ascontiguousarray(repeated(given[name], batch))
    if "key_data" in given:
        given["key_data"] = repeated(given["key_data"], batch)
    return given, *(repeated(x, batch) for x in keys)


def attention(
    q: Array, k: Array, v: Array, encoding: Encoding | None = None, **options: Any
) -> Array:
    """Fused attention. NumPy arrays give an array, and torch tensors a tensor with autograd.

    q is [batch, heads, queries, dim], k [batch, kv_heads, keys, dim] and v [batch, kv_heads, keys,
    value_dim], all of one dtype. Each KV head serves consecutive query heads. q and k are raw.
    k and v may have a batch of 1, which every row of q then shares, as beams do.

    Options:
        causal: Puts the last query on the last key. torch's `is_causal` aligns the first ones.
        mask: A `Mask`, or an array of bools. With `causal` as well, a pair must pass both. The
            limits that they leave out are the encoding's; `Mask.none()` lifts those.
        scale: Multiplies the products. By default the encoding's, or else 1 / sqrt(dim).
        key_positions: The first position, or ids of [tokens], [batch, tokens] or [batch, axes,
            tokens]. By default they count from 0.
        query_positions: Likewise. By default the queries stand where the last keys do.
        softcap: Turns a product s into softcap * tanh(s / softcap), before any bias. By default
            the encoding's, if it has one. Infinity caps nothing.
        sinks: [heads]: one more logit in each softmax, which has no value.
        bias: [batch or 1, heads or 1, queries or 1, keys], added to the scores unscaled.
        query_data, key_data: [batch, heads, tokens, width], for an encoding that reads them.
        dropout, seed: The rate, and the integer that fixes the pattern.
        query_lengths, key_lengths: [batch]: the tokens before each row's padding.
        query_offsets, key_offsets: [sequences + 1]: where each starts in a single packed row.
        products: "int16" or "floats": what prefill multiplies in. By default the first where the
            tensors are bfloat16.
        diagonal, first_head, keys_encoded, keys_encoded_at, skip_negligible: As in C++.
    """
    q, k, v = checked_tokens(q, "q"), checked_tokens(k, "k"), checked_tokens(v, "v")
    encoding = checked_encoding(encoding)
    given, k, v = arguments(options, q, k, v)
    learned = [*map(given.get, LEARNED), *encoding.tables]
    has_gradient = wants_gradient(q, k, v, *learned, *options.values())
    native = (encoding._owning() if has_gradient else encoding)._native(is_double(q))
    require_one_direction(options, given, native, q.shape[2])
    if has_gradient:
        from posenc._autograd import attend

        numbers = {name: x for name, x in options.items() if name in NUMBERS}
        return attend(encoding, native, given, numbers, q, k, v, *learned)
    out = empty_output(q, v.shape[3])
    _core.attention(native, lend(q), lend(k), lend(v), lend(out), lent(given), threads())
    return out


def attention_weights(
    q: Array, k: Array, encoding: Encoding | None = None, **options: Any
) -> Array:
    """The weights that `attention` uses, as [batch, heads, queries, keys].

    They have no gradient: a backward pass through them raises.
    """
    q, k, encoding = checked_tokens(q, "q"), checked_tokens(k, "k"), checked_encoding(encoding)
    weights = empty_output(q, k.shape[2])
    native = encoding._native(is_double(q))
    given, k = arguments(options, q, k)
    require_one_direction(options, given, native, q.shape[2])
    _core.attention_weights(native, lend(q), lend(k), lend(weights), lent(given), threads())
    message = "attention_weights has no gradient; detach its result"
    return without_gradient(weights, message, q, k, *encoding.tables, *options.values())
