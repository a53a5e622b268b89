"""posenc's way of solving each problem, through its Python package's documented calls.

NumPy's arrays cost less to check and lend than tensors do, so they serve wherever they can.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import posenc
import torch
from problem import Contender, Problem
from torch import Tensor

LIBRARY = "posenc"
Run = Callable[[], Any]  # gives the output, or in training a list of it and the gradients


def grid_of(p: Problem) -> posenc.PatchGrid:
    return posenc.PatchGrid(math.isqrt(p.tokens), math.isqrt(p.tokens))


def encoding_of(p: Problem, tables: list[Any]) -> posenc.Encoding:
    makers: dict[str, Callable[[], posenc.Encoding]] = {
        "none": posenc.NoEncoding,
        "rope_halves": lambda: posenc.Rope(p.dim, posenc.Pairing.halves),
        "rope_adjacent": lambda: posenc.Rope(p.dim, posenc.Pairing.adjacent),
        "alibi": lambda: posenc.Alibi(p.heads),
        "t5": lambda: posenc.T5Bias(tables[0], posenc.T5Direction.causal),
        "shaw": lambda: posenc.Shaw(len(tables[0]) - 1, 0, tables[0], tables[1]),
        "deberta": lambda: posenc.Deberta(p.heads, tables[0], tables[1]),
        "conformer": lambda: posenc.TransformerXl(tables[0], tables[1], tables[2]),
        "swin": lambda: posenc.GridBias(grid_of(p), tables[0]),
        "sam": lambda: posenc.GridVectors(grid_of(p), tables[0], tables[1]),
    }
    return makers[p.encoding]()


def fixed_encoding(p: Problem) -> posenc.Encoding:
    return encoding_of(p, [table.numpy() for table in p.tables])


def mask_of(p: Problem) -> dict[str, bool]:
    """A single query sees every key, so it needs no option."""
    return {"causal": True} if p.causal and p.queries > 1 else {}


def prefill(p: Problem) -> Run:
    q, k, v = (x.numpy() for x in (p.q, p.k, p.v))
    return partial(posenc.attention, q, k, v, fixed_encoding(p), **mask_of(p))


def decode(p: Problem) -> Run:
    """The cache already holds the newest tokens, as the peers' caches do."""
    cache = posenc.KvCache(heads=p.kv_heads, tokens=p.tokens, dim=p.dim, dtype=p.storage)
    cache.append(p.k, p.v)
    return partial(cache.attention, p.q.numpy(), **mask_of(p))


def rotate(p: Problem) -> Run:
    return partial(posenc.encode_queries, p.q.numpy().copy(), fixed_encoding(p), in_place=True)


def train(p: Problem) -> Run:
    leaves = [x.clone().requires_grad_() for x in (p.q, p.k, p.v, *p.tables)]
    encoding = encoding_of(p, leaves[3:])

    @torch.enable_grad()
    def step() -> list[Tensor]:
        out = posenc.attention(leaves[0], leaves[1], leaves[2], encoding, causal=p.causal)
        return [out.detach(), *torch.autograd.grad(out, leaves, p.d_out)]

    return step


def layer(p: Problem) -> Run:
    """Only tensors get a token-major output, which the model's next projection needs."""
    q, k, v = (x.view(p.batch, -1, p.heads, p.dim).transpose(1, 2) for x in (p.q, p.k, p.v))
    encoding = fixed_encoding(p)
    ids = posenc.grid_ids(grid_of(p)) if p.encoding in ("swin", "sam") else None
    return lambda: posenc.attention(q, k, v, encoding, key_positions=ids).transpose(1, 2)


def contender(p: Problem) -> Contender:
    run = {way.__name__: way for way in (prefill, decode, rotate, train, layer)}[p.task](p)
    latest: Any = None

    def timed() -> None:
        nonlocal latest
        latest = run()

    def results() -> list[Tensor]:
        return latest if p.task == "train" else [torch.as_tensor(latest).reshape(p.q.shape)]

    return Contender(LIBRARY, "", timed, results)
