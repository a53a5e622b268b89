"""Sets methods on single modules, and records them so that they can be removed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NoReturn

from torch import nn

from posenc.transformers._rebind import renamed

RECORD = "_posenc_added"


def refuse_to_save(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "a model cannot be saved with a swapped encoding, as it would load with its own RoPE; "
        "save its state_dict(), or call posenc.transformers.unpatch(model) first"
    )


class SwapRecord(tuple[str, ...]):
    """The record of a module that `copy.deepcopy` can copy, but pickle cannot."""

    __reduce_ex__ = refuse_to_save

    def __deepcopy__(self, _: Any) -> "SwapRecord":
        return self


@dataclass
class Change:
    module: nn.Module
    methods: dict[str, Callable[..., Any]]
    parameters: dict[str, nn.Parameter] = field(default_factory=dict)
    is_swapped: bool = False

    def require_free(self) -> None:
        present = vars(self.module)
        if taken := self.methods.keys() & present.keys() - set(present.get(RECORD, ())):
            kind = type(self.module).__name__
            raise ValueError(f"something else has replaced {kind}.{taken.pop()}")

    def apply(self) -> None:
        # Pickle stores a method's name alone, so a saved model loads with its class's methods.
        for name, method in self.methods.items():
            vars(self.module)[name] = MethodType(renamed(method, name), self.module)
        for name, parameter in self.parameters.items():
            self.module.register_parameter(name, parameter)
        names = (*self.methods, *self.parameters)
        vars(self.module)[RECORD] = SwapRecord(names) if self.is_swapped else names


def undo(module: nn.Module) -> None:
    for name in vars(module).pop(RECORD, ()):
        delattr(module, name)
