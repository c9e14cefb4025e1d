"""Run code just before or just after the program imports a module."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable


class _Watcher:
    """An import finder that sees one module once, and leaves the finding to the others."""

    def __init__(self, name: str, adjust: Callable[[ModuleSpec], ModuleSpec]) -> None:
        self.name, self.adjust, self.finding = name, adjust, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name or self.finding:
            return None
        self.finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.finding = False
        return spec and self.adjust(spec)


def replace_spec(name: str, adjust: Callable[[ModuleSpec], ModuleSpec]) -> None:
    sys.meta_path.insert(0, _Watcher(name, adjust))


def before_finding(name: str, action: Callable[[], None]) -> None:
    class Finder:
        def find_spec(self, wanted: str, path: Any = None, target: Any = None) -> None:
            if wanted == name:
                action()

    sys.meta_path.insert(0, Finder())


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    def adjust(spec: ModuleSpec) -> ModuleSpec:
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # a zip archive's loader serves other modules too
                action(module)

        loader.exec_module = execute_and_act
        return spec

    replace_spec(name, adjust)
