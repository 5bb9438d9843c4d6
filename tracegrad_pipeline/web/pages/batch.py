"""A batch's page: its progress, its answers, and the buttons that cancel, resume and mark."""

from collections.abc import Callable, Iterable
from typing import Annotated

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse, Response

from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.shadow.batch_plan import require_still_safe
from tracegrad_pipeline.shadow.labels import VALUES, Mark, Marks
from tracegrad_pipeline.shadow.marks import mark_sample, read_marks, whole_answer
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.progress import read_progress
from tracegrad_pipeline.shadow.report import build_report
from tracegrad_pipeline.shadow.stop import Stop, halt
from tracegrad_pipeline.shadow.storage import load_batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.web.pages.templates import PAGES, batch_url, page
from tracegrad_pipeline.web.service import Backend, Project, Running, status_of

router = APIRouter()
_BINS = 10


def _histogram(series: dict[str, Iterable[float | None]]) -> dict[str, object] | None:
    known = {name: [value for value in values if value is not None] for name, values in series.items()}
    everything = [value for values in known.values() for value in values]
    if not everything:
        return None
    low, high = min(0, *everything), max(1, *everything)
    counts = {name: [0] * _BINS for name in known}
    for name, values in known.items():
        for value in values:
            counts[name][min(_BINS - 1, int(round((value - low) / (high - low) * _BINS, 9)))] += 1
    return {"low": low, "high": high, "counts": counts, "tallest": max(map(max, counts.values()))}


def _batch_page(backend: ShadowBackend, store: Store, batch_id: str, error: TracegradError | None = None) -> Response:
    """What the store holds is shown even while Kitaru is down."""
    progress = read_progress(store, batch_id)
    batch, marks, worker_problems, unreachable = progress.batch, Marks(), [], None
    try:
        marks = read_marks(backend, [batch])
        if not batch.finished:
            worker_problems = backend.worker_problems(batch.agent, batch.evaluators)
    except TracegradError as trouble:
        unreachable = trouble
    report = build_report(progress, marks)
    confidences: dict[str, Iterable[float | None]] = {
        "recorded": [row.recorded_confidence for row in report.rows],
        "candidate": report.confidence_distribution,
    }
    return page(
        "batch.html",
        status_of(error) if error else 200,
        report=report,
        progress=progress,
        error=error,
        unreachable=unreachable,
        worker_problems=worker_problems,
        plot=_histogram(confidences),
        marks=VALUES,
    )


def _after(action: Callable[[], None], backend: ShadowBackend, store: Store, batch_id: str, at: str = "") -> Response:
    try:
        action()
    except TracegradError as error:
        return _batch_page(backend, store, batch_id, error)
    return RedirectResponse(batch_url(batch_id) + at, 303)


@router.get("/batch.js")
def script() -> Response:
    return Response(PAGES.get_template("batch.js").render(), media_type="text/javascript")


@router.get("/replays/{run_id}")
def show(run_id: str, backend: Backend, store: Project) -> Response:
    return _batch_page(backend, store, run_id)


@router.post("/replays/{run_id}/cancel")
def cancel(run_id: str, backend: Backend, store: Project) -> Response:
    def action() -> None:
        if not load_batch(store, run_id).finished:
            halt(backend, store, run_id, Stop(reason="cancelled"))

    return _after(action, backend, store, run_id)


@router.post("/replays/{run_id}/resume")
def resume(run_id: str, backend: Backend, store: Project, jobs: Running) -> Response:
    def action() -> None:
        require_still_safe(store, load_batch(store, run_id))
        jobs.start(run_id)

    return _after(action, backend, store, run_id)


@router.post("/replays/{run_id}/marks")
def mark(
    run_id: str, session_id: Annotated[str, Form()], mark: Annotated[Mark, Form()], backend: Backend, store: Project
) -> Response:
    return _after(
        lambda: mark_sample(backend, store, run_id, session_id, mark), backend, store, run_id, f"#{session_id}"
    )


@router.get("/replays/{run_id}/answers/{session_id}")
def answer(run_id: str, session_id: str, backend: Backend, store: Project) -> Response:
    text = whole_answer(backend, store, run_id, session_id)
    return page("answer.html", run_id=run_id, text=text)
