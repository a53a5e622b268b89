"""The keyword arguments that the calls share, made ready for the extension."""

import operator
from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, as_numpy, checked, is_tensor, lend, number
from posenc._mask import Mask

Options = dict[str, Any]

CAUSAL, UNSET = _core.Mask.causal(), _core.Mask()
TENSORS = ("bias", "query_data", "key_data")
LEARNED = (*TENSORS, "sinks")
INTEGERS = ("query_lengths", "key_lengths", "query_offsets", "key_offsets")
NUMBERS = {"scale", "softcap", "diagonal", "first_head", "keys_encoded", "dropout", "seed"}
NUMBERS |= {"keys_encoded_at", "skip_negligible"}


def checked_positions(given: int | Array | None) -> Any:
    """None, the first position, or ids as [batch, axes, tokens]."""
    if given is None or type(given) is int and abs(given) < 2**63:
        return given
    ids = as_numpy(given, np.int64, "positions")
    if ids.ndim == 0:
        return operator.index(ids)
    return ids.reshape(len(ids) if ids.ndim == 2 else 1, 1, ids.shape[-1]) if ids.ndim < 3 else ids


def checked_mask(given: Mask | Array) -> Mask:
    if isinstance(given, Mask):
        return given
    if "int" in str(getattr(given, "dtype", "")) and given.ndim != 4:
        raise ValueError("a mask of integers may be meant for Mask.padding or Mask.boolean; say so")
    return Mask.boolean(given)


def checked_options(given: Options, *batches: int) -> Options:
    """`batches` are the numbers of rows that a padding mask may have."""
    options: Options = {}
    for name, value in given.items():
        if value is None or name == "causal":
            continue
        if name in NUMBERS:
            options[name] = number(value, name)
        elif name == "mask":
            mask = checked_mask(value)
            options |= {"mask": mask._shape, **mask._arrays}
        elif name in ("query_positions", "key_positions"):
            options[name] = checked_positions(value)
        elif name in INTEGERS:
            options[name] = as_numpy(value, np.int64, name)
        elif name in TENSORS:
            tensor = checked(value, name)
            options[name] = tensor[(None,) * (4 - tensor.ndim)]
        elif name == "products":
            options[name] = value
        elif name == "sinks":
            options[name] = value if is_tensor(value) else as_numpy(value, np.float64, name)
        else:
            raise TypeError(f"there is no option {name!r}")
    if "padding" in options:
        shape = options["padding"].shape
        if shape[:-1] not in ((), *((batch,) for batch in batches)):
            raise ValueError(f"the padding mask is {shape}, for a batch of {batches[-1]}")
    if given.get("causal"):
        options["mask"] = options["mask"] & CAUSAL if "mask" in options else CAUSAL
    if options.get("dropout") and "seed" not in options:
        raise ValueError("dropout needs a seed, and another one for each step")
    return options


def require_one_direction(given: Options, options: Options, native: Any, queries: int) -> None:
    """`causal=False` may only repeat the default, or ask a causal encoding to show the future."""
    if given.get("causal") is None or given["causal"] or queries <= 1 or not native.is_causal:
        return
    if not ("boolean" in options or "bias" in options or options.get("mask", UNSET).sets_ahead):
        raise ValueError(
            "causal is False, but the encoding is causal; leave it out, or pass mask=Mask.none()"
        )


def lent(options: Options) -> Options:
    """For one call."""
    borrowed = {name: lend(options[name]) for name in (*TENSORS, "boolean") if name in options}
    if "sinks" in options:
        borrowed["sinks"] = as_numpy(options["sinks"], np.float64, "sinks")
    return options | borrowed
