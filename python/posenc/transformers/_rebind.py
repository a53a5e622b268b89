"""Copies of transformers' functions that see other globals, so that one model alone is changed."""

import inspect
from types import CellType, FunctionType
from typing import Any


def names_used(function: Any) -> set[str]:
    return set(inspect.unwrap(function).__code__.co_names)


def with_globals(function: Any, replacements: dict[str, Any]) -> FunctionType:
    """Each decorator around the function is copied too, to call the copy of what it wraps."""
    inner = getattr(function, "__wrapped__", None)
    namespace, closure = function.__globals__, function.__closure__
    if inner is None:
        namespace = namespace | replacements
    else:
        new_inner = with_globals(inner, replacements)
        if not any(cell.cell_contents is inner for cell in closure or ()):
            raise ValueError(f"posenc cannot see through a decorator of {function.__qualname__}")
        closure = tuple(CellType(new_inner) if c.cell_contents is inner else c for c in closure)
    return copy_of(function, function.__name__, namespace, closure)


def renamed(function: Any, name: str) -> FunctionType:
    return copy_of(function, name, function.__globals__, function.__closure__)


def copy_of(function: Any, name: str, namespace: dict[str, Any], closure: Any) -> FunctionType:
    copy = FunctionType(function.__code__, namespace, name, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    copy.__dict__.update(function.__dict__)
    return copy
