"""What every encoding is: its tables, and a way to build the C++ object from them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, as_numpy

# From _core.Float or _core.Double, and the tables in that type.
Builder = Callable[..., Any]


class Encoding:
    """The base of the encodings.

    An encoding keeps your tables and not copies, so each call sees an optimiser's last step.
    """

    def __init__(self, build: Builder, *tables: Array) -> None:
        self._build = build
        self._tables = tables
        self._built: dict[bool, Any] = {}
        self._is_fixed = not tables
        self._native(False)  # Refuses bad arguments now.

    @property
    def tables(self) -> tuple[Array, ...]:
        """The learned tables, in the order of the constructor."""
        return self._tables

    def _native(self, double: bool) -> Any:
        if self._is_fixed and double in self._built:
            return self._built[double]
        dtype = np.float64 if double else np.float32
        tables = [as_numpy(table, dtype, "a table") for table in self._tables]
        native = self._built[double] = self._build(_core.Double if double else _core.Float, *tables)
        return native

    def _gradients(self, double: bool) -> Sequence[Any]:
        """Room for the tables' gradients, in the layout in which C++ holds them."""
        return [
            np.zeros(np.shape(table), float if double else np.float32) for table in self._tables
        ]

    def _oriented(self, gradients: Sequence[Any]) -> Sequence[Any]:
        return gradients


def for_one_pass(encoding: Encoding) -> Encoding:
    """Says that its tables will not change while it lives, so that layers share one C++ object."""
    encoding._is_fixed = True
    return encoding


class NoEncoding(Encoding):
    """Plain attention."""

    def __init__(self) -> None:
        super().__init__(lambda core: core.NoEncoding())


class Compose(Encoding):
    """Applies each part in turn: `Compose(rope, LogNQueryScale(2048))`."""

    def __init__(self, *parts: Encoding) -> None:
        def build(core: Any, *tables: Any) -> Any:
            rest = iter(tables)
            built = [part._build(core, *(next(rest) for _ in part.tables)) for part in parts]
            return functools.reduce(core.Compose, built) if built else core.NoEncoding()

        parts = self._parts = tuple(checked_encoding(part) for part in parts)
        super().__init__(build, *(table for part in parts for table in part.tables))

    def _oriented(self, gradients: Sequence[Any]) -> Sequence[Any]:
        rest = iter(gradients)
        return [
            g for part in self._parts for g in part._oriented([next(rest) for _ in part.tables])
        ]


NO_ENCODING = NoEncoding()


def checked_encoding(encoding: Encoding | None) -> Encoding:
    if not isinstance(encoding, Encoding | None):
        raise TypeError(f"the encoding must be one of posenc's, not {type(encoding).__name__}")
    return encoding or NO_ENCODING
