"""Which keys a query may see."""

from collections.abc import Sequence
from typing import Any

from posenc._arrays import Array, as_array, checked, converted, is_compiling, is_traced, kind_of
from posenc._descriptions import described
from posenc._natives import native_setting

UNSET = "Mask()"


def arguments(*values: Any) -> str:
    return "(" + ", ".join([described(value, "a mask's setting") for value in values]) + ")"


class Mask:
    """Masks go by index, and the last query meets the last key. Combine them with `&`.

    Where a mask does not say how far ahead or how far back a query sees, the encoding's does.
    """

    def __init__(self, description: str = UNSET, flags: dict[str, Array] | None = None) -> None:
        self._description, self._arrays = description, flags or {}
        if not is_compiling():
            native_setting(description)  # Refuses bad arguments now.

    def __repr__(self) -> str:
        parts = [self._description] if self._description != UNSET or not self._arrays else []
        for name, flags in self._arrays.items():
            parts.append(f"Mask.{name}(<{' x '.join(map(str, flags.shape))}>)")
        return " & ".join(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mask) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> tuple[Any, ...]:
        return self._description, *map(id, self._arrays.values())

    @staticmethod
    def none() -> "Mask":
        """Hides nothing, whatever the encoding needs: `Mask.none() & mask` is that mask alone."""
        return Mask("Mask.none()")

    @staticmethod
    def causal() -> "Mask":
        """A token's own key, and all before it."""
        return Mask("Mask.causal()")

    @staticmethod
    def sliding(keys: int) -> "Mask":
        """The last `keys` keys, the token's own included."""
        return Mask("Mask.sliding" + arguments(keys))

    @staticmethod
    def band(left: int, right: int) -> "Mask":
        """The token's own key, `left` before it and `right` after it."""
        return Mask("Mask.band" + arguments(left, right))

    @staticmethod
    def chunks(tokens: int) -> "Mask":
        """The keys of the token's own chunk."""
        return Mask("Mask.chunks" + arguments(tokens))

    @staticmethod
    def padding(visible: Array) -> "Mask":
        """Bools or integers of [batch, keys]. Zero hides a key."""
        return Mask(flags={"padding": converted(visible, "bool", "the padding mask")})

    @staticmethod
    def boolean(visible: Array) -> "Mask":
        """Bools, or 0 and 1, of [batch or 1, heads or 1, queries or 1, keys], or its last axes."""
        flags = as_array(visible)
        if kind_of(flags) == "i":
            if is_traced(flags):
                raise ValueError("a traced mask must be of bool, since its values are not known")
            if ((flags != 0) & (flags != 1)).any():
                raise ValueError("a mask of integers holds only 0 and 1; pass numbers as bias=")
            flags = flags != 0
        if kind_of(checked(flags, "the mask")) != "b":
            raise ValueError(f"a mask is of bool, not {flags.dtype}; pass numbers as bias=")
        return Mask(flags={"boolean": flags[(None,) * (4 - flags.ndim)]})

    def with_first(self, keys: int) -> "Mask":
        """The same mask, but its window does not hide the first `keys` keys."""
        return Mask(self._operand() + ".with_first" + arguments(keys), self._arrays)

    def with_blocks(self, blocks: Sequence[tuple[int, int, int]]) -> "Mask":
        """The same mask, but the tokens of each (sequence, first, tokens) see each other."""
        return Mask(self._operand() + ".with_blocks" + arguments(blocks), self._arrays)

    def _operand(self) -> str:
        return "(" + self._description + ")" if "&" in self._description else self._description

    def __and__(self, other: "Mask") -> "Mask":
        if not isinstance(other, Mask):
            return NotImplemented
        if any(name in other._arrays for name in self._arrays):
            raise ValueError("at most one padding mask and one boolean mask can be combined")
        stated = [mask._description for mask in (self, other) if mask._description != UNSET]
        return Mask(" & ".join(stated) or UNSET, self._arrays | other._arrays)
