"""Test vectors: inputs and positions that expose every known mistake, with the right outputs."""

import numpy as np

from posenc._arrays import Array
from posenc.check_rope._dump import Dump
from posenc.check_rope._floats import FLOAT32, FloatType
from posenc.check_rope._model import Model


def exposing_positions(length: int, axes: int) -> Array:
    """Neighbours at every scale, as [tokens, axes]. Narrow types cannot hold the odd ones."""
    ends = [length, *(2**power for power in range(1, length.bit_length()))]
    positions = np.unique([max(end - back, 0) for end in ends for back in (1, 2)])
    return np.stack([np.roll(positions, 3 * axis) for axis in range(axes)], 1).astype(np.float64)


def right_dump(model: Model, positions: Array, heads: int, precision: FloatType) -> Dump:
    """The inputs are far from zero, and every storage type holds them exactly."""
    random, shape = np.random.default_rng(0), (len(positions), heads, model.dim)
    before = random.integers(32, 128, shape) / 64 * random.choice([-1, 1], shape)
    after = precision.round(model.right.apply(before, positions))
    return Dump(before, after, positions, precision, underflow=0)


def longest_short_length(model: Model) -> int:
    """The last length at which the frequencies are those of a short sequence."""
    short, low, high = model.at_length(1), 1, model.long_length
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if model.at_length(middle).rotates_like(short) else (low, middle)
    return low


def vectors_for(model: Model) -> dict[str, Array]:
    """Keys as [1, heads, tokens, dim]. A scaling that depends on the length gets two sets."""
    info = model.config.layer_info(model.layer)
    lengths = {"": model.long_length}
    if not model.at_length(1).rotates_like(model.at_length(model.long_length)):
        lengths["short_"] = longest_short_length(model)
    tensors = {}
    for prefix, length in lengths.items():
        positions = exposing_positions(length, model.axes)
        # With as many tokens as heads, the shape would not tell which axis is which.
        while len(positions) in (info.heads, info.kv_heads, model.axes):
            positions = np.concatenate([positions, positions[-1:]])
        dump = right_dump(model.at_length(length), positions, info.kv_heads, FLOAT32)
        for name, values in ("before", dump.before), ("after", dump.after):
            tensors[prefix + name] = np.ascontiguousarray(values.swapaxes(0, 1)[None], np.float32)
        by_axis = positions.T[:, None] if model.axes > 1 else positions[:, 0]
        tensors[prefix + "positions"] = np.ascontiguousarray(by_axis, np.int64)
    return tensors
