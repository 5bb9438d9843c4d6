"""Inside a task: noting what it imports, and taking back a preloaded module whose setting the task changes."""

import os
import sys
from importlib.machinery import ModuleSpec
from types import FrameType
from typing import Any

from .imports import SearchWatcher, WatchedSpec, contents
from .origins import Origins
from .preloader import Preloader
from .variables import ANY_VARIABLE


class Observer:
    def __init__(self, preloader: Preloader, origins: Origins) -> None:
        self._preloader, self._origins = preloader, origins
        self._changed: list[str] = []
        # Both say, for each module, how many variables had been changed when the task first imported it.
        self._searched: dict[str, int] = {}
        self._preloaded_and_used: dict[str, int] = {}
        # Holding on to the main module would put off its objects' finalisers until other modules had been cleared.
        main = sys.modules["__main__"]
        self._at_start = {name: each for name, each in sys.modules.items() if "." not in name and each is not main}
        self._path_at_start = list(sys.path)
        self.reimported = False

    def start(self) -> None:
        WatchedSpec.on_import = self._note_preloaded
        SearchWatcher(lambda name: self._searched.setdefault(name, len(self._changed))).__enter__()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.putenv", "os.unsetenv"):
            name, value = arguments[0], arguments[1] if event == "os.putenv" else None
            if os.environb.get(name) != value:
                self._note_change(os.fsdecode(name))

    def libraries(self) -> dict[str, list[str]]:
        imported = {
            name: changes
            for name, changes in list(self._searched.items())
            if (spec := _spec(name)) and spec.name == name and self._origins.is_library(spec)
        }
        if self._changed:
            imported = self._used() | imported
        return {name: self._changed[:changes] for name, changes in imported.items()}

    def own_modules(self) -> list[str]:
        """Including a name that the task pointed at another module, as in `sys.modules["sqlite3"] = pysqlite3`."""
        added = [folder for folder in sys.path if isinstance(folder, str) and folder not in self._path_at_start]
        return [*self._origins.own_namesakes(self._at_start.keys(), added)] + [
            name
            for name in {*self._searched, *self._at_start, *sys.stdlib_module_names}
            if "." not in name
            and sys.modules.get(name, self._at_start.get(name)) is not self._at_start.get(name)
            and not (name in self._searched and (spec := _spec(name)) and self._origins.is_library(spec))
        ]

    def _note_preloaded(self, spec: ModuleSpec) -> None:
        spec.__class__ = ModuleSpec
        self._preloaded_and_used.setdefault(spec.name, len(self._changed))

    def _used(self) -> dict[str, int]:
        """The preloaded modules that a process of its own would have imported by now."""
        used: dict[str, int] = {}
        direct = list(self._preloaded_and_used.items())
        for changes in range(len(self._changed) + 1):
            if names := [name for name, then in direct if then == changes]:
                used |= dict.fromkeys(self._preloader.graph.with_dependencies(names, known=used), changes)
        return {name: changes for name, changes in used.items() if name in self._preloader.loaded}

    def _note_change(self, variable: str) -> None:
        # A library that sets a variable as it loads does the same in the server.
        if variable not in self._changed and not self._library_is_loading():
            self._changed.append(variable)
        readers = self._preloader.readers
        if stale := readers.pop(variable, set()) | readers.get(ANY_VARIABLE, set()):
            used = self._used().keys()
            for name in self._preloader.graph.with_dependents(stale - used) - used:
                self._unload(name)

    def _unload(self, name: str) -> None:
        if self._preloader.loaded.pop(name, None) is None:
            return
        self.reimported = True
        self._at_start.pop(name, None)
        module = sys.modules.pop(name, None)
        parent, _, attribute = name.rpartition(".")
        if module is not None and contents(parent).get(attribute) is module:
            del contents(parent)[attribute]

    def _library_is_loading(self) -> bool:
        frame: FrameType | None = sys._getframe()
        while frame and not (frame.f_code.co_name == "<module>" and "__spec__" in frame.f_globals):
            frame = frame.f_back
        if frame is None or frame.f_globals.get("__name__") == "__main__":
            return False
        spec = frame.f_globals["__spec__"]
        return isinstance(spec, ModuleSpec) and self._origins.is_library(spec)


def _spec(name: str) -> ModuleSpec | None:
    spec = contents(name).get("__spec__")
    return spec if isinstance(spec, ModuleSpec) else None
