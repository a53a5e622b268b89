"""Refuses the ways of running torch under which a call would give a wrong result or gradient.

The kernels write straight into a tensor's memory. A tracer would record only that the memory was
allocated, and forward-mode autograd would take the result for a constant.
"""

from typing import Any


def require_plain(torch: Any, x: Any, name: str) -> None:
    if torch.compiler.is_dynamo_compiling():
        return  # torch.compile leaves the call out of its graphs, and runs it as it is.
    if torch._C._is_tracing():
        cause = "TorchScript's tracing, which ONNX export can use, cannot record posenc's calls"
    elif torch.utils._python_dispatch.is_in_torch_dispatch_mode() and is_in_tracing_mode(torch):
        cause = "tracing by make_fx, torch.export or fake tensors cannot record posenc's calls"
    elif torch._C._are_functorch_transforms_active():
        cause = "torch.func's transforms, such as vmap, grad and jvp, cannot see into posenc"
    elif type(x) is not torch.Tensor and has_own_dispatch(torch, x):
        cause = f"{name} is a {type(x).__name__}, but posenc needs a plain tensor's memory"
    elif torch.autograd.forward_ad._current_level >= 0 and has_tangent(torch, x):
        cause = f"{name} has a tangent, but posenc has no forward-mode gradients"
    else:
        return
    raise ValueError(cause)


def has_own_dispatch(torch: Any, x: Any) -> bool:
    return type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def has_tangent(torch: Any, x: Any) -> bool:
    return torch.autograd.forward_ad.unpack_dual(x).tangent is not None


def is_in_tracing_mode(torch: Any) -> bool:
    """Other modes, such as the counter of operations, leave the results right."""
    from torch.fx.experimental.proxy_tensor import get_innermost_proxy_mode

    fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)
    return fake is not None or get_innermost_proxy_mode() is not None
