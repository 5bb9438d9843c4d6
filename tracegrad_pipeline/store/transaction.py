"""Changing several files together, so that a full disk changes none and a kill is made good by the next command."""

import hashlib
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from tracegrad_pipeline.files import stage, through_symlink
from tracegrad_pipeline.records import Record, StoredRecord
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record

LOCK = "apply"


class _Step(Record):
    target: str
    staged: str | None
    """None deletes the target."""
    before: str | None


class _Journal(StoredRecord):
    steps: list[_Step]


def _journal_path(store: Store) -> Path:
    return store.folder / "apply-journal.json"


def _state(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None


def _finish(store: Store, journal: _Journal) -> None:
    """Only renames and deletions are left, and they need no room."""
    first = journal.steps[0]
    # The first step is the point of no return. If its file has been edited before that, all are given up.
    abandoned = first.staged and Path(first.staged).exists() and _state(Path(first.target)) != first.before
    for step in journal.steps:
        target, staged = Path(step.target), step.staged and Path(step.staged)
        if not abandoned and _state(target) == step.before:
            if not staged:
                target.unlink(missing_ok=True)
            elif staged.exists():
                staged.replace(target)
        if staged:
            staged.unlink(missing_ok=True)
    _journal_path(store).unlink()


def commit(store: Store, changes: Mapping[Path, bytes | None]) -> None:
    """Call it with `LOCK` held."""
    with ExitStack() as undo:
        steps = []
        for path, content in changes.items():
            staged = None if content is None else stage(path, content)
            if staged:
                undo.callback(staged.unlink, missing_ok=True)
            steps.append(_Step(target=str(through_symlink(path)), staged=staged and str(staged), before=_state(path)))
        journal = _Journal(steps=steps)
        store.write(_journal_path(store), journal)
        undo.pop_all()
    _finish(store, journal)


def recover(store: Store) -> None:
    if _journal_path(store).exists():
        with store.locked(LOCK):
            if journal := read_record(_journal_path(store), _Journal):
                _finish(store, journal)
