"""Encodings of an image's patches. Pass `key_positions=grid_ids(grid)`."""

from dataclasses import dataclass

import numpy as np

import posenc._arrays as arrays
import posenc._core as _core
from posenc._arrays import Array, is_compiling, is_tensor
from posenc._calls import run
from posenc._core import GridLayout, Pairing, Resampling
from posenc._descriptions import Settings, described
from posenc._encoding import NO_ENCODING, Encoding


@dataclass(frozen=True)
class PatchGrid(Settings):
    """An image's patches, after `prefix` class tokens."""

    rows: int
    columns: int
    prefix: int = 0


def grid_ids(grid: PatchGrid) -> Array:
    """Each token's row and column, as [1, 2, tokens]. Class tokens stand at (-1, -1)."""
    if not is_compiling():
        native = _core.PatchGrid(grid.rows, grid.columns, grid.prefix)
        return np.array(_core.grid_ids(native), np.int64).reshape(1, 2, -1)
    patches = arrays.torch.arange(-grid.prefix, grid.rows * grid.columns)
    ids = arrays.torch.stack([patches // grid.columns, patches % grid.columns])
    return ids.masked_fill(patches < 0, -1)[None]


def resample_table(
    table: Array, old: PatchGrid, new: PatchGrid, method: Resampling, *, offset: float = 0
) -> Array:
    """Stretches a table with a row for each token of one grid to another, for a new image size.

    The prefix's rows are copied. With `offset`, the factor is (new side + offset) / old side.
    """
    if arrays.checked(table, "the table").ndim != 2:
        raise ValueError(f"the table has {table.ndim} axes, but must be [tokens, width]")
    given = {"x": table, "rows": new.prefix + new.rows * new.columns, "is_backward": False}
    given["how"] = described([old, new, method, offset], "a setting of resample_table")
    [result] = run("resample", NO_ENCODING, given)
    return result.to(table.dtype) if is_tensor(table) else result.astype(table.dtype)


class GridBias(Encoding):
    """Swin's and BEiT's bias. The table is [(2 rows - 1)(2 columns - 1), heads], and 3 rows longer
    with a prefix."""

    def __init__(self, grid: PatchGrid, table: Array) -> None:
        super().__init__("GridBias", {"table": table}, grid=grid)


class GridVectors(Encoding):
    """SAM's relative positions. The tables are [2 rows - 1, dim] and [2 columns - 1, dim]."""

    def __init__(self, grid: PatchGrid, row_table: Array, column_table: Array) -> None:
        tables = {"row_table": row_table, "column_table": column_table}
        super().__init__("GridVectors", tables, grid=grid)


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
        super().__init__("GridRope", rotary_dim=rotary_dim, grid=grid, base=base, pairing=pairing)


class GridSinusoidal(Encoding):
    """Sinusoids of the row and the column, for `embed`."""

    def __init__(self, dim: int, grid: PatchGrid, layout: GridLayout, *, base: float = 1e4) -> None:
        super().__init__("GridSinusoidal", dim=dim, grid=grid, layout=layout, base=base)
