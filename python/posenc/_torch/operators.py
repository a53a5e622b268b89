"""Each kernel as an operator, `torch.ops.posenc.<name>`, and the ways in which a call reaches it.

An operator takes its tensors, their names, the encoding's description and the other settings. So a
graph holds nothing of Python's, and can be saved. A call that nothing traces skips the dispatcher,
which would cost more than a small kernel does.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from posenc._arrays import checked, has_own_dispatch, is_array, is_traced, wants_gradient
from posenc._descriptions import described, evaluated
from posenc._kernels import KERNELS, works_in_double
from posenc._natives import native_encoding
from posenc._options import INTEGERS, Options
from posenc._torch.gradients import GRADIENTS, no_second_derivatives

SCHEMA = "(Tensor[] tensors, str names, str encoding, str settings) -> Tensor[]"
LIBRARY = torch.library.Library("posenc", "DEF")  # type: ignore[no-untyped-call]
# A caller may go on changing these small arrays, so the backward pass keeps copies of them.
SMALL = ("positions", "lengths", "offsets", "padding")


def compute(kernel: str, encoding: str, given: Options) -> list[Tensor]:
    tables = [x for name, x in given.items() if name.startswith(("table", "fixed"))]
    native = native_encoding(encoding, works_in_double(given), tables, borrows=True)
    return KERNELS[kernel](native, given)


@functools.lru_cache(maxsize=256)
def settings_of(text: str) -> Options:
    return dict(evaluated(text, {}))


def arguments(tensors: Any, names: str, settings: str) -> Options:
    return dict(zip(names.split(), tensors, strict=True)) | settings_of(settings)


def save(ctx: Any, kernel: str, encoding: str, given: Options, outputs: Any) -> None:
    """torch notices if a saved tensor is changed in place. Whatever else could change is copied."""
    tensors = {name: x for name, x in given.items() if isinstance(x, Tensor)}
    kept = [x.clone() if x.ndim == 0 or name.endswith(SMALL) else x for name, x in tensors.items()]
    ctx.kernel, ctx.encoding, ctx.names = kernel, encoding, list(tensors)
    ctx.given = {name: None if name in tensors else snapshot(x) for name, x in given.items()}
    ctx.save_for_backward(*kept, *(outputs if kernel == "attention" else ()))
    ctx.mark_non_differentiable(*(outputs[1:] if kernel == "attention" else ()))


def snapshot(x: Any) -> Any:
    """A copy of a NumPy array, whose broadcast axes take no memory. Anything else is returned."""
    if not isinstance(x, np.ndarray) or (x.flags.owndata and not x.flags.writeable):
        return x
    distinct = x[tuple(slice(1 if stride == 0 else None) for stride in x.strides[:-1])].copy()
    return distinct if distinct.shape == x.shape else np.broadcast_to(distinct, x.shape)


def backward(ctx: Any, needs: Any, d_outputs: Any) -> list[Tensor | None]:
    """The gradient of each tensor that `save` was given."""
    if torch._C._functorch.is_legacy_batchedtensor(d_outputs[0]):
        return batch_of_backwards(ctx, needs, d_outputs[0])
    saved, count = ctx.saved_tensors, len(ctx.names)
    given = ctx.given | dict(zip(ctx.names, saved, strict=False))
    needed = [name for name, is_needed in zip(ctx.names, needs, strict=True) if is_needed]
    formula: Any = GRADIENTS.get(ctx.kernel, no_second_derivatives)
    found = formula(run, ctx.encoding, given, needed, saved[count:], d_outputs[0])
    return [found[name] if name in needed else None for name in ctx.names]


def batch_of_backwards(ctx: Any, needs: Any, d_output: Tensor) -> list[Tensor | None]:
    """`is_grads_batched`, and so a vectorised `jacobian`, uses an older vmap than torch.func's."""
    rows = torch._remove_batch_dim(d_output, 1, 1, 0)
    found = zip(*(backward(ctx, needs, [row]) for row in rows), strict=True)
    return [None if x[0] is None else torch._add_batch_dim(torch.stack(x), 0, 1) for x in found]


