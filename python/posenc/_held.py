"""An object that holds arrays. Once torch is imported, it is one of torch's modules."""

import weakref
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from posenc._arrays import Array, is_compiling, is_tensor


class BeforeTorch:
    """Holder's base, until posenc._torch puts torch's Module in its place."""

    made: ClassVar["weakref.WeakSet[BeforeTorch]"] = weakref.WeakSet()

    def __init__(self) -> None:
        self.made.add(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.made.add(self)


class Slot(NamedTuple):
    """Where another module keeps a tensor that a holder was given."""

    kept: dict[str, Array]
    key: str
    original: Array

    def replacement(self) -> Array | None:
        now = self.kept.get(self.key)
        return None if now is self.original else now


class Holder(BeforeTorch):
    _learns = True  # Whether its arrays are weights, and not settings.
    _slots: dict[str, Slot]
    _names: tuple[str, ...]
    # Where an array is a view of a parameter, the parameter is held, and this finds the view.
    _views: dict[str, tuple[Any, ...]]
    _built: dict[bool, tuple[Any, ...]]

    def __init__(self, given: dict[str, Array], **attributes: Any) -> None:
        super().__init__()
        # An encoding may be made in each forward pass, and a module's __setattr__ is slow.
        self.__dict__.update(attributes, _names=tuple(given), _views={}, _slots={}, _built={})
        for name, array in given.items():
            if not is_tensor(array) or is_compiling():
                setattr(self, name, array)
            else:
                from posenc._torch.modules import hold

                hold(self, name, array)

    def _held(self, name: str) -> Array:
        array = self._slots[name].replacement() if name in self._slots else None
        array = getattr(self, name) if array is None else array
        if name not in self._views:
            return array
        offset, shape, strides = self._views[name]
        return array.reshape(-1)[offset:].as_strided(shape, strides)

    def _cached(self, double: bool, arrays: list[Array], build: Callable[[], Any]) -> Any:
        """For arrays too large to copy at each call. Those of NumPy must be the holder's own."""
        tensors = [x for x in arrays if is_tensor(x)]
        state = [(x.data_ptr(), 0 if x.is_inference() else x._version) for x in tensors]
        if self._built.get(double, (None,))[0] != state:
            # The tensors stay alive with the state, so that no other can take their addresses.
            self._built[double] = state, build(), [x.detach() for x in tensors]
        return self._built[double][1]

    def _forget_copies_of_tensors(self) -> None:
        """A loader may still fill them through `.data`, which leaves no trace."""
        if any(is_tensor(getattr(self, name)) for name in self._names):
            self._built.clear()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": {}}
