"""What every encoding is: a description, and the arrays that stand where that has `...`."""

from collections.abc import Mapping
from typing import Any

import posenc._arrays as arrays
from posenc._arrays import Array, is_array, is_traced, wants_gradient
from posenc._descriptions import call
from posenc._held import Holder
from posenc._mask import Mask
from posenc._natives import native_encoding


class Encoding(Holder):
    """The base of the encodings. With torch imported, each is a `torch.nn.Module`.

    An encoding keeps your tables and not copies, so each call sees an optimiser's last step. Those
    that are parameters are its parameters, and other tensors are its buffers.
    """

    _description: str
    _copies_once = False  # Whether its arrays are fixed, and too large to copy at each call.
    _learns_in_transforms = False  # Whether its tables change queries or keys.
    _parts: tuple["Encoding", ...] = ()

    def __init__(self, kind: str, tables: Mapping[str, Array] = {}, /, **settings: Any) -> None:
        places = {name: None if table is None else ... for name, table in tables.items()}
        held = {name: table for name, table in tables.items() if table is not None}
        self._define(call(kind, places | settings), held)

    def _define(self, description: str, held: dict[str, Array], *parts: "Encoding") -> None:
        own = {name: x if is_array(x) else arrays.as_array(x) for name, x in held.items()}
        Holder.__init__(self, own, _description=description, _parts=parts)
        for index, part in enumerate(parts):
            setattr(self, str(index), part)
        given = self._arrays()
        is_meta = any([getattr(x, "is_meta", False) for x in given.values()])
        if not is_meta and not is_traced(*given.values()):
            self._native(False, given)  # Refuses bad arguments now.
            for holder in (self, *parts) if self._built else ():
                holder._forget_copies_of_tensors()

    def __repr__(self) -> str:
        text = self._description
        for array in self._arrays().values():
            text = text.replace("=...", "=<" + " x ".join(map(str, array.shape)) + ">", 1)
        return text

    @property
    def tables(self) -> tuple[Array, ...]:
        """The learned tables, in the order of the constructor."""
        own = [self._held(name) for name in self._names] if self._learns else []
        return (*own, *(table for part in self._parts for table in part.tables))

    def _transform_tables(self) -> list[Array]:
        own = self._own_arrays() if self._learns_in_transforms else []
        return own + [table for part in self._parts for table in part._transform_tables()]

    def _is_rope(self) -> bool:
        return self._description.startswith("Rope(")

    def _own_arrays(self) -> list[Array]:
        return [self._held(name) for name in self._names]

    def _arrays(self) -> dict[str, Array]:
        """In the description's order. The names of the learned ones start with "table"."""
        if not self._names and not self._parts:
            return {}
        own = self._own_arrays()
        if not self._learns and wants_gradient(*own):
            raise ValueError(f"{type(self).__name__} cannot learn its tensors; detach them")
        found = [("table" if self._learns else "fixed", x) for x in own]
        for part in self._parts:
            found += [(name[:5], x) for name, x in part._arrays().items()]
        return {kind + str(index): x for index, (kind, x) in enumerate(found)}

    def _native(self, double: bool, found: dict[str, Array] | None = None) -> Any:
        """`found` is what `_arrays` gives, if the caller has it already."""
        given = list((self._arrays() if found is None else found).values())
        if given and self._copies_once:
            return self._cached(
                double, given, lambda: native_encoding(self._description, double, given)
            )
        return native_encoding(self._description, double, given)


class Described(Encoding):
    """Any encoding, from its description and what `_arrays` gave. It borrows those for one call."""

    _given: dict[str, Array]

    def __init__(self, description: str, given: dict[str, Array]) -> None:
        Holder.__init__(self, {}, _description=description, _given=given)

    @property
    def tables(self) -> tuple[Array, ...]:
        return tuple(x for name, x in self._given.items() if name.startswith("table"))

    def _arrays(self) -> dict[str, Array]:
        return self._given

    def _native(self, double: bool, found: dict[str, Array] | None = None) -> Any:
        return native_encoding(self._description, double, self._given.values(), borrows=True)


class NoEncoding(Encoding):
    """Plain attention."""

    def __init__(self) -> None:
        super().__init__("NoEncoding")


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
        super().__init__("Needs", mask=mask, scale=scale, softcap=softcap, sinks=sinks)


class Compose(Encoding):
    """Applies each part in turn, and has all their needs: `Compose(rope, LogNQueryScale(2048))`."""

    def __init__(self, *parts: Encoding) -> None:
        parts = tuple(checked_encoding(part) for part in parts)
        self._define("Compose(" + ", ".join([p._description for p in parts]) + ")", {}, *parts)

    def _native(self, double: bool, found: dict[str, Array] | None = None) -> Any:
        if not any(part._copies_once or part._parts for part in self._parts):
            return super()._native(double, found)
        natives = [part._native(double) for part in self._parts]
        if self._built.get(double, (None,))[0] != natives:
            self._built[double] = natives, type(natives[0]).Compose(natives)
        return self._built[double][1]


NO_ENCODING = NoEncoding()


def checked_encoding(encoding: Encoding | None) -> Encoding:
    if encoding is None:
        return NO_ENCODING
    if not isinstance(encoding, Encoding):
        raise TypeError(f"the encoding must be one of posenc's, not {type(encoding).__name__}")
    return encoding