class Direct(torch.autograd.Function):
    """For a call that nothing traces."""

    @staticmethod
    def forward(ctx: Any, kernel: str, encoding: str, given: Options, *_: Tensor) -> Any:
        outputs = compute(kernel, encoding, given)
        save(ctx, kernel, encoding, given, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> Any:
        return None, None, None, *backward(ctx, ctx.needs_input_grad[3:], d_outputs)


class Transformed(torch.autograd.Function):
    """For torch.func, which cannot use the gradient that an operator has registered."""

    generate_vmap_rule = True

    @staticmethod
    def forward(kernel: str, names: str, encoding: str, settings: str, *tensors: Tensor) -> Any:
        return tuple(getattr(torch.ops.posenc, kernel)(list(tensors), names, encoding, settings))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        kernel, names, encoding, settings, *tensors = inputs
        save(ctx, kernel, encoding, arguments(tensors, names, settings), output)

    @staticmethod
    def backward(ctx: Any, *d_outputs: Tensor) -> Any:
        return None, None, None, None, *backward(ctx, ctx.needs_input_grad[4:], d_outputs)


def run(kernel: str, encoding: str, given: Options) -> list[Tensor]:
    """`given` has the encoding's arrays too."""
    tensors = [x for x in given.values() if isinstance(x, Tensor)]
    has_gradient = wants_gradient(*tensors)
    # TorchScript traces twice, with and without gradients, and the two must agree.
    if kernel == "attention" and (has_gradient or torch._C._is_tracing()):
        given = given | {"with_sums": True}
    if is_traced(*tensors):
        return run_operator(kernel, encoding, given)
    if has_gradient:
        return list(Direct.apply(kernel, encoding, given, *tensors))
    return compute(kernel, encoding, given)


def as_tensor(x: Any) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, np.ndarray):
        return torch.as_tensor(x.copy())
    return torch.scalar_tensor(x, dtype=torch.int64)


def varies(x: Any, name: str) -> bool:
    """Whether it is an integer that a graph takes as an input."""
    if name not in INTEGERS or not torch.compiler.is_dynamo_compiling():
        return isinstance(x, torch.SymInt) and name in INTEGERS
    return not torch.fx.experimental.symbolic_shapes.has_static_value(x)


def run_operator(kernel: str, encoding: str, given: Options) -> list[Tensor]:
    tensors = {n: as_tensor(x) for n, x in given.items() if is_array(x) or varies(x, n)}
    settings = described([[n, x] for n, x in given.items() if n not in tensors], "an option")
    names, values = " ".join(list(tensors)), list(tensors.values())
    for x in values:  # One on the meta device would make the operator only give shapes.
        checked(x, "a table")
    require_no_tangent(*values)
    if torch._C._are_functorch_transforms_active():
        if torch.compiler.is_dynamo_compiling():
            from posenc._torch.in_graph import transformed

            return list(transformed(kernel, names, encoding, settings, *values))
        levels = torch._C._functorch.get_interpreter_stack()
        if any(level.key().name in ("Grad", "Jvp") for level in levels):
            return list(Transformed.apply(kernel, names, encoding, settings, *values))
    return list(getattr(torch.ops.posenc, kernel)(values, names, encoding, settings))


def require_no_tangent(*values: Any) -> None:
    """Forward-mode autograd would take an operator's result for a constant."""
    tensors = [x for x in values if isinstance(x, Tensor)] if forward_ad._current_level >= 0 else []
    if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise ValueError("a tensor has a tangent, but posenc has no forward-mode gradients")


def require_real(call: str, *values: Any) -> None:
    """Modes that only watch, such as the counter of operations, leave the results right."""
    from torch.fx.experimental.proxy_tensor import get_innermost_proxy_mode

    require_no_tangent(*values)
    if (
        torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        or get_innermost_proxy_mode() is not None
        or any(map(has_own_dispatch, set(map(type, values))))
    ):
        raise ValueError(f"{call} needs real values, so torch cannot trace or transform it")


def register_kernel(kernel: str) -> None:
    def real(tensors: list[Tensor], names: str, encoding: str, settings: str) -> list[Tensor]:
        return compute(kernel, encoding, arguments(tensors, names, settings))

    def fake(tensors: list[Tensor], names: str, encoding: str, settings: str) -> list[Tensor]:
        return KERNELS[kernel].outputs(arguments(tensors, names, settings))

    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        tensors, names, encoding, settings = inputs
        save(ctx, kernel, encoding, arguments(tensors, names, settings), output)

    def gradients(ctx: Any, d_outputs: list[Tensor]) -> Any:
        return backward(ctx, ctx.needs_input_grad[0], d_outputs), None, None, None

    def batched(info: Any, axes: Any, tensors: list[Tensor], *texts: str) -> Any:
        """One call for each index, since any argument may vary, and each has its own gradients."""
        calls = [
            [x if a is None else x.select(a, index) for x, a in zip(tensors, axes[0], strict=True)]
            for index in range(info.batch_size)
        ]
        results = [getattr(torch.ops.posenc, kernel)(each, *texts) for each in calls]
        return [torch.stack(each) for each in zip(*results, strict=True)], [0] * len(results[0])

    name = "posenc::" + kernel
    LIBRARY.define(kernel + SCHEMA, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    LIBRARY.impl(kernel, real, "CPU")  # type: ignore[no-untyped-call]
    torch.library.register_fake(name, fake, lib=LIBRARY)
    torch.library.register_autograd(name, gradients, setup_context=setup_context, lib=LIBRARY)
    if hasattr(torch.library, "register_vmap"):  # torch 2.4 lacks it.
        torch.library.register_vmap(name, batched, lib=LIBRARY)


def register() -> None:
    for kernel in KERNELS:
        register_kernel(kernel)
