"""Reading a batch with today's marks, and making marks."""

from collections.abc import Sequence
from itertools import islice
from uuid import UUID

from tracegrad_pipeline.errors import InvalidInput, NotFound, Refusal
from tracegrad_pipeline.shadow.answers import answer_text
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.shadow.labels import Mark, Marks, ProductionSession
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.progress import read_progress
from tracegrad_pipeline.shadow.report import ShadowReport, build_report, queue_url
from tracegrad_pipeline.shadow.samples import StepHistory
from tracegrad_pipeline.shadow.storage import load_batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import load_settings


def read_marks(backend: ShadowBackend, batches: Sequence[Batch]) -> Marks:
    answered = [batch for batch in batches if batch.markable]
    return backend.batch_marks(*answered) if answered else Marks()


def read_report(backend: ShadowBackend, store: Store, batch_id: str | None) -> ShadowReport:
    progress = read_progress(store, batch_id)
    return build_report(progress, read_marks(backend, [progress.batch]))


def whole_answer(backend: ShadowBackend, store: Store, batch_id: str, session_id: str) -> str:
    """Of a sample or of its replay. The store keeps only the beginning of a long one."""
    batch = load_batch(store, batch_id)
    if session_id in (*batch.markable, *(sample.session_id for sample in batch.samples)):
        for recording in backend.recordings([session_id]):
            return answer_text(recording.output, load_settings(store.root).step(batch.request.step))
    raise NotFound(f"Session {session_id} is not one of {batch_id}, or was deleted in Kitaru.")


def mark_sample(backend: ShadowBackend, store: Store, batch_id: str, session_id: str, mark: Mark) -> None:
    """An answer can be marked as soon as it is there, which may be long before the batch has its queue."""
    if session_id not in load_batch(store, batch_id).markable:
        raise NotFound(f"Session {session_id} is not an answer of {batch_id}.")
    with store.locked(f"marks-{batch_id}"):
        backend.mark(session_id, mark)


def queue_answers(backend: ShadowBackend, store: Store, batch: Batch) -> str:
    """The batch's queue, with the marks that were made while it ran, so that Kitaru does not ask for them again."""
    with store.locked(f"marks-{batch.id}"):
        queue_id = backend.open_batch_queue(batch)
        for session_id, mark in backend.batch_marks(batch).sessions.items():
            if session_id in batch.markable:
                backend.mark_in_queue(queue_id, session_id, mark)
    return queue_id


def mark_session(backend: ShadowBackend, session: UUID, mark: Mark, *, whole_run: bool) -> None:
    run_id = None
    if whole_run:
        run_id = next((each.run_id for each in backend.executions([str(session)])), None)
        if run_id is None:
            raise Refusal(f"Session {session} names no run. Give it a run_id with attach_context, or drop --whole-run.")
    backend.mark(str(session), mark, run_id)


def queue_production(
    backend: ShadowBackend, store: Store, step: str, count: int
) -> tuple[str, list[ProductionSession]]:
    """Put a step's newest unlabelled sessions in a queue, and return its address."""
    dashboard_url = backend.server().dashboard_url
    history = StepHistory(backend, store, load_settings(store.root), step)
    unlabelled = list(islice((execution for execution, label in history.newest_first() if label is None), count))
    if not unlabelled:
        raise InvalidInput(f"Step '{step}' has no unlabelled production session.")
    queue_id = backend.open_production_queue(history.agent_id, [each.session.id for each in unlabelled])
    return queue_url(dashboard_url, history.agent_id, queue_id), unlabelled
