"""The calls as torch functions. They have first derivatives only."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

import posenc._core as _core
from posenc._arrays import checked, empty_output, is_double, lend, threads
from posenc._encoding import Encoding
from posenc._options import LEARNED, Options, lent
from posenc._stages import transformed

Gradients = tuple[Tensor | None, ...]


def of_tables(encoding: Encoding, found: Sequence[Any], needed: Sequence[bool]) -> Gradients:
    if not any(needed):
        return (None,) * len(needed)
    pairs = zip(encoding._oriented(found), needed, strict=True)
    return tuple(torch.from_numpy(gradient) if wanted else None for gradient, wanted in pairs)


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, encoding: Encoding, options: Options, *inputs: Any) -> Tensor:
        q, k, v = inputs[:3]
        out = empty_output(q, v.shape[3])
        sums = np.empty(q.shape[:3], float if is_double(q) else np.float32)
        # The C++ object has its own copy of the tables, as they were in this pass.
        ctx.encoding, ctx.native = encoding, encoding._native(is_double(q))
        ctx.options = options | {"log_sum_exp": sums}
        _core.attention(
            ctx.native, lend(q), lend(k), lend(v), lend(out), lent(ctx.options), threads()
        )
        # torch notices if a saved tensor is changed in place.
        others = [x for x in options.values() if isinstance(x, Tensor)]
        ctx.save_for_backward(q, k, v, out, *others)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> Gradients:
        q, k, v, out = ctx.saved_tensors[:4]
        dtype = torch.float64 if is_double(q) else torch.float32
        needs = ctx.needs_input_grad[5:]
        wanted = {
            name: torch.empty(x.shape, dtype=dtype)
            for name, x in zip("qkv", (q, k, v), strict=True)
        }
        for name, is_needed in zip(LEARNED, needs, strict=False):
            if is_needed:
                wanted[name] = torch.zeros(ctx.options[name].shape, dtype=dtype)
        needs_tables = needs[len(LEARNED) :]
        tables = ctx.encoding._gradients(is_double(q)) if any(needs_tables) else []
        tensors = lend(q), lend(k), lend(v), lend(out), lend(checked(d_out, "the gradient"))
        places = {name: lend(gradient) for name, gradient in wanted.items()}
        _core.attention_backward(ctx.native, *tensors, lent(ctx.options), places, tables, threads())
        own = [wanted.get(name) for name in (*"qkv", *LEARNED)]
        return None, None, *own, *of_tables(ctx.encoding, tables, needs_tables)


class Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, encoding: Encoding, positions: Any, x: Tensor, *_: Any) -> Tensor:
        ctx.encoding, ctx.positions, ctx.native = (
            encoding,
            positions,
            encoding._native(is_double(x)),
        )
        return transformed("embed", x, ctx.native, positions)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_x: Tensor) -> Gradients:
        tables = ctx.encoding._gradients(is_double(d_x))
        _core.embed_backward(ctx.native, lend(checked(d_x, "the gradient")), ctx.positions, tables)
        return None, None, d_x, *of_tables(ctx.encoding, tables, ctx.needs_input_grad[3:])


class Rotation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rope: Encoding, positions: Any, x: Tensor) -> Tensor:
        ctx.native, ctx.positions = rope._native(is_double(x)), positions
        return transformed("encode_keys", x, ctx.native, positions)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_x: Tensor) -> Gradients:
        """The transpose of a rotation turns the other way."""
        ids = ctx.positions
        if not isinstance(ids, np.ndarray):
            ids = (ids or 0) + np.arange(d_x.shape[2], dtype=np.int64)[None, None]
        return (
            None,
            None,
            transformed("encode_keys", checked(d_x, "the gradient"), ctx.native, -ids),
        )
