"""Lets posenc join torch whichever of the two a program imports first, and never import it."""

import sys
from collections.abc import Callable
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any


class Watcher(MetaPathFinder):
    """It finds nothing itself, but hands on what the later finders find."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self.name, self.action = name, action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = Loader(spec.loader, self)  # type: ignore[assignment]
        return spec


class Loader:
    def __init__(self, own: Any, watcher: Watcher) -> None:
        self.own, self.watcher = own, watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.own
        self.own.exec_module(module)
        sys.meta_path.remove(self.watcher)
        self.watcher.action()


def after_import(name: str, action: Callable[[], object]) -> None:
    if sys.modules.get(name) is None:
        sys.meta_path.insert(0, Watcher(name, action))
    else:
        action()
