"""Encodings with a learned vector for each distance, or for each count."""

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
        tables = {"key_table": key_table, "value_table": value_table}
        super().__init__("Shaw", tables, left=left, right=right, heads=heads)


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
        tables = {"position_keys": position_keys, "position_queries": position_queries}
        super().__init__(
            "Deberta", tables, heads=heads, max_distance=max_distance, bucketed=bucketed
        )
        self._heads = heads

    def scale(self) -> float:
        """1 / sqrt(3 dim), or 1 / sqrt(2 dim) with one term left out."""
        return float(self.tables[0].shape[1] / self._heads * (1 + len(self.tables))) ** -0.5


class TransformerXl(Encoding):
    """The Conformers' positions. `position_keys` is [distances, heads * dim], from the far past on.

    u and v are [heads, dim]. `left` is the row of the token itself, by default the middle one.
    """

    def __init__(
        self, position_keys: Array, u: Array, v: Array, *, left: int | None = None
    ) -> None:
        super().__init__(
            "TransformerXl", {"position_keys": position_keys, "u": u, "v": v}, left=left
        )


class Cope(Encoding):
    """score += <q, table[p]>, where p is the sum of sigmoid(score) from the key up to the query.

    The table is [positions, dim], and the term is linear between two rows. CoPE is causal.
    """

    def __init__(self, table: Array) -> None:
        super().__init__("Cope", {"table": table})
