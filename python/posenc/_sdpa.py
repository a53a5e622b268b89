"""torch's attention function, with an encoding besides."""

import math
from typing import Any

import posenc._arrays as arrays
from posenc._arrays import Array, checked, is_tensor, kind_of, library_of
from posenc._attention import attention
from posenc._encoding import Encoding


def autocast(x: Array | None) -> Array | None:
    """Under autocast, torch's attention narrows every floating tensor but those of float64."""
    torch = arrays.torch
    if not is_tensor(x) or not torch.is_autocast_enabled("cpu"):
        return x
    is_eligible = kind_of(x) == "f" and x.dtype != torch.float64  # type: ignore[union-attr]
    return x.to(torch.get_autocast_dtype("cpu")) if is_eligible else x  # type: ignore[union-attr]


def with_axes(x: Array, axes: int) -> Array:
    return x[(None,) * (axes - x.ndim)] if x.ndim < axes else x


def common_size(sizes: list[int], name: str) -> int:
    larger = [size for size in sizes if size != 1]
    if any(size != larger[0] for size in larger):
        raise ValueError(f"query, key and value have {sizes} {name}, which do not broadcast")
    return larger[0] if larger else 1


def flattened(x: Array, batch: list[int], heads: int) -> Array:
    """As [batch, heads, rows, columns], with one axis for the batch."""
    shape = (*batch, heads, *x.shape[-2:])
    x = x if tuple(x.shape) == shape else library_of(x).broadcast_to(x, shape)
    return x if len(batch) == 1 else x.reshape(math.prod(batch), *shape[-3:])


def mask_options(mask: Array, scores: tuple[int, ...]) -> dict[str, Any]:
    """`scores` is the shape that the mask must broadcast to."""
    if hasattr(mask, "variant"):  # One of torch.nn.attention.bias's, which holds no values.
        return {"causal": True, "diagonal": 0 if mask.variant.name == "UPPER_LEFT" else None}
    mask = with_axes(checked(mask, "attn_mask"), len(scores))
    pairs = zip(mask.shape, scores, strict=False)
    if mask.ndim > len(scores) or any(size != 1 and size != whole for size, whole in pairs):
        raise ValueError(f"attn_mask is {tuple(mask.shape)}, which does not broadcast to {scores}")
    if mask.shape[-1] != scores[-1]:
        mask = library_of(mask).broadcast_to(mask, (*mask.shape[:-1], scores[-1]))
    batch = [1] if math.prod(mask.shape[:-3]) == 1 else list(scores[:-3])
    mask = flattened(
        mask.reshape(1, *mask.shape[-3:]) if batch == [1] else mask, batch, mask.shape[-3]
    )
    if kind_of(mask) not in "bf":
        raise ValueError(f"attn_mask is of {mask.dtype}, but must be of bool or of a float type")
    return {"mask" if kind_of(mask) == "b" else "bias": mask}


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    encoding: Encoding | None = None,
) -> Array:
    """`torch.nn.functional.scaled_dot_product_attention`, by its rules, on raw queries and keys.

    Keys have the positions 0, 1, 2 and so on. `is_causal` puts the first query on the first key.
    Without it, the last query has the last key's position, as a step of decoding needs.
    """
    given = {"query": query, "key": key, "value": value}
    q, k, v = [autocast(checked(x, name)) for name, x in given.items()]
    axes = max([x.ndim for x in given.values()])
    if min([x.ndim for x in given.values()]) < 2:
        raise ValueError(
            "query, key and value must each have an axis of tokens and one of channels"
        )
    q, k, v = [with_axes(x, max(axes, 4)) for x in (q, k, v)]
    sizes = [[x.shape[axis] for x in (q, k, v)] for axis in range(q.ndim - 2)]
    batch = [common_size(each, "rows in an axis of the batch") for each in sizes[:-1]]
    heads = q.shape[-3] if enable_gqa else common_size(sizes[-1], "heads without enable_gqa")
    kv_heads = k.shape[-3] if v.shape[-3] == 1 else v.shape[-3]
    if k.shape[-3] != 1 and k.shape[-3] != kv_heads:
        if heads % k.shape[-3] or heads % kv_heads:
            raise ValueError(f"the heads of key and value must divide the query's: {sizes[-1]}")
        k, v = [x[..., [h * x.shape[-3] // heads for h in range(heads)], :, :] for x in (k, v)]
        kv_heads = heads

    scores = (*batch, heads, q.shape[-2], k.shape[-2])
    options = {} if attn_mask is None else mask_options(autocast(attn_mask), scores)
    if is_causal:
        if options:
            raise ValueError("attn_mask cannot be given with is_causal; put both in the mask")
        options |= {"causal": True, "diagonal": 0}
    if dropout_p != 0 and dropout_p != 1:
        if not is_tensor(q):
            raise ValueError("dropout_p draws from torch's generator, so it needs tensors")
        options |= {"dropout": dropout_p, "seed": arrays.torch.randint(2**62, (), device="cpu")}
    q, k, v = (
        flattened(q, batch, heads),
        flattened(k, batch, kv_heads),
        flattened(v, batch, kv_heads),
    )
    if "bias" in options and scores[-1] > 0:
        # In torch's sums, the lowest number swallows the products, so a row of it weighs all alike.
        library, bias = library_of(q), options["bias"]
        is_swallowed = library.amax(bias, -1)[..., None] == library.finfo(bias.dtype).min
        q = library.where(is_swallowed, 0, q)
    out = attention(q, k, v, encoding, scale=scale, **options)
    out = out * 0 if dropout_p == 1 else out
    return out if axes == 4 else out.reshape((*scores[:-1], out.shape[3])[-axes:])
