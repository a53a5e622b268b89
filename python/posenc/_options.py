"""The keyword arguments that the calls share, made ready for the extension."""

import operator
from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, as_numpy, checked, is_tensor, lend, number
from posenc._mask import Mask

Options = dict[str, Any]

CAUSAL = _core.Mask.causal()
TENSORS = ("bias", "query_data", "key_data")
LEARNED = (*TENSORS, "sinks")
INTEGERS = ("query_lengths", "key_lengths", "query_offsets", "key_offsets")
NUMBERS = {"scale", "softcap", "diagonal", "first_head", "keys_encoded", "dropout", "seed"}
NUMBERS |= {"skip_negligible"}


def checked_positions(given: int | Array | None) -> Any:
    """None, the first position, or ids as [batch, axes, tokens]."""
    if given is None or type(given) is int and abs(given) < 2**63:
        return given
    ids = as_numpy(given, np.int64, "positions")
    if ids.ndim == 0:
        return operator.index(ids)
    return ids.reshape(len(ids) if ids.ndim == 2 else 1, 1, ids.shape[-1]) if ids.ndim < 3 else ids


def checked_options(given: Options, batch: int) -> Options:
    options: Options = {}
    for name, value in given.items():
        if value is None or name == "causal":
            continue
        if name in NUMBERS:
            options[name] = number(value, name)
        elif name == "mask":
            mask = value if isinstance(value, Mask) else Mask.boolean(value)
            options |= {"mask": mask._shape, **mask._arrays}
        elif name in ("query_positions", "key_positions"):
            options[name] = checked_positions(value)
        elif name in INTEGERS:
            options[name] = as_numpy(value, np.int64, name)
        elif name in TENSORS:
            tensor = checked(value, name)
            options[name] = tensor[(None,) * (4 - tensor.ndim)]
        elif name == "sinks":
            options[name] = value if is_tensor(value) else as_numpy(value, np.float64, name)
        else:
            raise TypeError(f"there is no option {name!r}")
    if "padding" in options and options["padding"].shape[:-1] not in ((batch,), ()):
        raise ValueError(f"the padding mask is {options['padding'].shape}, for a batch of {batch}")
    if given.get("causal"):
        options["mask"] = options["mask"] & CAUSAL if "mask" in options else CAUSAL
    if options.get("dropout") and "seed" not in options:
        raise ValueError("dropout needs a seed, and another one for each step")
    return options


def lent(options: Options) -> Options:
    """For one call."""
    borrowed = {name: lend(options[name]) for name in (*TENSORS, "boolean") if name in options}
    if "sinks" in options:
        borrowed["sinks"] = as_numpy(options["sinks"], np.float64, "sinks")
    return options | borrowed
