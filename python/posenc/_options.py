"""The keyword arguments that the calls share.

`checked_options` looks only at types and shapes, so torch can trace it. `lent` reads the values.
"""

from typing import Any

import posenc._arrays as arrays
from posenc._arrays import (
    Array,
    as_numpy,
    checked,
    converted,
    is_array,
    is_tensor,
    kind_of,
    lend,
    wants_gradient,
)
from posenc._descriptions import constant
from posenc._mask import UNSET, Mask
from posenc._natives import native_setting

Options = dict[str, Any]

TENSORS = ("bias", "query_data", "key_data")
POSITIONS = ("query_positions", "key_positions")
RAGGED = ("query_lengths", "key_lengths", "query_offsets", "key_offsets")
# These change from call to call, so a graph takes them as tensors, and is not compiled for each.
INTEGERS = {"diagonal", "first_head", "keys_encoded_at", "seed", *POSITIONS}
NUMBERS = {"scale", "softcap", "dropout", "keys_encoded", "skip_negligible", *INTEGERS}


def checked_number(x: Any, name: str) -> Any:
    if type(x) in (float, int, bool) or is_symbolic(x):
        return x
    return checked(x, name).reshape(()) if is_tensor(x) else constant(x, name)


def is_symbolic(x: Any) -> bool:
    torch = arrays.torch
    return torch is not None and isinstance(x, torch.SymInt | torch.SymFloat)


def checked_positions(given: int | Array | None) -> Any:
    """None, the first position, or ids as [batch, axes, tokens]."""
    if given is None or type(given) is int or is_symbolic(given):
        return given
    ids = arrays.as_array(given)
    is_real = kind_of(ids) == "f" and ids.ndim > 0
    if is_real and ids.itemsize < 4:
        raise ValueError(f"positions of {ids.dtype} are too coarse; use float32 or float64")
    if wants_gradient(ids):
        raise ValueError(
            "posenc has no gradient for positions; detach them, or learn SelectiveRope's angles"
        )
    ids = converted(ids, "float64" if is_real else "int64", "positions")
    if ids.ndim == 0:
        return ids if is_tensor(ids) else int(ids)
    return ids[None, None] if ids.ndim == 1 else ids[:, None] if ids.ndim == 2 else ids


def checked_mask(given: Mask | Array) -> Mask:
    if isinstance(given, Mask):
        return given
    if is_array(given) and kind_of(given) == "i" and given.ndim != 4:
        raise ValueError("a mask of integers may be meant for Mask.padding or Mask.boolean; say so")
    return Mask.boolean(given)


def checked_options(given: Options, *batches: int) -> Options:
    """`batches` are the numbers of rows that a padding mask may have."""
    options: Options = {}
    for name, value in given.items():
        if value is None or name == "causal":
            continue
        if name == "mask":
            mask = checked_mask(value)
            options |= {"mask": mask._description, **mask._arrays}
        elif name in POSITIONS:
            options[name] = checked_positions(value)
        elif name in NUMBERS:
            options[name] = checked_number(value, name)
        elif name in RAGGED:
            options[name] = converted(value, "int64", name)
        elif name in TENSORS:
            tensor = checked(value, name)
            options[name] = tensor[(None,) * (4 - tensor.ndim)]
        elif name == "products":
            options[name] = value
        elif name == "sinks":
            options[name] = (
                checked(value, name) if is_tensor(value) else converted(value, "float64", name)
            )
        else:
            raise TypeError(f"there is no option {name!r}")
    if "padding" in options:
        shape = options["padding"].shape
        if len(shape) > 2 or (len(shape) == 2 and all(shape[0] != batch for batch in batches)):
            raise ValueError(f"the padding mask is {tuple(shape)}, for a batch of {batches[-1]}")
    if given.get("causal"):
        options["mask"] = (
            options["mask"] + " & Mask.causal()" if "mask" in options else "Mask.causal()"
        )
    elif given.get("causal") is not None:
        options["causal"] = False
    if "seed" not in options and options.get("dropout"):
        raise ValueError("dropout needs a seed, and another one for each step")
    return options


def require_one_direction(options: Options, native: Any, queries: int) -> None:
    """`causal=False` may only repeat the default, or ask a causal encoding to show the future."""
    if "causal" not in options or queries <= 1 or not native.is_causal:
        return
    sets_ahead = native_setting(options.get("mask", UNSET)).sets_ahead
    if not ("boolean" in options or "bias" in options or sets_ahead):
        raise ValueError(
            "causal is False, but the encoding is causal; leave it out, or pass mask=Mask.none()"
        )


def lent_positions(given: Any) -> Any:
    if not is_array(given):
        if given is not None and abs(given) >= 2**63:
            raise ValueError(f"the position {given} does not convert to int64")
        return given
    if given.ndim == 0:
        return int(given)
    return as_numpy(given, "float64" if kind_of(given) == "f" else "int64", "positions")


def lent(options: Options) -> Options:
    """The options among a kernel's arguments, for one call of the extension."""
    found: Options = {}
    for name, value in options.items():
        if name == "mask":
            found[name] = native_setting(value)
        elif name in POSITIONS:
            found[name] = lent_positions(value)
        elif name in NUMBERS:
            found[name] = value.item() if is_tensor(value) else value
        elif name in TENSORS or name == "boolean":
            found[name] = lend(value)
        elif name in CONVERSIONS:
            found[name] = as_numpy(value, CONVERSIONS[name], name)
        elif name == "products":
            found[name] = value
    return found


CONVERSIONS = {"padding": "bool", "sinks": "float64", **dict.fromkeys(RAGGED, "int64")}
