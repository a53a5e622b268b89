"""Encodings of an image's patches. Pass `key_positions=grid_ids(grid)`."""

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, constant
from posenc._core import GridLayout, Pairing, PatchGrid
from posenc._encoding import Encoding


def grid_ids(grid: PatchGrid) -> Array:
    """Each token's row and column, as [1, 2, tokens]. Class tokens stand at (-1, -1)."""
    return np.array(_core.grid_ids(grid), np.int64).reshape(1, 2, -1)


class GridBias(Encoding):
    """Swin's and BEiT's bias. The table is [(2 rows - 1)(2 columns - 1), heads], and 3 rows longer
    with a prefix."""

    def __init__(self, grid: PatchGrid, table: Array) -> None:
        super().__init__(lambda core, rows: core.GridBias(rows, grid), table)


class GridVectors(Encoding):
    """SAM's relative positions. The tables are [2 rows - 1, dim] and [2 columns - 1, dim]."""

    def __init__(self, grid: PatchGrid, row_table: Array, column_table: Array) -> None:
        super().__init__(lambda core, *rows: core.GridVectors(*rows, grid), row_table, column_table)


class GridRope(Encoding):
    """DINOv3's RoPE on the patches' centres."""

    def __init__(
        self,
        rotary_dim: int,
        grid: PatchGrid,
        *,
        base: float = 100,
        pairing: Pairing = Pairing.halves,
    ) -> None:
        base = constant(base, "base")
        super().__init__(lambda core: core.GridRope(rotary_dim, grid, base, pairing))


class GridSinusoidal(Encoding):
    """Sinusoids of the row and the column, for `embed`."""

    def __init__(self, dim: int, grid: PatchGrid, layout: GridLayout, *, base: float = 1e4) -> None:
        base = constant(base, "base")
        super().__init__(lambda core: core.GridSinusoidal(dim, grid, layout, base))
