"""Makes encodings torch's modules, which follow a table that another module owns.

`self.table = Parameter(...); self.encoding = T5Bias(self.table, ...)` gives one tensor two places.
torch lets such places drift apart when one is replaced, as `to_empty` and `load_state_dict` with
`assign` do, and it would save the tensor twice. So the encoding keeps the owner's place in view.
"""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules import module as hooks

from posenc._held import BeforeTorch, Holder, Slot

# By the tensor's id. A weak reference to the tensor would keep torch from swapping its contents.
OWNERS: "weakref.WeakValueDictionary[int, Module]" = weakref.WeakValueDictionary()


def note_owner(module: Module, _: str, tensor: Tensor | None) -> None:
    """torch calls this whenever a module takes a parameter or a buffer."""
    if not torch.compiler.is_compiling() and not isinstance(module, TiedModule):
        OWNERS[id(tensor)] = module


def slot_of(tensor: Tensor) -> Slot | None:
    owner = OWNERS.get(id(tensor))
    places = () if owner is None else (owner._parameters, owner._buffers)
    found = (Slot(kept, key, x) for kept in places for key, x in kept.items() if x is tensor)
    return next(found, None)


def is_same_memory(a: Tensor, b: Any) -> bool:
    is_dense = type(b) in (Tensor, Parameter) and b.layout is torch.strided
    return is_dense and a.shape == b.shape and a.untyped_storage() is b.untyped_storage()


class TiedModule(Module):
    _learns: bool
    _names: tuple[str, ...]
    _slots: dict[str, Slot]
    _built: dict[bool, Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        Module.__init__(self)  # A process without torch may have pickled it.
        self.__dict__.update(state)

    def _take_what_owners_have(self) -> None:
        for name, slot in self._slots.items():
            if (now := slot.replacement()) is not None:
                (self._parameters if name in self._parameters else self._buffers)[name] = now
                self._slots[name] = slot._replace(original=now)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """A table that its owner has saved is left out."""
        self._take_what_owners_have()
        earlier = list(destination.values()) if self._slots else []
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._slots:
            if any(is_same_memory(getattr(self, name), other) for other in earlier):
                destination.pop(prefix + name, None)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        self._take_what_owners_have()
        self._built.clear()
        super()._load_from_state_dict(state, prefix, *rest)
        # An owner loads its own table, and settings such as slopes may stay as they were given.
        optional = {prefix + name for name in (self._slots if self._learns else self._names)}
        missing = rest[2]
        missing[:] = [key for key in missing if key not in optional]


def hold(holder: Any, name: str, tensor: Tensor) -> None:
    whole = tensor._base
    is_kept = whole is not None and (isinstance(whole, Parameter) or slot_of(whole) is not None)
    if is_kept and is_view_of(tensor, whole):
        offset = tensor.storage_offset() - whole.storage_offset()
        holder._views[name] = offset, tuple(tensor.shape), tensor.stride()
        tensor = whole
    if isinstance(tensor, Parameter):
        holder._parameters[name] = tensor
    else:
        holder._buffers[name] = tensor
    if (slot := slot_of(tensor)) is not None:
        holder._slots[name] = slot


def is_view_of(tensor: Tensor, whole: Any) -> bool:
    is_alike = tensor.dtype == whole.dtype and tensor.requires_grad == whole.requires_grad
    return is_alike and whole.is_contiguous() and not isinstance(tensor, Parameter)


def make_holders_modules() -> None:
    Holder.__bases__ = (TiedModule,)
    for holder in BeforeTorch.made:
        Module.__init__(holder)  # type: ignore[arg-type]
    hooks.register_module_parameter_registration_hook(note_owner)
    hooks.register_module_buffer_registration_hook(note_owner)
