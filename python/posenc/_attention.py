"""Attention on whole tensors."""

from typing import Any

import posenc._core as _core
from posenc._arrays import (
    Array,
    as_numpy,
    checked_tokens,
    copied,
    empty_like,
    lend,
    lend_output,
    repeated,
    require_values,
    wants_gradient,
    without_gradient,
)
from posenc._calls import run
from posenc._encoding import Encoding, checked_encoding
from posenc._options import Options, checked_options

REALS = ("scale", "softcap", "dropout")


def arguments(options: Options, q: Array, keys: dict[str, Array]) -> Options:
    """A kernel's arguments. Keys that the rows of q share are repeated for each."""
    q, keys = checked_tokens(q, "q"), {name: checked_tokens(x, name) for name, x in keys.items()}
    batch, rows = q.shape[0], keys["k"].shape[0]
    is_shared = rows == 1 and batch > 1 and all(x.shape[0] == 1 for x in keys.values())
    if not is_shared or options.get("key_offsets") is not None:
        return {"q": q, **keys, **checked_options(options, rows)}
    given = {"q": q, **keys, **checked_options(options, 1, batch)}
    if "padding" in given and given["padding"].ndim == 1:
        given["padding"] = given["padding"][None]
    shared = (*keys, "padding", "key_lengths", "key_data")
    return {name: repeated(x, batch) if name in shared else x for name, x in given.items()}


def attend(kernel: str, encoding: Encoding, given: Options) -> list[Array]:
    needy = {name: given[name] for name in REALS if name in given and wants_gradient(given[name])}
    outputs = run(kernel, encoding, given | {name: x.detach() for name, x in needy.items()})
    for name, x in needy.items():
        message = kernel + " has no gradient for " + name + "; detach it"
        outputs[0] = without_gradient(outputs[0], message, x)
    return outputs


def attention(
    q: Array,
    k: Array,
    v: Array,
    encoding: Encoding | None = None,
    *,
    log_sum_exp: bool = False,
    **options: Any,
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
            tokens], which may be floats. By default they count from 0.
        query_positions: Likewise. By default the queries stand where the last keys do.
        softcap: Turns a product s into softcap * tanh(s / softcap), before any bias. By default
            the encoding's, if it has one. Infinity caps nothing.
        sinks: [heads]: one more logit in each softmax, which has no value.
        bias: [batch or 1, heads or 1, queries or 1, keys], added to the scores unscaled.
        query_data, key_data: [batch, heads, tokens, width], for an encoding that reads them.
            SelectiveRope's key_data has the KV heads.
        dropout, seed: The rate, and the integer that fixes the pattern.
        query_lengths, key_lengths: [batch]: the tokens before each row's padding.
        query_offsets, key_offsets: [sequences + 1]: where each starts in a single packed row.
        products: "int16" or "floats": what prefill multiplies in. By default the first where the
            tensors are bfloat16.
        log_sum_exp: If True, also returns the logarithm of each softmax's sum, for `merge`. It is
            [batch, heads, queries] in float64, and has no gradient.
        diagonal, first_head, keys_encoded, keys_encoded_at, skip_negligible: As in C++.
    """
    encoding, given = checked_encoding(encoding), arguments(options, q, {"k": k, "v": v})
    if log_sum_exp is False:
        return attend("attention", encoding, given)[0]
    if log_sum_exp is not True:
        raise TypeError("log_sum_exp must be True or False; the call returns the array")
    out, sums = attend("attention", encoding, given | {"with_sums": True})
    return out, without_gradient(sums, "the log-sum-exp has no gradient; detach it", out)


def attention_weights(
    q: Array, k: Array, encoding: Encoding | None = None, **options: Any
) -> Array:
    """The weights that `attention` uses, as [batch, heads, queries, keys].

    Their backward pass costs as much as that of attention over values with a channel for each key.
    """
    return attend("attention_weights", checked_encoding(encoding), arguments(options, q, {"k": k}))[
        0
    ]


def merge(
    out: Array, log_sum_exp: Array, other_out: Array, other_log_sum_exp: Array
) -> tuple[Array, Array]:
    """Joins attention over two separate sets of keys. Returns the result and its log-sum-exp.

    Give sinks to one of the two calls, and sinks of minus infinity to the other.
    """
    parts = out, log_sum_exp, other_out, other_log_sum_exp
    if wants_gradient(*parts):
        raise ValueError("merge has no gradient; use it under torch.no_grad()")
    require_values("merge", *parts)
    result, other = copied(checked_tokens(out, "out")), checked_tokens(other_out, "other_out")
    own, others = (as_numpy(x, "float64", "a log-sum-exp") for x in parts[1::2])
    if not own.shape == others.shape == tuple(out.shape[:3]):
        raise ValueError(f"the log-sum-exps are {own.shape} and {others.shape}, for {out.shape}")
    sums = empty_like(out, own.shape, "float64")
    as_numpy(sums, "float64", "the sums")[...] = own
    _core.merge(lend_output(result), lend_output(sums), lend(other), others)
    return result, sums
