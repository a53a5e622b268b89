"""Numbers that Python and C++ both can make: tools/check_configs/config_facts.hpp has the same."""

import functools
import math

import torch
from torch import Tensor

QUERY, KEY, VALUE, SINK, DIGEST, DATA, EMBEDDING, FIRST_TABLE = range(1, 9)
TABLES_IN_A_LAYER = 4


@functools.lru_cache(maxsize=64)
def noise(seed: int, *shape: int) -> Tensor:
    state = torch.arange(math.prod(shape)) + seed * 1_000_003
    for _ in range(3):
        state = (state * state + 12_345) % 2_147_483_647
    return (state.double() * (4 / 2_147_483_647) - 2).reshape(shape)


def digest(values: Tensor) -> float:
    """Two digests differ by about the root mean square of the difference of their tensors."""
    count = values.numel()
    return round(float(values.flatten() @ noise(DIGEST, count)) / math.sqrt(count), 10)
