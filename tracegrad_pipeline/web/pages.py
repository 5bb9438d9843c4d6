"""Server-rendered pages. They need no script, and load nothing from elsewhere."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Form
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from pydantic import BaseModel

from tracegrad_pipeline.errors import InvalidInput, NotFound, TracegradError
from tracegrad_pipeline.reports import shadow as wording
from tracegrad_pipeline.reports.model import session_url
from tracegrad_pipeline.reports.pages import environment
from tracegrad_pipeline.shadow.labels import VALUES, Mark
from tracegrad_pipeline.shadow.marking import mark_sample, read_report
from tracegrad_pipeline.shadow.request import DEFAULT_K, MAX_K, agent_name, is_safe, require_safe
from tracegrad_pipeline.shadow.sampling import RECENT, BucketSummary, StepHistory
from tracegrad_pipeline.shadow.storage import batch_ids, load_batch
from tracegrad_pipeline.store.settings import load_settings
from tracegrad_pipeline.web.service import Backend, Project, launch, status_of

router = APIRouter(prefix="/ui", include_in_schema=False)
_PAGES = environment("tracegrad_pipeline.web")
_BINS = 10
_LISTED_BATCHES = 30


class ReplayForm(BaseModel):
    step: str
    bucket: str = ""
    model: str = ""
    agent: str = ""
    prompt_template: str = ""
    mode: str = "rendered"
    k: str = str(DEFAULT_K)
    tools: str = "live"


@dataclass(frozen=True)
class StepCard:
    name: str
    allowed: bool
    buckets: list[BucketSummary]
    problem: str | None = None


def page(name: str, status: int = 200, **values: object) -> HTMLResponse:
    return HTMLResponse(_PAGES.get_template(name).render(values), status)


@router.get("")
def steps(backend: Backend, store: Project) -> Response:
    settings = load_settings(store.root)
    safe_agents = settings.replay.safe_agents
    configured = {step.agent or name for name, step in settings.steps.items()}
    agents = sorted(set(backend.agent_names()) - configured)

    def card(name: str) -> StepCard:
        allowed = is_safe(settings.step(name).agent or name, safe_agents)
        try:
            return StepCard(name, allowed, StepHistory(backend, store, settings, name).recent_buckets())
        except (NotFound, InvalidInput) as error:
            return StepCard(name, allowed, [], str(error))

    return page(
        "steps.html",
        steps=[card(name) for name in [*settings.steps, *(each for each in agents if is_safe(each, safe_agents))]],
        other_agents=[each for each in agents if not is_safe(each, safe_agents)],
        batches=[load_batch(store, batch_id) for batch_id in reversed(batch_ids(store)[-_LISTED_BATCHES:])],
        recent=RECENT,
    )


@router.get("/steps/{step}")
def one_step(step: str, backend: Backend, store: Project) -> Response:
    settings = load_settings(store.root)
    history = StepHistory(backend, store, settings, step)
    card = StepCard(step, is_safe(history.agent, settings.replay.safe_agents), history.recent_buckets())
    return page("steps.html", steps=[card], other_agents=[], batches=[], recent=RECENT)


def _form_page(backend: Backend, store: Project, form: ReplayForm, error: TracegradError | None = None) -> Response:
    settings = load_settings(store.root)
    step = settings.step(form.step)
    require_safe([step.agent or form.step], settings.replay.safe_agents)
    try:
        buckets = StepHistory(backend, store, settings, form.step).recent_buckets()
    except TracegradError:
        if error is None:
            raise
        buckets = []  # What was typed is shown again even while Kitaru is down.
    return page(
        "new.html",
        status_of(error) if error else 200,
        form=form,
        step=step,
        error=error and str(error),
        buckets=buckets,
        agents=[agent_name(each) for each in settings.replay.safe_agents],
        max_k=MAX_K,
    )


@router.get("/replays/new")
def new_replay(step: str, backend: Backend, store: Project) -> Response:
    return _form_page(backend, store, ReplayForm(step=step))


@router.post("/replays/new")
def start_replay(form: Annotated[ReplayForm, Form()], backend: Backend, store: Project) -> Response:
    given: dict[str, object] = {name: value.strip() or None for name, value in form.model_dump().items()}
    # Browsers send a text area's line ends as CRLF.
    given["prompt_template"] = given["prompt_template"] and form.prompt_template.replace("\r\n", "\n")
    given["bucket"] = dict(parse_qsl(form.bucket, keep_blank_values=True)) or None
    try:
        return RedirectResponse(f"/ui/replays/{launch(backend, store, given)}", 303)
    except TracegradError as error:
        return _form_page(backend, store, form, error)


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


@router.get("/replays/{run_id}")
def replay_report(run_id: str, backend: Backend, store: Project) -> Response:
    report = read_report(backend, store, run_id)
    confidences: dict[str, Iterable[float | None]] = {
        "recorded": [row.recorded_confidence for row in report.rows],
        "candidate": report.confidence_distribution,
    }
    return page(
        "batch.html",
        report=report,
        plot=_histogram(confidences),
        wording=wording,
        marks=VALUES,
        link=session_url,
    )


@router.post("/replays/{run_id}/marks")
def mark(
    run_id: str,
    session_id: Annotated[str, Form()],
    mark: Annotated[Mark, Form()],
    backend: Backend,
    store: Project,
) -> Response:
    mark_sample(backend, store, run_id, session_id, mark)
    return RedirectResponse(f"/ui/replays/{run_id}#{session_id}", 303)
