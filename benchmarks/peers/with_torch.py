"""PyTorch's ways of solving each problem. Masks, indices and tables are built before the timing."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from problem import SHAW_CLIP, T5_MAX_DISTANCE, Contender, Problem
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

LIBRARY = "PyTorch"
BLOCK_SIZES = (64, 128, 256)
LONGEST_IN_BLOCKS = 2048

Forward = Callable[..., Tensor]  # of q, k, v and the learned tables


def contenders(p: Problem) -> Iterator[Contender]:
    return {"prefill": prefill, "decode": decode, "rotate": rotate, "train": train}[p.task](p)


def returning(method: str, compute: Callable[[], list[Tensor]]) -> Contender:
    results: list[Tensor] = []

    def run() -> None:
        results[:] = compute()

    return Contender(LIBRARY, method, run, lambda: results)


def as_complex(x: Tensor) -> Tensor:
    return torch.view_as_complex(x.unflatten(-1, (-1, 2)))


def causal_forwards(p: Problem) -> Iterator[tuple[str, Forward]]:
    grouped = p.group > 1
    yield "SDPA", lambda q, k, v: sdpa(q, k, v, is_causal=True, enable_gqa=grouped)
    if grouped:
        bias = p.causal_bias(p.group)
        yield "SDPA, query heads as rows", lambda q, k, v: sdpa(p.as_rows(q), k, v, bias)
        return
    whole = p.causal_bias() if p.tokens <= LONGEST_IN_BLOCKS else torch.empty(0)

    # Its own blocks are too long to skip much of a short prompt's hidden half.
    def in_blocks(size: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        ends = range(size, p.tokens + 1, size)
        blocks = [
            sdpa(q[:, :, e - size : e], k[:, :, :e], v[:, :, :e], whole[e - size : e, :e])
            for e in ends
        ]
        return torch.cat(blocks, 2)

    for size in BLOCK_SIZES:
        if size < p.tokens <= LONGEST_IN_BLOCKS:
            yield f"SDPA in blocks of {size} queries", partial(in_blocks, size)


def prefill(p: Problem) -> Iterator[Contender]:
    q, k, v = p.q, p.k, p.v
    if not p.causal:
        yield returning("SDPA", lambda: [sdpa(q, k, v)])
        yield returning("matmul", lambda: [(q * p.scale @ k.mT).softmax(-1) @ v])
    elif p.encoding in ("none", "rope_adjacent"):
        turns = torch.complex(*p.cos_sin())

        def encoded(x: Tensor) -> Tensor:
            if p.encoding == "none":
                return x
            return torch.view_as_real(as_complex(x) * turns).flatten(-2)

        def run(forward: Forward) -> list[Tensor]:
            return [forward(encoded(q), encoded(k), v)]

        for method, forward in causal_forwards(p):
            yield returning(method, partial(run, forward))
    else:
        # The public function refuses a bias together with is_causal, which halves the work.
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        is_alibi = p.encoding == "alibi"
        bias = p.key_only_alibi()[None, :, None] if is_alibi else p.t5_bias()
        yield returning(
            f"causal flash kernel, {'key-only' if is_alibi else 'ready'} bias",
            lambda: [flash(q, k, v, is_causal=True, attn_mask=bias)[0]],
        )


def decode(p: Problem) -> Iterator[Contender]:
    q, k, v = (x.to(p.storage) for x in (p.q, p.k, p.v))
    rows = p.as_rows(q)
    bias = p.causal_bias(p.group).to(p.storage)
    row_bias, head_bias = (bias, bias[: p.queries]) if p.queries > 1 else (None, None)
    yield returning("SDPA, query heads as rows", lambda: [sdpa(rows, k, v, row_bias)])
    if p.group > 1:
        yield returning("SDPA, enable_gqa", lambda: [sdpa(q, k, v, head_bias, enable_gqa=True)])
    newest = bias[:, -p.queries :].contiguous()

    def by_products() -> list[Tensor]:
        scores = rows * p.scale @ k.mT
        scores[..., -p.queries :] += newest
        return [scores.softmax(-1) @ v]

    if p.storage == torch.float32:  # in half, these products take seconds
        yield returning("matmul, query heads as rows", by_products)


def rotate(p: Problem) -> Iterator[Contender]:
    cos, sin = p.cos_sin()
    x = p.q.clone()
    if p.encoding == "rope_adjacent":
        pairs, turns = as_complex(x), torch.complex(cos, sin)
        yield Contender(LIBRARY, "complex product in place", lambda: pairs.mul_(turns), lambda: [x])
        return

    def turn_halves() -> None:
        for head in x[0]:  # a head at a time stays in the cache
            first, second = head.chunk(2, -1)
            first_sin = first * sin
            first.mul_(cos).addcmul_(second, sin, value=-1)
            torch.addcmul(first_sin, second, cos, out=second)

    yield Contender(LIBRARY, "products in place", turn_halves, lambda: [x])


def train(p: Problem) -> Iterator[Contender]:
    leaves = [x.detach().requires_grad_() for x in (p.q, p.k, p.v, *p.tables)]

    def differentiated(method: str, forward: Forward) -> Contender:
        def compute() -> list[Tensor]:
            out = forward(*leaves)
            return [out.detach(), *torch.autograd.grad(out, leaves, p.d_out)]

        return returning(method, compute)

    if p.encoding == "none":
        yield differentiated("SDPA", lambda q, k, v: sdpa(q, k, v, is_causal=True))
        return
    usual, banded = (usual_t5, banded_t5) if p.encoding == "t5" else (usual_shaw, banded_shaw)
    yield differentiated("whole score matrix, as usually written", usual(p))
    for block in BLOCK_SIZES:
        yield differentiated(f"blocks of {block} queries, bias on the band only", banded(p, block))


def usual_t5(p: Problem) -> Forward:
    buckets, mask = p.t5_buckets(), p.causal_bias()
    return lambda q, k, v, table: sdpa(q, k, v, attn_mask=table.T[None, :, buckets] + mask)


def shaw_rows(p: Problem) -> Tensor:
    return (SHAW_CLIP - p.distances().clamp(0, SHAW_CLIP)).expand(1, p.heads, -1, -1)


def usual_shaw(p: Problem) -> Forward:
    rows, mask = shaw_rows(p), p.causal_bias()

    def forward(q: Tensor, k: Tensor, v: Tensor, key_table: Tensor, value_table: Tensor) -> Tensor:
        q = q * p.scale
        by_row = q @ key_table.T
        weights = (q @ k.mT + by_row.gather(-1, rows) + mask).softmax(-1)
        return weights @ v + torch.zeros_like(by_row).scatter_add(-1, rows, weights) @ value_table

    return forward


# PyTorch's flash kernel has no gradient for a bias, so the fastest learned bias is spelled out. It
# skips the hidden half by blocks. Far keys share one table row, which softmax lets us subtract, so
# that only a band of near keys needs a look-up.
def bands(p: Problem, block: int, reach: int) -> Iterator[tuple[slice, slice]]:
    """Each block's queries, and the keys within reach of them."""
    for start in range(0, p.tokens, block):
        yield slice(start, start + block), slice(max(start - reach, 0), start + block)


