"""What every encoding is: its tables, and a way to build the C++ object from them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import posenc._core as _core
from posenc._arrays import Array, as_numpy, constant, wants_gradient
from posenc._held import Copies, Held
from posenc._mask import Mask

# From _core.Float or _core.Double, and the tables in that type.
Builder = Callable[..., Any]


class Encoding:
    """The base of the encodings.

    An encoding keeps your tables and not copies, so each call sees an optimiser's last step. If
    a table is a module's parameter or buffer, it uses whatever the module has in that place.
    """

    def __init__(self, build: Builder, *tables: Array) -> None:
        self._build = build
        self._tables = [Held(table) for table in tables]
        self._built: dict[bool, Any] = {}
        self._is_fixed = not tables
        self._native(False)  # Refuses bad arguments now.

    @property
    def tables(self) -> tuple[Array, ...]:
        """The learned tables, in the order of the constructor."""
        return tuple(map(Held.current, self._tables))

    def _native(self, double: bool) -> Any:
        if self._is_fixed and double in self._built:
            return self._built[double]
        dtype = np.float64 if double else np.float32
        tables = [as_numpy(table, dtype, "a table") for table in self.tables]
        native = self._built[double] = self._build(core_of(double), *tables)
        return native

    def _owning(self) -> "Encoding":
        """The same, but its C++ object borrows nothing that could change before a backward pass."""
        return self

    def _oriented(self, gradients: Sequence[Any]) -> Sequence[Any]:
        return gradients


class CopyingEncoding(Encoding):
    """An encoding that is built from copies of arrays, which it cannot learn."""

    def __init__(self, build: Builder, name: str, *arrays: Array) -> None:
        self._name = name
        self._copies = Copies(name, *arrays)
        super().__init__(build)

    def _native(self, double: bool) -> Any:
        if tensors := self._copies.tensors():
            require_frozen(self._name, *tensors)
            if self._copies.refresh():
                self._built.clear()
        if double not in self._built:
            self._built[double] = self._build(core_of(double), *self._copies.values)
        return self._built[double]


def require_frozen(name: str, *arrays: Array) -> None:
    if wants_gradient(*arrays):
        raise ValueError(f"{name} are not learned, and get no gradient; detach them")


def core_of(double: bool) -> Any:
    return _core.Double if double else _core.Float


def for_one_pass(encoding: Encoding) -> Encoding:
    """Says that its tables will not change while it lives, so that layers share one C++ object."""
    encoding._is_fixed = True
    return encoding


class NoEncoding(Encoding):
    """Plain attention."""

    def __init__(self) -> None:
        super().__init__(lambda core: core.NoEncoding())


class Needs(Encoding):
    """What an encoding needs of attention. A call takes from here whatever it leaves out.

    `Compose(T5Bias(table, direction), Needs(scale=1))` is T5's. With `sinks`, a call that has none
    is refused.
    """

    def __init__(
        self,
        *,
        mask: Mask | None = None,
        scale: float | None = None,
        softcap: float | None = None,
        sinks: bool = False,
    ) -> None:
        mask = Mask() if mask is None else mask
        if not isinstance(mask, Mask) or mask._arrays:
            raise ValueError("Needs takes a Mask with no flags, since those belong to a call")
        settings = mask._shape, constant(scale, "scale"), constant(softcap, "softcap"), sinks
        super().__init__(lambda core: core.Needs(*settings))


class Compose(Encoding):
    """Applies each part in turn, and has all their needs: `Compose(rope, LogNQueryScale(2048))`."""

    def __init__(self, *parts: Encoding) -> None:
        self._parts = tuple(checked_encoding(part) for part in parts)
        self._built_from: dict[bool, list[Any]] = {}
        super().__init__(lambda core, *natives: core.Compose(natives))

    @property
    def tables(self) -> tuple[Array, ...]:
        """The tables of all the parts, in their order."""
        return tuple(table for part in self._parts for table in part.tables)

    def _native(self, double: bool) -> Any:
        natives = [part._native(double) for part in self._parts]
        if natives != self._built_from.get(double):
            self._built[double] = self._build(core_of(double), *natives)
            self._built_from[double] = natives
        return self._built[double]

    def _owning(self) -> Encoding:
        parts = tuple(part._owning() for part in self._parts)
        return self if parts == self._parts else Compose(*parts)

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
