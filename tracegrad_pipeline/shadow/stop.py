"""Stopping a batch, from any process, so that nothing new starts and no sample is lost."""

from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Literal

from tracegrad_pipeline import errors
from tracegrad_pipeline.model.messages import for_a_page
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.storage import load_batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record


class NoWorker(errors.Refusal):
    pass


# The most specific first.
_KINDS: dict[str, type[errors.TracegradError]] = {
    "no_worker": NoWorker,
    "forbidden": errors.Forbidden,
    "not_found": errors.NotFound,
    "invalid": errors.InvalidInput,
    "refused": errors.Refusal,
    "unavailable": errors.BackendUnavailable,
    "rejected": errors.BackendError,
}


class Stop(StoredRecord):
    """While a process runs the batch, this tells it to stop. Afterwards it says why it did."""

    reason: Literal["cancelled", "interrupted", "failed"]
    detail: str = ""
    page_detail: str = ""
    """The same, as a page words it."""
    kind: str = "refused"
    """Of the error, so that another process can raise it again."""

    def error(self, batch_id: str) -> errors.TracegradError:
        message = f"{batch_id} was {self.reason}. {self.detail}".rstrip() + " Asking again resumes it."
        error = _KINDS.get(self.kind, errors.TracegradError)(self.detail if self.reason == "failed" else message)
        error.message = self.page_detail or error.message
        return error


def failure(error: Exception) -> Stop:
    kind = next((name for name, each in _KINDS.items() if isinstance(error, each)), "other")
    return Stop(reason="failed", detail=str(error), page_detail=for_a_page(error), kind=kind)


def _path(store: Store, batch_id: str) -> Path:
    return store.home("batch", batch_id) / "stop.json"


def read_stop(store: Store, batch_id: str) -> Stop | None:
    try:
        return read_record(_path(store, batch_id), Stop)
    except errors.StoreError:
        return Stop(reason="interrupted")


def record_stop(store: Store, batch_id: str, stop: Stop) -> None:
    """The first reason stands."""
    if read_stop(store, batch_id) is None:
        store.write(_path(store, batch_id), stop)


def clear_stop(store: Store, batch_id: str) -> None:
    _path(store, batch_id).unlink(missing_ok=True)


def starting(store: Store, batch_id: str) -> AbstractContextManager[None]:
    """Held from looking for a stop until the replay is ordered, so that whoever stops the batch finds that replay."""
    return store.locked(f"starting-{batch_id}")


def withdraw_queued(backend: ShadowBackend, batch: Batch) -> None:
    """Cancel the replays that wait for a worker. One that is running is left to finish: it could not run again."""
    replays = backend.batch_replays(batch, [each.session_id for each in batch.samples if each.outcome is None])
    tasks = backend.agent_tasks([each.job_id for each in replays.values() if each.job_id and not each.settled])
    backend.cancel_jobs([job_id for job_id, task in tasks.items() if task.queued])


def halt(backend: ShadowBackend, store: Store, batch_id: str, stop: Stop) -> bool:
    """Returns whether Kitaru could be told too. If not, the few replays that it has queued may still start."""
    record_stop(store, batch_id, stop)
    with suppress(errors.BackendError), starting(store, batch_id):
        withdraw_queued(backend, load_batch(store, batch_id))
        return True
    return False
