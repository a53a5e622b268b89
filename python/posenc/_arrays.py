"""What NumPy's arrays and torch's tensors have in common here. This file never imports torch."""

import sys
from typing import Any, TypeAlias

import numpy as np

from posenc._tracing import require_plain

Array: TypeAlias = Any
"""A NumPy array, or a torch tensor on the CPU."""


def is_tensor(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def threads() -> int:
    """torch's count, or 0 for OpenMP's own."""
    torch = sys.modules.get("torch")
    return torch.get_num_threads() if torch else 0


def is_double(x: Array) -> bool:
    return bool(x.itemsize == 8)


def wants_gradient(*arrays: Array) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return False
    return any(getattr(x, "requires_grad", False) for x in arrays)


def without_gradient(result: Array, message: str, *inputs: Any) -> Array:
    """The result, whose backward pass raises if it needs the gradient of one of these inputs."""
    if not (is_tensor(result) and wants_gradient(*inputs)):
        return result
    from posenc._autograd import Refusal

    return result + Refusal.apply(message, *inputs)


def number(x: Any, name: str) -> Any:
    """Takes the number out of an array or a tensor, which could otherwise change later."""
    if type(x) in (float, int, bool):
        return x
    if is_tensor(x):
        return checked(x, name).item()
    return x.item() if isinstance(x, np.ndarray) else x


def constant(x: Any, name: str) -> Any:
    """A number among an encoding's settings, which has no gradient."""
    if wants_gradient(x):
        raise ValueError(f"{name} needs a gradient, but posenc cannot learn it; detach it")
    if is_tensor(x):
        return checked(x, name).tolist()
    return [constant(each, name) for each in x] if isinstance(x, list | tuple) else x


def checked(x: Array, name: str) -> Array:
    """The array, or a copy of it if its last axis is not contiguous."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        require_plain(torch, x, name)
        if not x.is_cpu or x.layout is not torch.strided or x.is_nested:
            raise ValueError(f"{name} must be a dense tensor on the CPU, but is on {x.device}")
        x = x.resolve_neg()
        return x if x.stride()[-1:] == (1,) else x.contiguous()
    if not isinstance(x, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array or a torch tensor, not {type(x).__name__}")
    if x.dtype.kind not in "fb" or x.itemsize > 8:
        raise ValueError(f"{name} is of {x.dtype}, but must be float16, float32 or float64")
    is_plain = x.dtype.isnative and x.flags.aligned and min(x.strides, default=0) >= 0
    if is_plain and x.strides[-1:] == (x.itemsize,):
        return x
    return np.array(x, x.dtype.newbyteorder("="), order="C")


def checked_tokens(x: Array, name: str) -> Array:
    x = checked(x, name)
    if x.ndim != 4:
        raise ValueError(f"{name} has {x.ndim} axes, but must be [batch, heads, tokens, dim]")
    return x


def lend(x: Array) -> Any:
    """What the extension takes without a copy. A tensor's capsule serves one call."""
    return x if isinstance(x, np.ndarray) else sys.modules["torch"].utils.dlpack.to_dlpack(x)


def as_numpy(x: Array, dtype: type, name: str) -> Any:
    """For small arrays, which may be lists too. It is contiguous, and has no gradient."""
    if is_tensor(x):
        x = checked(x, name).detach()
        x = (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy()
    values = np.asarray(x)
    allowed = {"f": "fiu", "i": "iu", "b": "biu"}[np.dtype(dtype).kind]
    if values.dtype.kind not in allowed and values.size:
        raise ValueError(f"{name} is of {values.dtype}, which does not convert to {dtype.__name__}")
    return np.require(values, dtype, "CA")


def snapshot(x: Any) -> Any:
    """A copy of a NumPy array, whose broadcast axes take no memory. Anything else is returned."""
    if not isinstance(x, np.ndarray):
        return x
    distinct = x[tuple(slice(1 if stride == 0 else None) for stride in x.strides[:-1])].copy()
    return distinct if distinct.shape == x.shape else np.broadcast_to(distinct, x.shape)


def repeated(x: Array, batch: int) -> Array:
    """A batch of 1 as a larger one, with no copy. Autograd adds up the rows' gradients."""
    if x.shape[:1] != (1,):
        return x
    shape = (batch, *x.shape[1:])
    return x.expand(shape) if is_tensor(x) else np.broadcast_to(x, shape)


def empty_output(q: Array, dim: int) -> Array:
    """Laid out as q is, so that joining a model's heads needs no copy."""
    batch, heads, tokens, _ = q.shape
    if isinstance(q, np.ndarray):
        return np.empty((batch, heads, tokens, dim), q.dtype)
    _, head_stride, token_stride, _ = q.stride()
    if head_stride < token_stride:
        strides = (tokens * heads * dim, dim, heads * dim, 1)
        return q.new_empty_strided((batch, heads, tokens, dim), strides)
    return q.new_empty((batch, heads, tokens, dim))
