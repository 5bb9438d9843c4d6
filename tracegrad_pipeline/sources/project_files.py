"""The files of a project, with or without git."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from tracegrad_pipeline.sources import git

_ASIDE = re.compile(r"(tests?|testing|docs?|documentation|readme|changelog)([._-].*)?", re.IGNORECASE)


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = (
            []
            if "pyvenv.cfg" in names
            else [each for each in folders if not each.startswith(".") and each != "node_modules"]
        )
        yield from (Path(folder, name) for name in names)


def project_files(root: Path) -> Iterable[Path]:
    return git.tracked_files(root) or _walk(root)


def is_a_test_or_a_document(root: Path, file: Path) -> bool:
    """Such a file may quote a prompt, and is not where the agent reads it."""
    return any(map(_ASIDE.fullmatch, file.relative_to(root).parts))
