"""Settings as text, such as `T5Bias(table=..., direction=T5Direction.causal, ...)`.

An encoding is its description and its arrays, each of which stands where the text has `...`. A
graph, a pickle and a saved config hold that text, `repr` shows it, and the C++ object is made from
it. So any process can run what another has saved, and reading a description never runs code.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

import posenc._arrays as arrays
from posenc._arrays import Array, checked, is_compiling, is_tensor, require_values, wants_gradient


@dataclass(frozen=True)
class Settings:
    """The base of the frozen dataclasses that an encoding takes."""

    def __post_init__(self) -> None:
        for name, value in self._values().items():
            object.__setattr__(self, name, constant(value, name))

    def _values(self) -> dict[str, Any]:
        names: tuple[str, ...] = self.__match_args__
        return {name: getattr(self, name) for name in names}


def constant(x: Any, name: str) -> Any:
    """A setting as plain numbers, which neither change later nor have a gradient."""
    if isinstance(x, list | tuple):
        return tuple(constant(each, name) for each in x)
    if is_tensor(x):
        if wants_gradient(x):
            raise ValueError(f"{name} needs a gradient, but posenc cannot learn it; detach it")
        require_values(name, x)
        return constant(checked(x, name).tolist(), name)
    if is_compiling() or type(x).__name__ in ("SymInt", "SymFloat", "SymBool"):
        torch = arrays.torch
        if isinstance(x, int | float | torch.SymInt | torch.SymFloat | torch.SymBool):
            return torch.fx.experimental.symbolic_shapes.guard_scalar(x)
    return constant(x.tolist(), name) if isinstance(x, (np.ndarray, np.generic)) else x


def described(value: Any, name: str) -> str:
    if value is ...:
        return "..."
    if value is None or (type(value) in (int, float, str, bool) and not is_compiling()):
        return repr(value)
    value = constant(value, name)
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, int | float | str | bytes):
        return repr(value)
    if isinstance(value, tuple):
        return "[" + ", ".join([described(each, name) for each in value]) + "]"
    if isinstance(value, Settings):
        return call(type(value).__name__, value._values())
    if not hasattr(value, "_description"):
        raise TypeError(f"{name} cannot be a {type(value).__name__}")
    return str(value._description)


def call(function: str, settings: Mapping[str, Any]) -> str:
    """The settings stand in the order in which the extension takes them."""
    each = [name + "=" + described(value, name) for name, value in settings.items()]
    return function + "(" + ", ".join(each) + ")"


@dataclass
class Later:
    """A value that needs the arrays."""

    of: Callable[[Iterator[Array]], Any]


def completed(value: Any, given: Iterator[Array]) -> Any:
    return value.of(given) if isinstance(value, Later) else value


def applied(function: Callable[..., Any], arguments: list[Any]) -> Any:
    if not any(isinstance(x, Later) for x in arguments):
        return function(*arguments)
    return Later(lambda given: function(*[completed(x, given) for x in arguments]))


def evaluated(text: str, names: Mapping[str, Any]) -> Any:
    """What the text describes, with those meanings for its names. With arrays, it is `Later`."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(literal):
                return Later(next) if literal is ... else literal
            case ast.Name("inf" | "nan" as name):
                return getattr(math, name)
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Attribute(owner, name) if not name.startswith("_"):
                return getattr(value(owner), name)
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, ast.BitAnd(), right):
                return operator.and_(value(left), value(right))
            case ast.List(items):
                return [value(item) for item in items]
            case ast.Call(function, positional, keywords):
                nodes = [*positional, *(keyword.value for keyword in keywords)]
                return applied(value(function), [value(each) for each in nodes])
        raise ValueError(f"posenc does not know {ast.unparse(node)[:80]!r} in a description")

    try:
        return value(ast.parse(text, mode="eval").body)
    except SyntaxError as error:
        raise ValueError(f"{text[:80]!r} is not a description of posenc's") from error
