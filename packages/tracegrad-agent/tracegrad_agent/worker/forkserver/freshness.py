"""Noticing that a new process would no longer import what the server holds."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import source_from_cache

from .origins import Origins

# Installers change a site folder, which is looked at before every fork. Only an edit in place needs the files.
_LIBRARY_FILES_SECONDS = 1.0
_NOT_SETTINGS = ("/proc/", "/sys/", "/dev/")

Stamp = tuple[int, int, int] | None


class Freshness:
    def __init__(self, origins: Origins) -> None:
        """Made before anything is preloaded, so that an install which overlaps the preloading is noticed."""
        self._origins = origins
        self._stamps = {path: _stamp(path) for path in (sys.executable, *origins.site_folders)}
        self._library_stamps: dict[str, Stamp] = {}
        self._library_files_due = 0.0
        self._names: set[str] = set()
        self._found_at_first: dict[str, str] = {}

    def watch(self, files: Iterable[str], searched: set[str]) -> None:
        for file in map(_source, files):
            if not file.startswith(_NOT_SETTINGS):
                stamps = self._library_stamps if self._origins.is_library_folder(file) else self._stamps
                stamps.setdefault(file, _stamp(file))
        self._names = searched | sys.modules.keys()
        self._found_at_first = self._origins.own_namesakes(self._names, sys.path)

    def shadowing_file(self) -> str | None:
        """A file of the user's that has the name of a module which the server itself has loaded."""
        return next((file for name, file in self._found_at_first.items() if name in sys.modules), None)

    def changed_file(self) -> str | None:
        stamps = self._stamps
        if time.monotonic() >= self._library_files_due:
            self._library_files_due = time.monotonic() + _LIBRARY_FILES_SECONDS
            stamps = stamps | self._library_stamps
        for path, stamp in stamps.items():
            if _stamp(path) != stamp:
                return path
        found = self._origins.own_namesakes(self._names, sys.path)
        return next((file for _, file in found.items() ^ self._found_at_first.items()), None)


def _source(file: str) -> str:
    with suppress(ValueError):
        return source_from_cache(file) if file.endswith(".pyc") else file
    return file


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - thousands of calls, and Path is slower
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
