"""The extension's calls in one form, so that one mechanism runs, traces and differentiates all.

A kernel's arguments are a dict of arrays and plain values, whose first is an array in the call's
type. `outputs` reads only shapes, and `fill` writes the results.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import posenc._arrays as arrays
import posenc._core as _core
from posenc._arrays import (
    Array,
    as_numpy,
    empty_like,
    empty_output,
    is_double,
    lend,
    lend_output,
)
from posenc._natives import native_setting
from posenc._options import Options, lent, lent_positions, require_one_direction
from posenc._threads import threads


class Kernel(NamedTuple):
    outputs: Callable[[Options], list[Array]]
    fill: Callable[..., None]  # Takes the C++ encoding, the arguments and the outputs.

    def __call__(self, native: Any, given: Options) -> list[Array]:
        outputs = self.outputs(given)
        self.fill(native, given, *outputs)
        return outputs


def works_in_double(given: Options) -> bool:
    return is_double(next(iter(given.values())))


def sums_type(given: Options) -> str:
    return "float64" if works_in_double(given) else "float32"


def attention_outputs(given: Options) -> list[Array]:
    q = given["q"]
    out = empty_output(q, given["v"].shape[3])
    # In float32, the sum of a query whose keys are all far away would lose their differences.
    return [out, empty_like(q, q.shape[:3], "float64")] if "with_sums" in given else [out]


def attention(native: Any, given: Options, out: Array, sums: Array | None = None) -> None:
    require_one_direction(given, native, out.shape[2])
    options = lent(given)
    if sums is not None:
        options["log_sum_exp"] = lend_output(sums)
    q, k, v = lend(given["q"]), lend(given["k"]), lend(given["v"])
    _core.attention(native, q, k, v, lend_output(out), options, threads())


def attention_weights(native: Any, given: Options, weights: Array) -> None:
    require_one_direction(given, native, weights.shape[2])
    q, k = lend(given["q"]), lend(given["k"])
    _core.attention_weights(native, q, k, lend_output(weights), lent(given), threads())


def room_for_gradients(given: Options) -> list[Array]:
    torch = arrays.torch
    like = {"dtype": getattr(torch, sums_type(given)), "device": "cpu"}
    return [torch.empty(given[name].shape, **like) for name in given["wanted"].split()]


def places_of(given: Options, gradients: tuple[Array, ...]) -> tuple[dict[str, Any], list[Any]]:
    """Where the gradients go: the tables' in their order, and the others by name."""
    places = dict(zip(given["wanted"].split(), gradients, strict=True))
    for name in places.keys() - set("qkv"):
        places[name][...] = 0
    tables = [name for name in places if name.startswith("table")]
    lent_places = {name: lend_output(gradient) for name, gradient in places.items()}
    return lent_places, [lent_places.pop(name) for name in tables]


def attention_backward(native: Any, given: Options, *gradients: Array) -> None:
    tensors = [lend(given[name]) for name in ("q", "k", "v", "out", "d_out")]
    sums = given["sums"].contiguous()
    options = lent(given) | {"log_sum_exp": lend_output(sums)}
    _core.attention_backward(native, *tensors, options, *places_of(given, gradients), threads())


def encode(native: Any, given: Options, out: Array) -> None:
    out[...] = given["x"]
    positions = lent_positions(given.get("key_positions"))
    _core.transform(native, given["stage"], lend_output(out), positions, threads())


def embed_backward(native: Any, given: Options, *gradients: Array) -> None:
    positions = lent_positions(given.get("key_positions"))
    _core.embed_backward(native, lend(given["d_x"]), positions, places_of(given, gradients)[1])


def resampled_table(given: Options) -> list[Array]:
    return [empty_like(given["x"], (max(given["rows"], 0), given["x"].shape[1]), sums_type(given))]


def resample(native: Any, given: Options, out: Array) -> None:
    table = as_numpy(given["x"], sums_type(given), "the table")
    native.resample(table, lend_output(out), *native_setting(given["how"]), given["is_backward"])


KERNELS = {
    "attention": Kernel(attention_outputs, attention),
    "attention_backward": Kernel(room_for_gradients, attention_backward),
    "attention_weights": Kernel(
        lambda given: [empty_output(given["q"], given["k"].shape[2])], attention_weights
    ),
    "encode": Kernel(lambda given: [empty_output(given["x"], given["x"].shape[3])], encode),
    "embed_backward": Kernel(room_for_gradients, embed_backward),
    "resample": Kernel(resampled_table, resample),
}
