"""Seeing which modules a piece of code imports, whether or not they are loaded already."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar


def contents(name: str) -> dict[str, Any]:
    """A loaded module's globals. Asking a lazy module for an attribute would make it load."""
    module = sys.modules.get(name)
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


class SearchWatcher:
    """Hears of each module that Python looks for, and leaves the finding to the others."""

    def __init__(self, on_search: Callable[[str], object]) -> None:
        self._on_search = on_search

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self._on_search(name)


class WatchedSpec(ModuleSpec):
    """Hears of each import of a loaded module: Python first asks its spec whether it is still being loaded.

    Replacing `__import__` would hear the same, but would put our frames in the user's tracebacks and warnings.
    """

    on_import: ClassVar[Callable[[ModuleSpec], None]]

    @property
    def _initializing(self) -> bool:
        WatchedSpec.on_import(self)
        return bool(vars(self).get("_initializing"))

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        vars(self)["_initializing"] = value


class ImportGraph:
    def __init__(self) -> None:
        self._needs: defaultdict[str, set[str]] = defaultdict(set)
        self._needed_by: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, importer: str, imported: str) -> None:
        self._needs[importer].add(imported)
        self._needed_by[imported].add(importer)

    def with_dependencies(self, modules: Iterable[str], known: Iterable[str] = ()) -> set[str]:
        """Leaves out the `known` ones, whose own dependencies must be among them."""
        return _reachable(modules, self._needs, set(known))

    def with_dependents(self, modules: Iterable[str]) -> set[str]:
        return _reachable(modules, self._needed_by, set())


def _reachable(starts: Iterable[str], edges: Mapping[str, set[str]], known: set[str]) -> set[str]:
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        module = waiting.pop()
        if module not in found and module not in known:
            found.add(module)
            waiting.extend(edges.get(module, ()))
    return found