def block_weights(q: Tensor, k: Tensor, near: slice, band_bias: Tensor) -> Tensor:
    scores = q @ k[:, :, : near.stop].mT
    scores[..., near] += band_bias
    return scores.softmax(-1)


def banded_t5(p: Problem, block: int) -> Forward:
    buckets, mask = p.t5_buckets(), p.causal_bias()

    def forward(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
        by_head = (table - table[-1]).T
        outputs = []
        for q_block, (queries, near) in zip(
            (q * p.scale).split(block, 2), bands(p, block, T5_MAX_DISTANCE), strict=True
        ):
            band = buckets[queries, near]
            bias = by_head.gather(1, band.flatten().expand(p.heads, -1)).unflatten(1, band.shape)
            weights = block_weights(q_block, k, near, bias + mask[queries, near])
            outputs.append(weights @ v[:, :, : near.stop])
        return torch.cat(outputs, 2)

    return forward


def banded_shaw(p: Problem, block: int) -> Forward:
    rows, mask = shaw_rows(p), p.causal_bias()

    def forward(q: Tensor, k: Tensor, v: Tensor, key_table: Tensor, value_table: Tensor) -> Tensor:
        near_keys, near_values = key_table - key_table[0], value_table - value_table[0]
        outputs = []
        for q_block, (queries, near) in zip(
            (q * p.scale).split(block, 2), bands(p, block, SHAW_CLIP), strict=True
        ):
            band = rows[:, :, queries, near]
            by_row = q_block @ near_keys.T
            weights = block_weights(q_block, k, near, by_row.gather(-1, band) + mask[queries, near])
            row_weights = torch.zeros_like(by_row).scatter_add(-1, band, weights[..., near])
            outputs.append(weights @ v[:, :, : near.stop] + row_weights @ near_values)
        return torch.cat(outputs, 2) + value_table[0]

    return forward
