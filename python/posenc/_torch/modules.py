"""Makes encodings torch's modules, and ties a table that another module has as well.

`self.table = Parameter(...); self.encoding = T5Bias(self.table, ...)` gives one tensor two places.
torch would let them drift apart when one is replaced, and the encoding would keep the old table.
"""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules import module as hooks

from posenc._held import BeforeTorch, Holder

# Both are by id. A weak reference to a tensor would keep torch from swapping its contents.
HOLDERS: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
OWNERS: "weakref.WeakValueDictionary[int, Module]" = weakref.WeakValueDictionary()


def has_owner(tensor: Tensor) -> bool:
    """Whether a module that is not a holder has registered it."""
    owner = OWNERS.get(id(tensor))
    held = () if owner is None else (*owner._parameters.values(), *owner._buffers.values())
    return any(each is tensor for each in held)


class TiedModule(Module):
    _shared: frozenset[str] = frozenset()  # The names of the tensors that it is not alone to hold.

    def __setstate__(self, state: dict[str, Any]) -> None:
        Module.__init__(self)  # A process without torch may have pickled it.
        self.__dict__.update(state)
        if self._parameters or self._buffers:
            HOLDERS[id(self)] = self

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        """A shared table may be saved under its owner's name alone."""
        super()._load_from_state_dict(state, prefix, *rest)
        missing = rest[2]
        missing[:] = [key for key in missing if key not in {prefix + name for name in self._shared}]


def hold(holder: Any, name: str, tensor: Tensor) -> None:
    whole = tensor._base
    is_kept = whole is not None and (isinstance(whole, Parameter) or has_owner(whole))
    if is_kept and is_view_of(tensor, whole):
        offset = tensor.storage_offset() - whole.storage_offset()
        holder._views[name] = offset, tuple(tensor.shape), tensor.stride()
        tensor = whole
    if isinstance(tensor, Parameter):
        holder._parameters[name] = tensor
    else:
        holder._buffers[name] = tensor
    if has_owner(tensor):
        holder._shared |= {name}
    HOLDERS[id(holder)] = holder


def is_view_of(tensor: Tensor, whole: Any) -> bool:
    is_alike = tensor.dtype == whole.dtype and tensor.requires_grad == whole.requires_grad
    return is_alike and whole.is_contiguous() and not isinstance(tensor, Parameter)


def follow(module: Module, name: str, new: Tensor | None) -> None:
    """torch calls this just before any module takes a parameter or a buffer."""
    if isinstance(module, TiedModule) or new is None or torch.compiler.is_compiling():
        return
    OWNERS[id(new)] = module
    old = module._parameters.get(name, module._buffers.get(name))
    for holder in filter(None, [reference() for reference in HOLDERS.valuerefs()]):
        for kept in (holder._parameters, holder._buffers):
            for own_name, tensor in kept.items():
                if tensor is old or tensor is new:
                    kept[own_name] = new
                    holder._shared |= {own_name}


def make_holders_modules() -> None:
    Holder.__bases__ = (TiedModule,)
    for holder in BeforeTorch.made:
        Module.__init__(holder)  # type: ignore[arg-type]
    hooks.register_module_parameter_registration_hook(follow)
    hooks.register_module_buffer_registration_hook(follow)
