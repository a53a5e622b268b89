"""Encodings with a learned vector for each distance."""

from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array
from posenc._encoding import Encoding


class Shaw(Encoding):
    """Adds a row to each key, and maybe to each value. A table is [left + right + 1, dim].

    With `heads`, each head has its own rows, stacked in their order.
    """

    def __init__(
        self,
        left: int,
        right: int,
        key_table: Array,
        value_table: Array | None = None,
        *,
        heads: int | None = None,
    ) -> None:
        tables = [key_table] if value_table is None else [key_table, value_table]
        super().__init__(lambda core, *rows: core.Shaw(*rows, left, right, heads), *tables)


class Deberta(Encoding):
    """DeBERTa's terms. A table is [2 * buckets, heads * dim] after the layer's projection, or None.

    Attention takes its `scale()`.
    """

    def __init__(
        self,
        heads: int,
        position_keys: Array | None,
        position_queries: Array | None,
        *,
        max_distance: int = 512,
        bucketed: bool = True,
    ) -> None:
        def build(core: Any, *given: Any) -> Any:
            none = np.zeros((0, 0), float if core is _core.Double else np.float32)
            keys = none if position_keys is None else given[0]
            queries = none if position_queries is None else given[-1]
            return core.Deberta(keys, queries, heads, max_distance, bucketed)

        self._heads = heads
        super().__init__(build, *(t for t in (position_keys, position_queries) if t is not None))

    def scale(self) -> float:
        """1 / sqrt(3 dim), or 1 / sqrt(2 dim) with one term left out."""
        return float(np.shape(self.tables[0])[1] / self._heads * (1 + len(self.tables))) ** -0.5


class TransformerXl(Encoding):
    """The Conformers' positions. `position_keys` is [distances, heads * dim], from the far past on.

    u and v are [heads, dim]. `left` is the row of the token itself, by default the middle one.
    """

    def __init__(
        self, position_keys: Array, u: Array, v: Array, *, left: int | None = None
    ) -> None:
        super().__init__(lambda core, *rows: core.TransformerXl(*rows, left), position_keys, u, v)
