"""The arrays that an encoding is made from, as they are at the time of a call.

`load_state_dict(assign=True)`, `functional_call` and `Module.to` put other tensors in a module. An
encoding that was given the module's tensor must then use those.
"""

from typing import Any

import numpy as np

from posenc._arrays import Array, as_numpy, is_tensor


class Held:
    """An array, or if that is a module's parameter or buffer, whatever now stands in its place."""

    def __init__(self, array: Array) -> None:
        self._array = self._whole = array
        self._slots: list[tuple[dict[str, Any], str]] = []
        self._later: list[Any] = []  # Fills if a module takes the tensor after the encoding did.
        if is_tensor(array):
            from posenc._slots import watch

            self._slots, self._later = watch(array)
            if not self._slots and array._base is not None and (slots := watch(array._base)[0]):
                self._whole, self._slots = array._base, slots

    def is_in_a_module(self) -> bool:
        if self._later and not self._slots:
            from posenc._slots import slots_of

            self._slots, self._later = slots_of(self._later), []
        return bool(self._slots)

    def current(self) -> Array:
        if not self.is_in_a_module():
            return self._array
        now = [kept.get(name) for kept, name in self._slots]
        if all(tensor is self._whole for tensor in now):
            return self._array
        if self._array is not self._whole:
            cause = "it has been replaced, and posenc was given only a view of the old one"
        elif any(tensor is None for tensor in now):
            cause = "the module no longer has it"
        elif any(tensor is not now[0] for tensor in now):
            cause = "the modules that shared it now have different tensors"
        else:
            return now[0]
        raise ValueError(
            f"the encoding was made from a module's {self._slots[0][1]!r}, but {cause}; "
            "make the encoding in the module's forward"
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a module takes the slots along, so they must be known by now."""
        self.is_in_a_module()
        return vars(self)


class Copies:
    """Copies of arrays that posenc cannot learn. Those of a module's tensors follow the module."""

    def __init__(self, name: str, *arrays: Array) -> None:
        self._name = name
        self._tensors = {i: Held(x) for i, x in enumerate(arrays) if is_tensor(x)}
        self._seen = {i: (arrays[i], version_of(arrays[i])) for i in self._tensors}
        self.values = [self._copy(x) for x in arrays]

    def tensors(self) -> list[Array]:
        """The tensors that were copied, any of which may need a gradient."""
        return [held.current() for held in self._tensors.values()]

    def refresh(self) -> bool:
        """Copies what a module has changed, and says whether there was any."""
        has_changed = False
        for i, held in self._tensors.items():
            now, (old, version) = held.current(), self._seen[i]
            if held.is_in_a_module() and (now is not old or version_of(now) != version):
                self.values[i], self._seen[i] = self._copy(now), (now, version_of(now))
                has_changed = True
        return has_changed

    def _copy(self, x: Array) -> Any:
        return as_numpy(x, np.float64, self._name).copy()


def version_of(tensor: Array) -> tuple[int, int]:
    """Changes when the tensor is written to, or is given other memory."""
    return 0 if tensor.is_inference() else tensor._version, tensor.data_ptr()
