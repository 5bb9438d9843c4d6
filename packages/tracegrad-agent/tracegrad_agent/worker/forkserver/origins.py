"""Whose code a module is: a library's, which may be preloaded, or the user's, which never is."""

import csv
import json
import os
import site
import sys
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from .messages import Target

# Wherever and however they were installed.
_ALWAYS_LIBRARIES = ("kitaru", "tracegrad_agent")


class Origins:
    def __init__(self, target: Target) -> None:
        self.site_folders = [*site.getsitepackages(), site.getusersitepackages()]
        self._library_folders = tuple(f"{folder}/" for folder in (*self.site_folders, Path(os.__file__).parent))
        self._own_package = target["source"].partition(".")[0] if target["kind"] == "module" else None
        self._own_files = {file for folder in self.site_folders for file in _installed_from_a_path(Path(folder))}
        # A script inside site-packages belongs to the package around it.
        folder = f"{target['import_folder']}/"
        self._own_folders = tuple(
            f"{root}/{folder.removeprefix(f'{root}/').partition('/')[0]}/"
            for root in self.site_folders
            if folder.startswith(f"{root}/")
        )

    def is_library_folder(self, folder: str) -> bool:
        return f"{folder}/".startswith(self._library_folders)

    def is_library(self, spec: ModuleSpec) -> bool:
        package = spec.name.partition(".")[0]
        if package in _ALWAYS_LIBRARIES:
            return True
        if package == self._own_package:
            return False
        # Built-in modules have no place, and a namespace package has several.
        places = [spec.origin] if spec.has_location and spec.origin else spec.submodule_search_locations or []
        return all(
            place.startswith(self._library_folders)
            and not place.startswith(self._own_folders)
            and place not in self._own_files
            for place in places
        )

    def own_namesakes(self, names: Set[str], folders: Iterable[str]) -> dict[str, str]:
        """Those of the names that an import would now find among the user's code in these folders, and where."""
        present: set[str] = set()
        for folder in folders:
            if not self.is_library_folder(folder):
                with suppress(OSError):
                    present.update(entry.name.partition(".")[0] for entry in Path(folder).iterdir())
        specs = map(PathFinder.find_spec, (present & names) - {"__main__", *sys.builtin_module_names})
        return {spec.name: spec.origin for spec in specs if spec and spec.origin and not self.is_library(spec)}


def _installed_from_a_path(site_folder: Path) -> Iterator[str]:
    """The files of distributions that came from a folder, a file or a repository, and not from an index."""
    for record in site_folder.glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError):
            # Conda's packages keep the record of the folder that they were built in.
            installer = record.with_name("INSTALLER")
            if installer.exists() and installer.read_text().strip() == "conda":
                continue
            source = json.loads(record.read_bytes())
            if "vcs_info" in source or source.get("url", "").startswith("file:"):
                rows = csv.reader(record.with_name("RECORD").read_text(encoding="utf-8").splitlines())
                yield from (f"{site_folder}/{row[0]}" for row in rows if row)
