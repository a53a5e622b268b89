"""posenc's way of solving each problem, through the C interface of bridge.cpp."""

import ctypes
import weakref
from pathlib import Path

import torch
from problem import Contender, Problem
from torch import Tensor

LIBRARY = "posenc"
SIZES = ("batch", "heads", "kv_heads", "queries", "keys", "dim", "table_rows", "half", "causal")
TENSORS = ("q", "k", "v", "out", "d_out", "d_q", "d_k", "d_v")


class Request(ctypes.Structure):
    _fields_ = [
        ("task", ctypes.c_char_p),
        ("encoding", ctypes.c_char_p),
        *((name, ctypes.c_ssize_t) for name in SIZES),
        *((name, ctypes.c_void_p) for name in TENSORS),
        ("tables", ctypes.c_void_p * 3),
        ("d_tables", ctypes.c_void_p * 2),
    ]


def addresses(tensors: list[Tensor]) -> tuple[int, ...]:
    return tuple(x.data_ptr() for x in tensors)


class Bridge:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self._library.bridge_prepare.restype = ctypes.c_void_p
        self._library.bridge_instruction_set.restype = ctypes.c_char_p

    def instruction_set(self) -> str:
        return self._library.bridge_instruction_set().decode()

    def contender(self, p: Problem) -> Contender:
        """It borrows the problem's tensors."""
        out = p.q.clone()  # rotation works in place
        request = Request(p.task.encode(), p.encoding.encode(), tables=addresses(p.tables))
        request.heads, request.kv_heads, request.dim = p.heads, p.kv_heads, p.dim
        request.queries, request.keys = p.queries, p.tokens
        request.table_rows = len(p.tables[0]) if p.tables else 0
        request.batch, request.half, request.causal = p.batch, p.storage == torch.float16, p.causal
        request.q, request.k, request.v, request.out = addresses([p.q, p.k, p.v, out])
        gradients = []
        if p.task == "train":
            gradients = [torch.zeros_like(x) for x in (p.q, p.k, p.v, *p.tables)]
            request.d_out = p.d_out.data_ptr()
            request.d_q, request.d_k, request.d_v = addresses(gradients[:3])
            request.d_tables = addresses(gradients[3:])

        call = ctypes.c_void_p(self._library.bridge_prepare(ctypes.byref(request)))
        contender = Contender(
            LIBRARY, "", lambda: self._library.bridge_run(call), lambda: [out, *gradients]
        )
        # Holding the request keeps its strings alive for as long as the call.
        weakref.finalize(contender, self._release, call, request)
        return contender

    def _release(self, call: ctypes.c_void_p, _request: Request) -> None:
        self._library.bridge_release(call)
