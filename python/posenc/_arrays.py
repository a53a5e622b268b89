"""What NumPy's arrays and torch's tensors have in common here. This file never imports torch."""

import functools
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array, or a torch tensor on the CPU."""

# posenc._torch sets this, once the program has imported torch.
torch: Any = None


def is_tensor(x: object) -> bool:
    return torch is not None and isinstance(x, torch.Tensor)


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or is_tensor(x)


def library_of(x: Array) -> Any:
    return torch if is_tensor(x) else np


def is_double(x: Array) -> bool:
    return bool(x.itemsize == 8)


def is_compiling() -> bool:
    return torch is not None and torch.compiler.is_compiling()


def is_traced(*values: Any) -> bool:
    """Whether torch must see a call on these. It cannot see a kernel write into their memory."""
    if torch is None:
        return False
    if (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
        or torch.autograd.forward_ad._current_level >= 0
    ):
        return True
    return any(map(has_own_dispatch, set(map(type, values))))


@functools.lru_cache(maxsize=64)
def has_own_dispatch(kind: Any) -> bool:
    plain = torch.Tensor.__torch_dispatch__
    return getattr(kind, "__torch_dispatch__", plain) is not plain


def require_values(call: str, *values: Any) -> None:
    """For the calls that are not operators of torch's. torch.compile runs them between graphs."""
    if is_traced(*values) and not torch.compiler.is_dynamo_compiling():
        from posenc._torch.operators import require_real

        require_real(call, *values)


def wants_gradient(*arrays: Array) -> bool:
    if torch is None or not torch.is_grad_enabled():
        return False
    return any([getattr(x, "requires_grad", False) for x in arrays])


def without_gradient(result: Array, message: str, *inputs: Any) -> Array:
    """The result, whose backward pass raises if it needs the gradient of one of these inputs."""
    if not (is_tensor(result) and wants_gradient(*inputs)):
        return result
    from posenc._torch.gradients import Refusal

    return result + Refusal.apply(message, *filter(is_tensor, inputs))


def checked(x: Array, name: str) -> Array:
    if torch is not None and isinstance(x, torch.Tensor):
        if not x.is_cpu or x.layout is not torch.strided or x.is_nested:
            raise ValueError(f"{name} must be a dense tensor on the CPU, but is on {x.device}")
    elif not isinstance(x, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array or a torch tensor, not {type(x).__name__}")
    elif is_compiling():
        return torch.as_tensor(x)
    elif x.dtype.kind not in "fb" or x.itemsize > 8:
        raise ValueError(f"{name} is of {x.dtype}, but must be float16, float32 or float64")
    return x


def checked_tokens(x: Array, name: str) -> Array:
    x = checked(x, name)
    if x.ndim != 4:
        raise ValueError(f"{name} has {x.ndim} axes, but must be [batch, heads, tokens, dim]")
    return x


def as_array(x: Array) -> Array:
    """A tensor stays one, and anything else becomes a NumPy array, or a tensor if compiling."""
    if is_tensor(x):
        return x
    return torch.as_tensor(x) if is_compiling() else np.asarray(x)


def kind_of(x: Array) -> str:
    """NumPy's letter for the kind of its elements, where "i" stands for unsigned ones too."""
    if not is_tensor(x):
        return str(x.dtype.kind).replace("u", "i")
    if x.dtype == torch.bool:
        return "b"
    return "f" if x.is_floating_point() else "c" if x.is_complex() else "i"


CONVERTIBLE = {"float32": "fi", "float64": "fi", "int64": "i", "bool": "bi"}


def converted(x: Array, dtype: str, name: str) -> Array:
    """For small arrays, which may be lists too."""
    if is_tensor(x) and x.dtype is getattr(torch, dtype):
        return checked(x, name)
    x = checked(x, name) if is_tensor(x) else as_array(x)
    if kind_of(x) not in CONVERTIBLE[dtype] and 0 not in x.shape:
        raise ValueError(f"{name} is of {x.dtype}, which does not convert to {dtype}")
    return x.to(getattr(torch, dtype)) if is_tensor(x) else x.astype(dtype, copy=False)


def as_numpy(x: Array, dtype: str, name: str) -> Any:
    """The same as a contiguous NumPy array, which has no gradient."""
    x = converted(x, dtype, name)
    x = x if isinstance(x, np.ndarray) else x.numpy(force=True)
    return x if x.flags.c_contiguous and x.flags.aligned else np.require(x, None, "CA")


def with_contiguous_rows(x: Array) -> Array:
    """The array, or a copy of it if the kernels cannot read it where it lies."""
    if not isinstance(x, np.ndarray):
        return x if x.stride()[-1] == 1 and not x.is_neg() else x.resolve_neg().contiguous()
    is_plain = x.dtype.isnative and x.flags.aligned and min(x.strides) >= 0
    if is_plain and x.strides[-1] == x.itemsize:
        return x
    return np.array(x, x.dtype.newbyteorder("="), order="C")


def lend(x: Array) -> Any:
    """What the extension reads. A tensor's capsule serves one call."""
    return lend_output(with_contiguous_rows(x))


def lend_output(x: Array) -> Any:
    return x if isinstance(x, np.ndarray) else torch.utils.dlpack.to_dlpack(x)


def repeated(x: Array, batch: int) -> Array:
    """A batch of 1 as a larger one, with no copy. Autograd adds up the rows' gradients."""
    if x.ndim == 0 or x.shape[0] != 1:
        return x
    return library_of(x).broadcast_to(x, (batch, *x.shape[1:]))


def empty_like(x: Array, shape: Any, dtype: str) -> Array:
    return (
        x.new_empty(shape, dtype=getattr(torch, dtype)) if is_tensor(x) else np.empty(shape, dtype)
    )


def empty_output(q: Array, dim: int) -> Array:
    """Laid out as q is, so that joining a model's heads needs no copy."""
    batch, heads, tokens, _ = q.shape
    if isinstance(q, np.ndarray):
        return np.empty((batch, heads, tokens, dim), q.dtype.newbyteorder("="))
    _, head_stride, token_stride, _ = q.stride()
    if head_stride < token_stride:
        strides = (tokens * heads * dim, dim, heads * dim, 1)
        return q.new_empty_strided((batch, heads, tokens, dim), strides)
    return q.new_empty((batch, heads, tokens, dim))


def copied(x: Array) -> Array:
    """A copy of [batch, heads, tokens, dim] that a kernel can write to."""
    copy = empty_output(x, x.shape[3])
    copy[...] = x
    return copy
