"""Patches a module by giving it a subclass of its own class, as torch's parametrizations do.

No class or global of transformers is changed. The subclass has the same name, and copies, pickles
and torch.compile follow it as they would any other.
"""

import functools
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

PREFIX = "posenc_"  # Starts the name of all that a patch adds to a module.


class Patched:
    _own: Any
    _mixins: tuple[type, ...]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(model)(config)` makes a new model, which is not patched."""
        return cls._own(*args, **kwargs)

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return blank, (self._own, self._mixins), self.__getstate__()


@functools.cache
def patched_class(own: Any, mixins: tuple[type, ...]) -> Any:
    names = {key: getattr(own, key) for key in ("__module__", "__qualname__", "__doc__")}
    return type(own)(
        own.__name__, (*mixins, Patched, own), names | {"_own": own, "_mixins": mixins}
    )


def blank(own: Any, mixins: tuple[type, ...]) -> Any:
    return object.__new__(patched_class(own, mixins))


def unpatched_class(module: nn.Module) -> Any:
    return vars(type(module)).get("_own", type(module))


@dataclass
class Change:
    module: nn.Module
    mixins: list[type] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)

    def require_free(self) -> None:
        """A method that was set on the module itself would hide a mixin's."""
        for mixin in self.mixins:
            methods = {name for name, value in vars(mixin).items() if callable(value)}
            if taken := methods & vars(self.module).keys():
                kind = type(self.module).__name__
                raise ValueError(f"something else has replaced {kind}.{taken.pop()}")

    def apply(self) -> None:
        self.module.__class__ = patched_class(unpatched_class(self.module), tuple(self.mixins))
        for name, value in self.attributes.items():
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                self.module.register_buffer(PREFIX + name, value)
            else:
                setattr(self.module, PREFIX + name, value)


def undo(module: nn.Module) -> None:
    if hasattr(type(module), "_mixins"):
        if "_own" not in vars(type(module)):
            raise ValueError(f"something else has changed the class of {type(module).__name__}")
        module.__class__ = module._own
        for held in (vars(module), module._parameters, module._buffers):
            for name in [name for name in held if name.startswith(PREFIX)]:
                del held[name]
