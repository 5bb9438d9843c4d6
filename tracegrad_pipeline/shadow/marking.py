"""Reading a batch with today's marks, and making marks."""

from itertools import islice
from uuid import UUID

from tracegrad_pipeline.errors import InvalidInput, NotFound, Refusal
from tracegrad_pipeline.shadow.labels import Execution, Mark, Marks
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.report import ShadowReport, build_report, queue_url
from tracegrad_pipeline.shadow.sampling import StepHistory
from tracegrad_pipeline.shadow.storage import load_batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import load_settings


def read_report(backend: ShadowBackend, store: Store, batch_id: str | None) -> ShadowReport:
    batch = load_batch(store, batch_id)
    return build_report(batch, backend.batch_marks(batch) if batch.markable else Marks())


def mark_sample(backend: ShadowBackend, store: Store, batch_id: str, session_id: str, mark: Mark) -> None:
    batch = load_batch(store, batch_id)
    if batch.queue_id is None or session_id not in batch.markable:
        raise NotFound(f"Session {session_id} is not in the marking queue of {batch_id}.")
    backend.mark_in_queue(batch.queue_id, session_id, mark)


def mark_session(backend: ShadowBackend, session: UUID, mark: Mark, *, whole_run: bool) -> None:
    run_id = None
    if whole_run:
        run_id = next((each.run_id for each in backend.executions([str(session)])), None)
        if run_id is None:
            raise Refusal(f"Session {session} names no run. Give it a run_id with attach_context, or drop --whole-run.")
    backend.mark(str(session), mark, run_id)


def queue_production(backend: ShadowBackend, store: Store, step: str, count: int) -> tuple[str, list[Execution]]:
    """Put a step's newest unlabelled sessions in a queue, and return its address."""
    dashboard_url = backend.server().dashboard_url
    history = StepHistory(backend, store, load_settings(store.root), step)
    unlabelled = list(islice((execution for execution, label in history.newest_first() if label is None), count))
    if not unlabelled:
        raise InvalidInput(f"Step '{step}' has no unlabelled production session.")
    queue_id = backend.open_production_queue(history.agent_id, [each.session.id for each in unlabelled])
    return queue_url(dashboard_url, history.agent_id, queue_id), unlabelled
