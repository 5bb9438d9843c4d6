"""Importing the libraries that earlier tasks used, and finding those whose import must not be shared."""

import importlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from .imports import ImportGraph, SearchWatcher, WatchedSpec
from .leftovers import Leftovers
from .messages import TASK_VARIABLES, Plan
from .origins import Origins
from .randomness import Generators, keeps_numpy_generator
from .variables import ANY_VARIABLE, named_in, native_libraries, watching_variables


class _Refused(BaseException):
    """Not an ImportError, which a library might catch and so load differently than it does in a task."""


class Preloader:
    def __init__(self, plan: Plan, origins: Origins) -> None:
        self._plan, self._origins = plan, origins
        self._avoided = set(plan["avoided"])
        self._loading: list[str] = []
        self._native = native_libraries()
        self._temporary: list[tuple[str, str]] = []
        self.loaded: dict[str, ModuleSpec] = {}
        self.searched: set[str] = set()
        self.graph = ImportGraph()
        self.generators = Generators()
        self.readers: defaultdict[str, set[str]] = defaultdict(set)
        """For each variable, the modules that read it."""
        self.opened: set[str] = set()
        self.unsafe: dict[str, str] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        WatchedSpec.on_import = self._note_import
        with (
            SearchWatcher(self._note_search),
            watching_variables(self._note_variable),
            self.generators.watching(),
            self._intercepting_loads(),
            suppress(_Refused),
        ):
            yield

    def import_all(self, announce: Callable[[str], None]) -> None:
        for name in self._plan["libraries"]:
            if name not in sys.modules and name not in self._avoided:
                announce(name)
                with suppress(_Refused):
                    self._import(name)
        for module, path in self._temporary:
            # The first task to exit would remove it from under the others.
            if Path(path).exists():
                self._condemn(module, "makes a temporary file")

    def spoilt(self) -> set[str]:
        """The unsafe modules, and all that cannot be imported without one."""
        return self.graph.with_dependents(self.unsafe) | self._avoided

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._loading:
            return
        if event == "open":
            path, _, flags = arguments
            if not isinstance(path, int) and flags & os.O_ACCMODE == os.O_RDONLY:
                self.opened.add(os.fsdecode(path))
        elif event in ("os.putenv", "os.unsetenv"):
            # Whose value wins depends on who sets it last, so setting counts as reading.
            self._note_variable(os.fsdecode(arguments[0]))
        elif event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
            self._temporary.append((self._loading[-1], os.fsdecode(arguments[0])))

    def _import(self, name: str) -> None:
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            self._condemn(name, f"raises {type(error).__name__} without the task's code")

    @contextmanager
    def _intercepting_loads(self) -> Iterator[None]:
        """Every module passes through this function. A loader of our own would stay behind in each `__spec__`."""
        machinery: Any = sys.modules["_frozen_importlib"]
        load = machinery._load_unlocked
        machinery._load_unlocked = lambda spec: self._load(spec, load)
        try:
            yield
        finally:
            machinery._load_unlocked = load

    def _load(self, spec: ModuleSpec, load: Callable[[ModuleSpec], ModuleType]) -> ModuleType:
        name = spec.name
        self._note_import(spec)
        if parent := name.rpartition(".")[0]:
            self.graph.add(name, parent)
        if name in self._avoided or not self._origins.is_library(spec):
            # Their imports are cut short, which may leave anything half done.
            if self._loading:
                self._avoided.update(self._loading)
                self._condemn(self._loading[-1], f"needs {name}, which is not preloaded")
            raise _Refused
        if type(spec) is ModuleSpec:
            spec.__class__ = WatchedSpec
        before = Leftovers.now()
        self._loading.append(name)
        try:
            module = load(spec)
        finally:
            self._loading.pop()
            if left := before.added():
                self._condemn(name, left)
        self.loaded[name] = spec
        if isinstance(module, ModuleType) and keeps_numpy_generator(module):
            self._condemn(name, "keeps a numpy random generator")
        if isinstance(spec.loader, ExtensionFileLoader):
            self._inspect_native_code(name)
        return module

    def _inspect_native_code(self, module: str) -> None:
        added = native_libraries() - self._native
        self._native |= added
        for variable in named_in(added, self._plan["libraries"].get(module, [])):
            self._condemn(module, f"may read {variable}, which the task sets first")

    def _note_search(self, name: str) -> None:
        self.searched.add(name.partition(".")[0])

    def _note_import(self, spec: ModuleSpec) -> None:
        if self._loading:
            self.graph.add(self._loading[-1], spec.name)

    def _note_variable(self, variable: str) -> None:
        if not self._loading:
            return
        module = self._loading[-1]
        self.readers[variable].add(module)
        set_first = self._plan["libraries"].get(module, [])
        if variable in TASK_VARIABLES:
            self._condemn(module, f"reads {variable}, which differs for each task")
        elif variable in set_first:
            self._condemn(module, f"reads {variable}, which the task sets first")
        elif variable == ANY_VARIABLE and set_first:
            self._condemn(module, f"lists the environment, where the task sets {set_first[0]} first")

    def _condemn(self, module: str, reason: str) -> None:
        # A module that merely imports a condemned one goes with it, and needs no line in the log.
        if not self.graph.with_dependencies([module]) & self.unsafe.keys():
            self.unsafe[module] = reason
