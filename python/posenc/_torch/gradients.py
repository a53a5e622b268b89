"""Each kernel's gradients, in terms of other kernels. One that posenc cannot give raises.

A formula takes the function that runs a kernel, the encoding's description, the kernel's arguments,
the names of those that need a gradient, its saved outputs, and the first output's gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from posenc._arrays import is_array
from posenc._options import Options

Run = Callable[[str, str, Options], list[Tensor]]
Found = dict[str, Tensor]


class Refusal(torch.autograd.Function):
    """A zero that depends on some tensors. Autograd comes here only if it needs their gradients."""

    generate_vmap_rule = True

    @staticmethod
    def forward(message: str, *_: Tensor) -> Tensor:
        return torch.zeros((), device="cpu")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.message = inputs[0]

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> NoReturn:
        raise ValueError(ctx.message)


def no_second_derivatives(*_: Any) -> NoReturn:
    raise ValueError("posenc has no second derivatives")


def run_backward(run: Run, kernel: str, encoding: str, given: Options, needed: list[str]) -> Found:
    """The kernel gives all the tables' gradients, or none."""
    tables = [name for name in given if name.startswith("table")]
    wanted = [name for name in needed if name not in tables]
    wanted += tables if len(wanted) < len(needed) else []
    found = run(kernel, encoding, given | {"wanted": " ".join(wanted)})
    return dict(zip(wanted, found, strict=True))


def of_attention(
    run: Run, encoding: str, given: Options, needed: list[str], saved: Sequence[Tensor], d: Tensor
) -> Found:
    if len(saved) < 2:  # The call was traced where it needed no gradient.
        saved = run("attention", encoding, given | {"with_sums": True})
    given = given | {"out": saved[0], "sums": saved[1], "d_out": d}
    wanted = [*"qkv", *(name for name in needed if name not in ("q", "k", "v"))]
    return run_backward(run, "attention_backward", encoding, given, wanted)


def of_weights(
    run: Run, encoding: str, given: Options, needed: list[str], _: Sequence[Tensor], d: Tensor
) -> Found:
    """The weights are what attention gives where each key's value is a unit vector of its own."""
    if "value_table=..." in encoding:
        raise ValueError("attention_weights has no gradient where an encoding adds to the values")
    batch, heads, keys, _width = given["k"].shape
    if "key_offsets" in given:
        raise ValueError("attention_weights has no gradient for packed sequences")
    given = given | {"v": torch.eye(keys, dtype=d.dtype).expand(batch, heads, keys, keys)}
    return of_attention(run, encoding, given, needed, (), d)


def of_encoded(
    run: Run, encoding: str, given: Options, needed: list[str], _: Sequence[Tensor], d: Tensor
) -> Found:
    if given["stage"] == "embed":
        tables = [name for name in needed if name != "x"]
        rest = {name: x for name, x in given.items() if name != "x"}
        if not tables:
            return {"x": d}
        return {"x": d} | run_backward(run, "embed_backward", encoding, {"d_x": d} | rest, tables)
    # The transpose of a rotation turns the other way.
    ids = given.get("key_positions", 0)
    if given["stage"] != "shift_keys" and not (is_array(ids) and ids.ndim > 0):
        ids = ids + torch.arange(d.shape[2])[None, None]
    return {"x": run("encode", encoding, given | {"x": d, "key_positions": -ids})[0]}


def of_resampled(
    run: Run, encoding: str, given: Options, _: list[str], __: Sequence[Tensor], d: Tensor
) -> Found:
    other_way = {"x": d, "rows": given["x"].shape[0], "is_backward": not given["is_backward"]}
    return {"x": run("resample", encoding, given | other_way)[0]}


GRADIENTS: dict[str, Callable[..., Found]] = {
    "attention": of_attention,
    "attention_weights": of_weights,
    "encode": of_encoded,
    "resample": of_resampled,
}
