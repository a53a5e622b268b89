"""ggml's ways of solving each problem: one graph, built and planned before the timing."""

from collections.abc import Iterator

import ggml
import torch
from ggml_graph import Q8_VALUES, Graph, stored
from problem import ROPE_BASE, Contender, Problem
from torch import Tensor
from torch.nn.functional import pad

LIBRARY = "ggml"
BLOCK = 128  # queries of a causal prompt that mul_mat takes at once, to skip the hidden half
ROPE_MODES = {"rope_adjacent": 0, "rope_halves": 2}


def contenders(p: Problem) -> Iterator[Contender]:
    if p.task == "rotate":
        yield rope_alone(p)
    # ALiBi needs a whole mask, which takes gigabytes at its row's length.
    elif p.task != "train" and p.encoding != "alibi":
        k, v, v_transposed = stored(p.k, p.storage), stored(p.v, p.storage), transposed_values(p)
        yield products(p, k, v_transposed, p.kv_heads)
        if p.kv_heads > 1:
            yield products(p, k, v_transposed, 1)
        if p.encoding != "t5":  # The flash kernel would round the bias to half.
            yield flash(p, k, v, as_rows=False)
            if p.group > 1:
                yield flash(p, k, v, as_rows=True)


def transposed_values(p: Problem) -> Tensor:
    """The rows are padded, since those a power of two apart evict each other from the cache."""
    padded = stored(pad(p.v.mT, (0, Q8_VALUES)), p.storage)
    return padded[..., : padded.shape[-1] * p.tokens // (p.tokens + Q8_VALUES)]


def add_rope(graph: Graph, p: Problem, x: Tensor, out: Tensor) -> None:
    positions = torch.arange(p.tokens, dtype=torch.int32)
    unscaled = (0, ROPE_BASE, 1.0, 0.0, 1.0, 0.0, 0.0)
    settings = (None, p.dim, ROPE_MODES[p.encoding], *unscaled)
    graph.add(out.transpose(1, 2), ggml.ggml_rope_ext, x.transpose(1, 2), positions, *settings)


def encoded(graph: Graph, p: Problem, x: Tensor) -> Tensor:
    if p.encoding not in ROPE_MODES:
        return x
    out = torch.empty_like(x)
    add_rope(graph, p, x, out)
    return out


def whole_bias(p: Problem, copies: int) -> Tensor | None:
    if not p.causal or p.queries == 1:
        return None
    return p.causal_bias(copies) + p.t5_bias() if p.encoding == "t5" else p.causal_bias(copies)


def blocks(p: Problem) -> Iterator[tuple[slice, int | None]]:
    """Each block's rows, and where its keys end."""
    if p.task == "prefill" and p.causal and p.group == 1 and p.tokens > BLOCK:
        for start in range(0, p.tokens, BLOCK):
            yield slice(start, start + BLOCK), start + BLOCK
    else:
        yield slice(None), None


def products(p: Problem, k: Tensor, v_transposed: Tensor, heads_at_once: int) -> Contender:
    """A KV head's queries are its rows. One head at a time keeps the scores in the cache."""
    graph = Graph()
    q, k = p.as_rows(encoded(graph, p, p.q)), encoded(graph, p, k)
    bias, out = whole_bias(p, p.group), torch.zeros_like(q)
    first_rows, _ = next(blocks(p))
    scratch = torch.empty(q[:, :heads_at_once, first_rows, 0].numel() * p.tokens)
    for rows, end in blocks(p):
        block_bias = None if bias is None else bias[..., rows, :end].contiguous()
        for head in range(0, p.kv_heads, heads_at_once):
            heads = slice(head, head + heads_at_once)
            queries, keys = q[:, heads, rows], k[:, heads, :end]
            if not queries.is_contiguous():  # The llamafile kernels refuse strided queries.
                strided, queries = queries, torch.empty(queries.shape)
                graph.add(queries, ggml.ggml_cont, strided)
            shape = torch.Size([*queries.shape[:3], keys.shape[2]])
            scores = scratch[: shape.numel()].view(shape)
            mask = block_bias[:, heads] if block_bias is not None and p.tables else block_bias
            graph.add(scores, ggml.ggml_mul_mat, keys, queries)
            graph.add(scores, ggml.ggml_soft_max_ext, scores, mask, p.scale, 0.0)
            graph.add(
                out[:, heads, rows], ggml.ggml_mul_mat, v_transposed[:, heads, :, :end], scores
            )
    method = "mul_mat" if heads_at_once == p.kv_heads else "mul_mat, a KV head at a time"
    if p.storage == torch.int8:
        method += ", V quantised along the tokens"
    return Contender(LIBRARY, method, graph.planned(p.threads), lambda: [out])


def flash(p: Problem, k: Tensor, v: Tensor, as_rows: bool) -> Contender:
    """Its tiled kernel needs many rows, which a KV head's queries reach sooner together."""
    graph = Graph()
    q, k = encoded(graph, p, p.q), encoded(graph, p, k)
    q = p.as_rows(q) if as_rows else q
    bias = whole_bias(p, p.group if as_rows else 1)
    mask = None if bias is None else bias.half()
    out = torch.zeros(q.transpose(1, 2).shape)
    graph.add(out, ggml.ggml_flash_attn_ext, q, k, v, mask, p.scale, 0.0, 0.0)
    method = "flash_attn_ext, query heads as rows" if as_rows else "flash_attn_ext"
    return Contender(LIBRARY, method, graph.planned(p.threads), lambda: [out.transpose(1, 2)])


def rope_alone(p: Problem) -> Contender:
    """The tensor is token-major, the order in which ggml walks it."""
    graph, x = Graph(), p.q.transpose(1, 2).contiguous().transpose(1, 2)
    add_rope(graph, p, x, x)
    return Contender(LIBRARY, "rope_ext in place", graph.planned(p.threads), lambda: [x])
