"""Changes to RoPE's frequencies: `Rope(128, Pairing.halves, scaling=scaling.Yarn(4, 2048))`."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

import posenc._core as _core
from posenc._arrays import constant
from posenc._core import Scaling

_Settings = ParamSpec("_Settings")


def _of_constants(make: Callable[_Settings, Scaling]) -> Callable[_Settings, Scaling]:
    """The extension would read a tensor that needs a gradient as a plain number."""

    @functools.wraps(make)
    def checked(*args: Any, **kwargs: Any) -> Scaling:
        constant([*args, *kwargs.values()], f"a setting of {make.__name__}")
        return make(*args, **kwargs)

    return checked


DynamicNtk = _of_constants(_core.DynamicNtk)
Linear = _of_constants(_core.Linear)
Llama3 = _of_constants(_core.Llama3)
LongRope = _of_constants(_core.LongRope)
Ntk = _of_constants(_core.Ntk)
Power = _of_constants(_core.Power)
Proportional = _of_constants(_core.Proportional)
Truncated = _of_constants(_core.Truncated)
Yarn = _of_constants(_core.Yarn)

# fmt: off
__all__ = ["DynamicNtk", "Linear", "Llama3", "LongRope", "Ntk", "Power", "Proportional", "Scaling",
           "Truncated", "Yarn"]
# fmt: on
