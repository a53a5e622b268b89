"""What the libraries are asked to compute, and the form in which each offers a way to do it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import torch
from torch import Tensor

Task = Literal["prefill", "decode", "rotate", "train", "layer"]
Layer = Literal["deberta", "conformer", "sam", "swin"]
Encoding = Literal["none", "rope_adjacent", "rope_halves", "alibi", "t5", "shaw"] | Layer

ROPE_BASE = 10000.0
T5_BUCKETS = 32
T5_MAX_DISTANCE = 128
SHAW_CLIP = 64


@lru_cache(maxsize=4)
def normal(seed: int, *shape: int) -> Tensor:
    """Cached, since the rows of a sweep share their keys. Nothing may change the result."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@dataclass
class Problem:
    """Seeded inputs, each [batch, head, token, dim]. Decoding has a few queries, the last ones.

    A model's layer reads the same memory as [batch, token, head, dim], as projections leave it.
    """

    task: Task
    encoding: Encoding
    tokens: int
    dim: int = 128
    heads: int = 8
    kv_heads: int = 8
    storage: torch.dtype = torch.float32
    batch: int = 1
    causal: bool = True
    new_tokens: int = 1
    threads: int = 1

    @property
    def queries(self) -> int:
        return self.new_tokens if self.task == "decode" else self.tokens

    @property
    def group(self) -> int:
        return self.heads // self.kv_heads

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.dim)

    @cached_property
    def q(self) -> Tensor:
        return self._storable(normal(1, self.batch, self.heads, self.queries, self.dim))

    @cached_property
    def k(self) -> Tensor:
        return self._storable(normal(2, self.batch, self.kv_heads, self.tokens, self.dim))

    @cached_property
    def v(self) -> Tensor:
        return self._storable(normal(3, self.batch, self.kv_heads, self.tokens, self.dim))

    @cached_property
    def d_out(self) -> Tensor:
        return normal(4, *self.q.shape)

    @cached_property
    def tables(self) -> list[Tensor]:
        """The learned tables, in the order of the encoding's constructor."""
        if self.encoding == "t5":
            return [normal(5, T5_BUCKETS, self.heads)]
        if self.encoding == "shaw":
            return [normal(seed, SHAW_CLIP + 1, self.dim) / 2 for seed in (6, 7)]
        width, offsets = self.heads * self.dim, 2 * math.isqrt(self.tokens) - 1
        shapes = {
            "deberta": [(512, width)] * 2,
            "conformer": [(2 * self.tokens - 1, width), *[(self.heads, self.dim)] * 2],
            "sam": [(offsets, self.dim)] * 2,
            "swin": [(offsets**2, self.heads)],
        }
        return [normal(8 + i, *shape) / 8 for i, shape in enumerate(shapes.get(self.encoding, []))]

    def as_rows(self, q: Tensor) -> Tensor:
        """The queries of all the heads that share a KV head, as rows of that one head."""
        return q.view(self.batch, self.kv_heads, -1, self.dim)

    def causal_bias(self, copies: int = 1) -> Tensor:
        """[copies x query, key]: minus infinity for the future."""
        future = torch.full((self.queries, self.tokens), -torch.inf)
        return future.triu(self.tokens - self.queries + 1).repeat(copies, 1)

    def cos_sin(self) -> tuple[Tensor, Tensor]:
        """RoPE's ready tables, [token, dim / 2], from angles in double."""
        exponents = torch.arange(0, self.dim, 2, dtype=torch.float64) / self.dim
        angles = torch.arange(self.tokens)[:, None] * ROPE_BASE**-exponents
        return angles.cos().float(), angles.sin().float()

    def key_only_alibi(self) -> Tensor:
        """[head, key]. It differs from ALiBi by a constant in each row, which softmax ignores."""
        slopes = torch.exp2(-8 * torch.arange(1, self.heads + 1) / self.heads)
        return slopes[:, None] * (torch.arange(self.tokens) - self.tokens // 2)

    def distances(self) -> Tensor:
        """[query, key]: how far back the key lies. Negative for the future."""
        positions = torch.arange(self.tokens)
        return positions[:, None] - positions

    def t5_buckets(self) -> Tensor:
        """[query, key]."""
        distance = self.distances().clamp(min=0)
        exact = T5_BUCKETS // 2
        octaves = (distance.clamp(min=exact) / exact).log() / math.log(T5_MAX_DISTANCE / exact)
        coarse = (exact + (octaves * exact).long()).clamp(max=T5_BUCKETS - 1)
        return torch.where(distance < exact, distance, coarse)

    def t5_bias(self) -> Tensor:
        """[1, head, query, key]."""
        return self.tables[0].T[None, :, self.t5_buckets()].contiguous()

    def _storable(self, values: Tensor) -> Tensor:
        # Rounded once here, so that every library starts from the same numbers. Eight bits are
        # left to the libraries, whose formats differ.
        return values if self.storage == torch.int8 else values.to(self.storage).float()


@dataclass(frozen=True)
class Contender:
    """One library's way of solving a problem. Only `run` is timed."""

    library: str
    method: str
    run: Callable[[], object]
    # After the first run: the output, shaped like q. Training adds dQ, dK, dV and the tables' own.
    results: Callable[[], list[Tensor]]
