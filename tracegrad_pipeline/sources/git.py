"""A file as a git ref has it, and the files that git tracks."""

import subprocess
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import decode_text
from tracegrad_pipeline.text import one_line


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["git", "-C", folder, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise InvalidInput("git is not installed. Install it, or name a copy of the earlier file.") from None


def read_at(file: Path, ref: str) -> str:
    file = file.resolve()
    shown = _git(file.parent, "cat-file", "blob", "--end-of-options", f"{ref}:./{file.name}")
    if shown.returncode:
        said = one_line(shown.stderr.decode(errors="replace")).removeprefix("fatal: ").rstrip(".")
        raise InvalidInput(
            f"git has no {file.name} at '{ref}' ({said}). Check the ref; in a shallow clone, fetch it first."
        )
    return decode_text(shown.stdout, f"{file.name} at {ref}")


def tracked_files(folder: Path) -> list[Path] | None:
    """Those that are not ignored, or None outside a repository."""
    listed = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = listed.stdout.decode(errors="surrogateescape").split("\0")[:-1]
    return None if listed.returncode else [folder / name for name in names]


def main_branch(folder: Path) -> str:
    found = (name for name in ("main", "master") if not _git(folder, "rev-parse", "--verify", "-q", name).returncode)
    return next(found, "HEAD")
