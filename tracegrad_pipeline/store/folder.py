"""The .tracegrad folder. The optimiser shares it, so our files have names of their own."""

import heapq
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput, NotFound, StoreError
from tracegrad_pipeline.files import write_atomically
from tracegrad_pipeline.model.run import Run, verification_prefix
from tracegrad_pipeline.model.verdict import Excerpts, Verification, VerificationSummary
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.rules.gate import Summary
from tracegrad_pipeline.store.formats import read_record, require_replaceable, serialised
from tracegrad_pipeline.text import listing

_FOLDERS = {"run": "runs", "batch": "batches"}
RUN_FILE = "pipeline-run.json"
OPTIMISER_FILE = "proposal.json"
_FOUND_FILE = "latest-run.json"


class _Found(StoredRecord):
    run_id: str
    newest: str
    """It is the latest until another is made."""


def project_root() -> Path:
    root = Path(os.environ.get("TRACEGRAD_PROJECT") or ".").resolve()
    if not root.is_dir():
        raise InvalidInput(f"TRACEGRAD_PROJECT names {root}, which is not a folder.")
    return root


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / ".tracegrad"
        self.dagster_locks = self.folder / "locks" / "dagster"

    def prepare(self) -> None:
        """It holds recorded sessions, so it is for its owner alone, and never for git."""
        ignore = self.folder / ".gitignore"
        if not ignore.exists():
            write_atomically(ignore, b"*\n")
        if self.folder.stat().st_mode & 0o077:
            with suppress(PermissionError):  # It is another user's, who has chosen to share it.
                self.folder.chmod(0o700)

    def write(self, path: Path, record: StoredRecord, *, durable: bool = True) -> None:
        self.prepare()
        require_replaceable(path)
        write_atomically(path, serialised(record), durable=durable)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """The system releases the lock when its process dies, however it dies."""
        from filelock import FileLock  # Slow to import, and reading needs no lock.

        self.prepare()
        with FileLock(self.folder / "locks" / f"{name}.lock"):
            yield

    def home(self, kind: str, identifier: str) -> Path:
        """The folder of a run or batch. Ids come from flags, URLs and Dagster, so none is trusted as a path."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", identifier):
            raise InvalidInput(f"{identifier!r} is not a {kind} id. Use letters, digits, - and _, as in {kind}-0001.")
        return self.folder / _FOLDERS[kind] / identifier

    def names(self, kind: str) -> list[str]:
        parent = self.folder / _FOLDERS[kind]
        return [entry.name for entry in parent.iterdir()] if parent.is_dir() else []

    def allocate(self, kind: str) -> str:
        """The next id in sequence; making its folder is what claims it."""
        self.prepare()
        while True:
            taken = [int(match[1]) for name in self.names(kind) if (match := re.fullmatch(rf"{kind}-(\d+)", name))]
            identifier = f"{kind}-{max(taken, default=0) + 1:04d}"
            with suppress(FileExistsError):
                self.home(kind, identifier).mkdir(parents=True)
                return identifier

    def run_ids(self) -> list[str]:
        """Ours and the optimiser's."""
        return self.ids("run", RUN_FILE, OPTIMISER_FILE)

    def ids(self, kind: str, *files: str) -> list[str]:
        """Of the folders that hold one of these files, oldest first."""
        parent = str(self.folder / _FOLDERS[kind])
        born = {}
        for name in self.names(kind):
            for file in files:
                with suppress(OSError):
                    born[name] = os.stat(f"{parent}/{name}/{file}").st_mtime  # noqa: PTH116 - a Path for each of 1,000 runs is slow
        numbered = sorted(
            (name for name in born if re.fullmatch(rf"{kind}-\d+", name)), key=lambda name: (len(name), name)
        )
        # Those named in the Dagster UI have no number, so their files' times place them.
        return list(
            heapq.merge(numbered, sorted(born.keys() - set(numbered), key=born.__getitem__), key=born.__getitem__)
        )

    def choose_run(self, run_id: str | None) -> str:
        if run_id is not None and any((self.home("run", run_id) / f).exists() for f in (RUN_FILE, OPTIMISER_FILE)):
            return run_id
        known = self.run_ids()
        if not known:
            raise NotFound("This project has no run yet. Make one: tracegrad verify --candidate FILE --base GIT_REF")
        if run_id is not None:
            raise NotFound(f"There is no run '{run_id}'. The latest: {listing(known[-10:])}.")
        found = read_record(self.folder / _FOUND_FILE, _Found)
        return found.run_id if found and found.newest == known[-1] and found.run_id in known else known[-1]

    def make_latest(self, run_id: str) -> None:
        """A run that a command has found counts as if it had just made it."""
        if self.choose_run(None) != run_id:
            self.write(self.folder / _FOUND_FILE, _Found(run_id=run_id, newest=self.run_ids()[-1]))

    def run(self, run_id: str) -> Run | None:
        return read_record(self.home("run", run_id) / RUN_FILE, Run)

    def save_run(self, run: Run) -> None:
        self.write(self.home("run", run.id) / RUN_FILE, run)

    def asset_path(self, run_id: str, asset: str) -> Path:
        return self.home("run", run_id) / "pipeline-assets" / f"{asset}.json"

    def verification_path(self, verification_id: str) -> Path:
        return self.folder / "verification" / f"{verification_id}.json"

    def verifications(self, candidate_hash: str, model: type[Summary]) -> list[Summary]:
        """Every verification of this exact text, oldest attempt first."""
        paths = (self.folder / "verification").glob(f"{verification_prefix(candidate_hash)}*.json")
        records = filter(None, (read_record(path, model) for path in paths))
        exact = [record for record in records if record.result.candidate_prompt_hash == candidate_hash]
        return sorted(exact, key=lambda record: record.attempted_at)

    def save_verification(self, verification: Verification) -> None:
        self.write(self.verification_path(verification.id), verification)

    def recent_verifications(self, count: int) -> list[VerificationSummary]:
        """Any that is damaged is passed over."""
        found = []
        for path in heapq.nlargest(count, (self.folder / "verification").glob("*.json"), key=os.path.getmtime):
            with suppress(StoreError):
                found.append(read_record(path, VerificationSummary))
        return list(filter(None, found))

    def excerpts_path(self, verification_id: str) -> Path:
        return self.folder / "excerpts" / f"{verification_id}.json"

    def excerpts(self, verification_id: str) -> Excerpts:
        return read_record(self.excerpts_path(verification_id), Excerpts) or Excerpts(by_session={})

    def save_excerpts(self, verification_id: str, excerpts: Excerpts) -> None:
        self.write(self.excerpts_path(verification_id), excerpts)
