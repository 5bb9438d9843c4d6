"""Whether a process is running a batch. It holds a lock, which the system releases however the process ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.shadow.stop import Stop, clear_stop, read_stop
from tracegrad_pipeline.shadow.storage import load_batch
from tracegrad_pipeline.store.folder import Store

if TYPE_CHECKING:
    from filelock import BaseFileLock

# stopping: told to stop, and collecting the answers of samples that had started. dead: it ended without a word.
State = Literal["running", "stopping", "stopped", "dead", "completed"]


@dataclass(frozen=True)
class Progress:
    batch: Batch
    running: bool = False
    stop: Stop | None = None

    @property
    def state(self) -> State:
        if self.batch.finished:
            return "completed"
        if self.running:
            return "stopping" if self.stop else "running"
        return "stopped" if self.stop else "dead"


def batch_lock(store: Store, batch_id: str, *, reentrant: bool = True) -> "BaseFileLock":
    """Reentrant across threads, so that a command can hold it around the assets that take it."""
    from filelock import FileLock  # Slow to import, and reading a finished batch needs no lock.

    store.prepare()
    return FileLock(store.folder / "locks" / f"batch-{batch_id}.lock", is_singleton=reentrant, thread_local=False)


@contextmanager
def taken_up(store: Store, batch_id: str) -> Iterator[None]:
    """Start or resume. A second process waits here, and then finds the work done, or stopped since it asked."""
    lock = batch_lock(store, batch_id)
    if not lock.is_locked:
        clear_stop(store, batch_id)
    with lock:
        yield


def is_running(store: Store, batch_id: str) -> bool:
    from filelock import Timeout

    # One look at a time, or each would take the other for the batch's process.
    with store.locked("looking"):
        try:
            with batch_lock(store, batch_id, reentrant=False).acquire(blocking=False):
                return False
        except Timeout:
            return True


def progress_of(store: Store, batch: Batch) -> Progress:
    if batch.finished:
        return Progress(batch)
    running = is_running(store, batch.id)
    # Read again, since it may have finished just before that look.
    return Progress(load_batch(store, batch.id), running, read_stop(store, batch.id))


def read_progress(store: Store, batch_id: str | None) -> Progress:
    return progress_of(store, load_batch(store, batch_id))
