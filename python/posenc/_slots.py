"""Finds the slots in which torch's modules keep a tensor.

A tensor does not know its module, and `functional_call` replaces it without any hook. So the place
must be known before that happens: torch reports each registration, and a search of the live modules
finds those that it did not report, which are older than this file's import, or copied, or loaded.
"""

import gc
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules import module as hooks
from torch.utils.weak import WeakIdKeyDictionary

Slot = tuple[dict[str, Any], str]
"""A module's parameters or its buffers, and a name among them."""

Registration = tuple[weakref.ref[Module], str]

# Each tensor's list of registrations.
REGISTERED: Any = WeakIdKeyDictionary()  # type: ignore[no-untyped-call]


def note(module: Module, name: str, tensor: Tensor | None) -> None:
    if torch.compiler.is_compiling() or tensor is None:
        return
    found = REGISTERED.setdefault(tensor, [])
    if not any(owner() is module and known == name for owner, known in found):
        found.append((weakref.ref(module), name))


def search_modules() -> None:
    for module in gc.get_objects():
        if issubclass(type(module), Module):
            for kind in ("_parameters", "_buffers"):
                for name, tensor in list(vars(module).get(kind, {}).items()):
                    note(module, name, tensor)


def slots_of(registrations: list[Registration]) -> list[Slot]:
    owners = ((owner(), name) for owner, name in registrations)
    return [
        (module._buffers if name in module._buffers else module._parameters, name)
        for module, name in owners
        if module is not None
    ]


def watch(tensor: Tensor) -> tuple[list[Slot], list[Registration]]:
    """The slots that hold the tensor. If none does, a list that its registrations will join."""
    if isinstance(tensor, Parameter) and tensor not in REGISTERED:
        search_modules()
    registrations = REGISTERED.setdefault(tensor, [])
    slots = [(kept, name) for kept, name in slots_of(registrations) if kept.get(name) is tensor]
    if slots:
        return slots, []
    registrations.clear()
    return [], registrations


hooks.register_module_parameter_registration_hook(note)
hooks.register_module_buffer_registration_hook(note)
search_modules()
