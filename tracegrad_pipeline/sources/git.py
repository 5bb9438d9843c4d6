"""A file as a git ref has it, what has changed since, and the files that git tracks."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import decode_text, read_text
from tracegrad_pipeline.text import one_line

# A hook sets these for the folder that it starts in, and they mislead git in any other.
_OF_ONE_FOLDER = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")
_EARLIER_VERSIONS = 10
_MOST_DELETED_FILES = 200


class Version(NamedTuple):
    ref: str
    text: str


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _OF_ONE_FOLDER}
    try:
        return subprocess.run(["git", "-C", folder, *arguments], capture_output=True, stdin=subprocess.DEVNULL, env=env)
    except FileNotFoundError:
        raise InvalidInput("git is not installed. Install it, or name a copy of the earlier file.") from None


def _names(listed: subprocess.CompletedProcess[bytes]) -> list[str]:
    return listed.stdout.decode(errors="surrogateescape").split("\0")[:-1]


def _blob(folder: Path, name: str) -> subprocess.CompletedProcess[bytes]:
    return _git(folder, "cat-file", "blob", "--end-of-options", name)


def _said(failed: subprocess.CompletedProcess[bytes]) -> str:
    return one_line(failed.stderr.decode(errors="replace")).removeprefix("fatal: ").rstrip(".")


def _changed(folder: Path, ref: str, kinds: str, *more: str) -> subprocess.CompletedProcess[bytes]:
    options = ["--name-only", "-z", "--no-renames", f"--diff-filter={kinds}", *more]
    return _git(folder, "diff", *options, "--end-of-options", ref, "--")


def _before_a_rename(file: Path, ref: str) -> str | None:
    """The deleted file that is most like it. Git itself knows a rename only once it is staged."""
    from rapidfuzz import fuzz, process  # Slow to import.

    texts = []
    deleted = [name for name in _names(_changed(file.parent, ref, "D")) if Path(name).suffix == file.suffix]
    for name in deleted[:_MOST_DELETED_FILES]:
        with suppress(InvalidInput):
            texts.append(decode_text(_blob(file.parent, f"{ref}:{name}").stdout, name))
    found = texts and process.extractOne(read_text(file), texts, scorer=fuzz.ratio, score_cutoff=50)
    return found[0] if found else None


def read_at(file: Path, ref: str) -> str:
    file = file.resolve()
    shown = _blob(file.parent, f"{ref}:./{file.name}")
    if not shown.returncode:
        return decode_text(shown.stdout, f"{file.name} at {ref}")
    if earlier := _before_a_rename(file, ref):
        return earlier
    raise InvalidInput(
        f"git has no {file.name} at '{ref}' ({_said(shown)}). Check the ref; in a shallow clone, fetch it first."
    )


def earlier_versions(file: Path, ref: str) -> Iterator[Version]:
    """The file at the ref, and as it was before each of its last commits. Outside a repository there are none."""
    file = file.resolve()
    with suppress(InvalidInput):
        options = [f"-{_EARLIER_VERSIONS}", "--format=%p", "--end-of-options", ref]
        log = _git(file.parent, "--literal-pathspecs", "log", *options, "--", file.name).stdout.decode().splitlines()
        for commit in [ref, *(parents[0] for parents in map(str.split, log) if parents)] if log else ():
            if not (shown := _blob(file.parent, f"{commit}:./{file.name}")).returncode:
                yield Version(commit, decode_text(shown.stdout, file.name))


def changed_files(folder: Path, ref: str) -> list[Path]:
    """In the working tree. An untracked file is among them only if it could be a deleted one under another name."""
    modified = _changed(folder, ref, "M", "--relative")
    if modified.returncode:
        raise InvalidInput(
            f"git cannot compare with '{ref}' ({_said(modified)}). Check the ref; in a shallow clone, fetch it first."
        )
    endings = {Path(name).suffix for name in _names(_changed(folder, ref, "D"))}
    added = _names(_changed(folder, ref, "A", "--relative"))
    new = _names(_git(folder, "ls-files", "-z", "--others", "--exclude-standard"))
    return sorted(
        folder / name for name in [*_names(modified), *added, *(each for each in new if Path(each).suffix in endings)]
    )


def tracked_files(folder: Path) -> list[Path] | None:
    """Those that are not ignored, or None outside a repository."""
    with suppress(InvalidInput):
        listed = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return None if listed.returncode else [folder / name for name in _names(listed)]
    return None


def main_branch(folder: Path) -> str:
    found = (name for name in ("main", "master") if not _git(folder, "rev-parse", "--verify", "-q", name).returncode)
    return next(found, "HEAD")
