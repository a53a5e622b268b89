"""A ggml graph whose operations read and write torch's memory."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import ggml
import torch
from torch import Tensor

MOST_TENSORS = 8192
Q8_VALUES, Q8_BYTES = 32, 34  # in one block of q8_0
TYPES = {
    torch.float32: ggml.GGML_TYPE_F32,
    torch.float16: ggml.GGML_TYPE_F16,
    torch.int32: ggml.GGML_TYPE_I32,
    torch.uint8: ggml.GGML_TYPE_Q8_0,
}


def stored(x: Tensor, storage: torch.dtype) -> Tensor:
    """Eight bits give the bytes of q8_0, whose blocks lie along the last axis."""
    if storage != torch.int8:
        return x.to(storage).contiguous()
    x, width = x.contiguous(), x.shape[-1]
    blocks = torch.empty(*x.shape[:-1], width // Q8_VALUES * Q8_BYTES, dtype=torch.uint8)
    values = ctypes.cast(x.data_ptr(), ctypes.POINTER(ctypes.c_float))
    rows = x.numel() // width
    ggml.ggml_quantize_chunk(TYPES[blocks.dtype], values, blocks.data_ptr(), 0, rows, width, None)
    return blocks


def point(tensor: Any, x: Tensor) -> None:
    """Gives ggml's tensor the address and strides of x. ggml lists axes in the other order."""
    tensor.contents.data = x.data_ptr()
    for axis in range(1, x.ndim):
        tensor.contents.nb[axis] = x.stride(-1 - axis) * x.itemsize


class Graph:
    """Operations run in the order of their adding, so they may share scratch memory."""

    def __init__(self) -> None:
        size = MOST_TENSORS * ggml.ggml_tensor_overhead()
        size += ggml.ggml_graph_overhead_custom(MOST_TENSORS, False)
        self._context = ggml.ggml_init(ggml.ggml_init_params(size, None, True))
        weakref.finalize(self, ggml.ggml_free, self._context)
        self._graph = ggml.ggml_new_graph_custom(self._context, MOST_TENSORS, False)
        # ggml holds bare addresses, so the tensors must live as long as the graph does.
        self._held: list[Tensor] = []

    def add(self, out: Tensor, operation: Callable[..., Any], *arguments: object) -> None:
        """Adds one of ggml's operations, given the arguments that follow its context."""
        lent = [self._lend(x) if isinstance(x, Tensor) else x for x in arguments]
        node = operation(self._context, *lent)
        point(node, out)
        self._held.append(out)
        ggml.ggml_build_forward_expand(self._graph, node)

    def planned(self, threads: int) -> Callable[[], object]:
        """The call that computes the graph, with its working memory allocated."""
        plan = ggml.ggml_graph_plan(self._graph, threads, None)
        self._held.append(torch.empty(plan.work_size, dtype=torch.uint8))
        plan.work_data = ctypes.cast(self._held[-1].data_ptr(), ctypes.POINTER(ctypes.c_uint8))
        address = ctypes.pointer(plan)
        return lambda: ggml.ggml_graph_compute(self._graph, address)

    def _lend(self, x: Tensor) -> Any:
        sizes = [*reversed(x.shape), 1, 1, 1][:4]
        if x.dtype == torch.uint8:
            sizes[0] = sizes[0] // Q8_BYTES * Q8_VALUES
        tensor = ggml.ggml_new_tensor_4d(self._context, TYPES[x.dtype], *sizes)
        point(tensor, x)
        self._held.append(x)
        return tensor
