"""posenc's way of solving each problem, through its Python package."""

import math
from collections.abc import Callable

import torch
from problem import Contender, Problem
from torch import Tensor

import posenc
from posenc import _core
from posenc._arrays import lend

LIBRARY = "posenc"
Run = Callable[[], list[Tensor]]


def grid_of(p: Problem) -> posenc.PatchGrid:
    return posenc.PatchGrid(math.isqrt(p.tokens), math.isqrt(p.tokens))


def encoding_of(p: Problem, tables: list[Tensor]) -> posenc.Encoding:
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


def prefill(p: Problem) -> Run:
    encoding = encoding_of(p, p.tables)
    return lambda: [posenc.attention(p.q, p.k, p.v, encoding, causal=p.causal)]


def decode(p: Problem) -> Run:
    """Like ONNX Runtime's step, this one writes the newest tokens into the cache."""
    cache = posenc.KvCache(heads=p.kv_heads, tokens=p.tokens, dim=p.dim, dtype=p.storage)
    cache.append(p.k, p.v)
    first = p.tokens - p.queries
    k, v = p.k[:, :, first:], p.v[:, :, first:]

    def step() -> list[Tensor]:
        cache.truncate(first)
        cache.append(k, v)
        return [cache.attention(p.q, causal=p.causal)]

    return step


def rotate(p: Problem) -> Run:
    """In place, as the peers and posenc's C++ call work."""
    q, rope = p.q.clone(), encoding_of(p, [])._native(False)

    def in_place() -> list[Tensor]:
        _core.transform(rope, "encode_queries", lend(q), None, 1)
        return [q]

    return in_place


def train(p: Problem) -> Run:
    leaves = [x.clone().requires_grad_() for x in (p.q, p.k, p.v, *p.tables)]
    encoding = encoding_of(p, leaves[3:])

    @torch.enable_grad()
    def step() -> list[Tensor]:
        out = posenc.attention(leaves[0], leaves[1], leaves[2], encoding, causal=p.causal)
        return [out.detach(), *torch.autograd.grad(out, leaves, p.d_out)]

    return step


def layer(p: Problem) -> Run:
    q, k, v = (x.view(p.batch, -1, p.heads, p.dim).transpose(1, 2) for x in (p.q, p.k, p.v))
    encoding = encoding_of(p, p.tables)
    ids = posenc.grid_ids(grid_of(p)) if p.encoding in ("swin", "sam") else None
    return lambda: [posenc.attention(q, k, v, encoding, key_positions=ids).transpose(1, 2)]


def contender(p: Problem) -> Contender:
    run = {way.__name__: way for way in (prefill, decode, rotate, train, layer)}[p.task](p)
    results: list[Tensor] = []

    def timed() -> None:
        results[:] = run()

    return Contender(LIBRARY, "", timed, lambda: [results[0].reshape(p.q.shape), *results[1:]])
