"""Attention on whole tensors."""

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
    without_gradient,
)
from posenc._encoding import Encoding, checked_encoding
from posenc._options import LEARNED, NUMBERS, checked_options, lent


def attention(
    q: Array, k: Array, v: Array, encoding: Encoding | None = None, **options: Any
) -> Array:
    """Fused attention. NumPy arrays give an array, and torch tensors a tensor with autograd.

    q is [batch, heads, queries, dim], k [batch, kv_heads, keys, dim] and v [batch, kv_heads, keys,
    value_dim], all of one dtype. Each KV head serves consecutive query heads. q and k are raw.

    Options:
        causal: Puts the last query on the last key. torch's `is_causal` aligns the first ones.
        mask: A `Mask`, or an array of bools. With `causal` as well, a pair must pass both.
        scale: Multiplies the products. By default 1 / sqrt(dim).
        key_positions: The first position, or ids of [tokens], [batch, tokens] or [batch, axes,
            tokens]. By default they count from 0.
        query_positions: Likewise. By default the queries stand where the last keys do.
        softcap: Turns a product s into softcap * tanh(s / softcap), before any bias.
        sinks: [heads]: one more logit in each softmax, which has no value.
        bias: [batch or 1, heads or 1, queries or 1, keys], added to the scores unscaled.
        query_data, key_data: [batch, heads, tokens, width], for an encoding that reads them.
        dropout, seed: The rate, and the integer that fixes the pattern.
        query_lengths, key_lengths: [batch]: the tokens before each row's padding.
        query_offsets, key_offsets: [sequences + 1]: where each starts in a single packed row.
        diagonal, first_head, keys_encoded, skip_negligible: As in C++.
    """
    q, k, v = checked_tokens(q, "q"), checked_tokens(k, "k"), checked_tokens(v, "v")
    encoding = checked_encoding(encoding)
    given = checked_options(options, len(k))
    native = encoding._native(is_double(q))
    learned = [*map(given.get, LEARNED), *encoding.tables]
    if wants_gradient(q, k, v, *learned, *options.values()):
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
    given = lent(checked_options(options, len(k)))
    _core.attention_weights(native, lend(q), lend(k), lend(weights), given, threads())
    message = "attention_weights has no gradient; detach its result"
    return without_gradient(weights, message, q, k, *encoding.tables, *options.values())
