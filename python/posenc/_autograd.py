"""The calls as torch functions. A gradient that they cannot give raises when it is asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import posenc._core as _core
from posenc._arrays import (
    checked,
    empty_output,
    is_double,
    lend,
    snapshot,
    threads,
    without_gradient,
)
from posenc._encoding import Encoding
from posenc._options import LEARNED, Options, lent
from posenc._stages import transformed

Gradients = tuple[Tensor | None, ...]


class Refusal(torch.autograd.Function):
    """A zero that depends on some tensors. Autograd comes here only if it needs their gradients."""

    @staticmethod
    def forward(ctx: Any, message: str, *_: Any) -> Tensor:
        ctx.message = message
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> Gradients:
        raise ValueError(ctx.message)


def first_order(gradients: Gradients, *inputs: Any) -> Gradients:
    """Under `create_graph`, torch would take a gradient with no graph for a constant."""
    if not torch.is_grad_enabled():
        return gradients
    zero = Refusal.apply("posenc has no second derivatives", *inputs)
    return tuple(None if gradient is None else gradient + zero for gradient in gradients)


def room_for_tables(ctx: Any, double: bool) -> list[Any]:
    """For their gradients, in the layout in which C++ holds them."""
    return [np.zeros(shape, float if double else np.float32) for shape in ctx.table_shapes]


def of_tables(encoding: Encoding, found: Sequence[Any], needed: Sequence[bool]) -> Gradients:
    if not any(needed):
        return (None,) * len(needed)
    pairs = zip(encoding._oriented(found), needed, strict=True)
    return tuple(torch.from_numpy(gradient) if wanted else None for gradient, wanted in pairs)


class Attention(torch.autograd.Function):
    """The inputs are q, k, v, the options in LEARNED, and the tables, which `native` has copied."""

    @staticmethod
    def forward(
        ctx: Any, encoding: Encoding, native: Any, options: Options, *inputs: Any
    ) -> Tensor:
        q, k, v = inputs[:3]
        out = empty_output(q, v.shape[3])
        # In float32, the sum of a query whose keys are all far away would lose their differences.
        sums = torch.empty(q.shape[:3], dtype=torch.float64, device="cpu")
        given = lent(options) | {"log_sum_exp": lend(sums)}
        _core.attention(native, lend(q), lend(k), lend(v), lend(out), given, threads())

        # torch notices if a saved tensor is changed in place. Whatever else could change is copied.
        tensors = {name: x for name, x in options.items() if isinstance(x, Tensor)}
        ctx.options = {name: snapshot(x) for name, x in options.items() if name not in tensors}
        ctx.encoding, ctx.native, ctx.names = encoding, native, list(tensors)
        tables = inputs[3 + len(LEARNED) :]
        ctx.table_shapes = [np.shape(table) for table in tables]
        ctx.save_for_backward(q, k, v, out, sums, *tensors.values())
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> Gradients:
        q, k, v, out, sums, *others = ctx.saved_tensors
        options = ctx.options | dict(zip(ctx.names, others, strict=True))
        like = {"dtype": torch.float64 if is_double(q) else torch.float32, "device": "cpu"}
        needs = ctx.needs_input_grad[6:]
        wanted = {
            name: torch.empty(x.shape, **like) for name, x in zip("qkv", (q, k, v), strict=True)
        }
        for name, is_needed in zip(LEARNED, needs, strict=False):
            if is_needed:
                wanted[name] = torch.zeros(options[name].shape, **like)
        needs_tables = needs[len(LEARNED) :]
        tables = room_for_tables(ctx, is_double(q)) if any(needs_tables) else []
        tensors = lend(q), lend(k), lend(v), lend(out), lend(checked(d_out, "the gradient"))
        given = lent(options) | {"log_sum_exp": lend(sums)}
        places = {name: lend(gradient) for name, gradient in wanted.items()}
        _core.attention_backward(ctx.native, *tensors, given, places, tables, threads())
        own = [wanted.get(name) for name in (*"qkv", *LEARNED)]
        found = (*own, *of_tables(ctx.encoding, tables, needs_tables))
        # Through `out`, the gradients depend on every input.
        return None, None, None, *first_order(found, out, d_out)


def attend(
    encoding: Encoding, native: Any, options: Options, numbers: Options, *inputs: Any
) -> Tensor:
    """`numbers` has the options that are numbers, as the caller gave them."""
    if not all(isinstance(x, Tensor) for x in inputs[:3]):
        raise ValueError("a tensor needs a gradient, so q, k and v must all be torch tensors")
    out = Attention.apply(encoding, native, options, *inputs)
    for name, x in numbers.items():
        out = without_gradient(out, f"attention has no gradient for {name}; detach it", x)
    return out


class Embedding(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, encoding: Encoding, native: Any, positions: Any, x: Tensor, *tables: Any
    ) -> Tensor:
        ctx.encoding, ctx.native, ctx.positions = encoding, native, snapshot(positions)
        ctx.table_shapes = [np.shape(table) for table in tables]
        return transformed("embed", x, native, positions)

    @staticmethod
    def backward(ctx: Any, d_x: Tensor) -> Gradients:
        tables = room_for_tables(ctx, is_double(d_x))
        _core.embed_backward(ctx.native, lend(checked(d_x, "the gradient")), ctx.positions, tables)
        found = of_tables(ctx.encoding, tables, ctx.needs_input_grad[4:])
        return None, None, None, d_x, *first_order(found, d_x)


class Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, native: Any, positions: Any, x: Tensor) -> Tensor:
        ctx.native, ctx.positions = native, snapshot(positions)
        return transformed("encode_keys", x, native, positions)

    @staticmethod
    def backward(ctx: Any, d_x: Tensor) -> Gradients:
        """The transpose of a rotation turns the other way."""
        ids = ctx.positions
        if not isinstance(ids, np.ndarray):
            ids = (ids or 0) + np.arange(d_x.shape[2], dtype=np.int64)[None, None]
        return None, None, Rotation.apply(ctx.native, -ids, checked(d_x, "the gradient"))
