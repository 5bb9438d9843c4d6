"""The steps, each with its buckets and with what it still needs before it can be replayed."""

from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Form
from fastapi.responses import Response

from tracegrad_pipeline.errors import BackendError, InvalidInput, NotFound, TracegradError
from tracegrad_pipeline.shadow.marks import queue_production
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.request import DEFAULT_K, is_safe
from tracegrad_pipeline.shadow.samples import RECENT, BucketSummary, StepHistory
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import SETTINGS_FILE, Settings, load_settings
from tracegrad_pipeline.web.pages.listing import list_batches
from tracegrad_pipeline.web.pages.templates import page
from tracegrad_pipeline.web.service import Backend, Project, status_of

router = APIRouter()
_LATEST_BATCHES = 5


@dataclass(frozen=True)
class StepCard:
    name: str
    agent: str
    allowed: bool
    buckets: list[BucketSummary] = field(default_factory=list)
    """The current one first."""
    problem: TracegradError | None = None

    @property
    def labelled(self) -> BucketSummary | None:
        """The newest bucket that has something to replay."""
        return next((each for each in self.buckets if each.labels), None)


def step_card(backend: ShadowBackend, store: Store, settings: Settings, name: str) -> StepCard:
    agent = settings.step(name).agent or name
    allowed = is_safe(agent, settings.replay.safe_agents)
    try:
        return StepCard(name, agent, allowed, StepHistory(backend, store, settings, name).recent_buckets())
    except (NotFound, InvalidInput) as error:
        return StepCard(name, agent, allowed, problem=error)


@router.get("")
def steps(backend: Backend, store: Project) -> Response:
    settings, cards, others, error = None, [], [], None
    try:
        settings = load_settings(store.root)
        configured = {step.agent or name for name, step in settings.steps.items()}
        agents = sorted(set(backend.agent_names()) - configured)
        others = [each for each in agents if not is_safe(each, settings.replay.safe_agents)]
        names = [*settings.steps, *(each for each in agents if each not in others)]
        cards = [step_card(backend, store, settings, name) for name in names]
    except TracegradError as trouble:
        error = trouble  # The batches are listed all the same, since one of them may need cancelling.
    return page(
        "steps.html",
        status_of(error) if error else 200,
        error=error,
        off=settings is not None and not settings.replay.safe_agents,
        settings_file=store.root / SETTINGS_FILE,
        steps=cards,
        other_agents=others,
        listing=list_batches(None if isinstance(error, BackendError) else backend, store, _LATEST_BATCHES),
        recent=RECENT,
    )


@router.get("/steps/{step}")
def one_step(step: str, backend: Backend, store: Project) -> Response:
    card = step_card(backend, store, load_settings(store.root), step)
    return page("step.html", status_of(card.problem) if card.problem else 200, step=card, recent=RECENT)


@router.post("/queue")
def queue(step: Annotated[str, Form()], backend: Backend, store: Project) -> Response:
    url, queued = queue_production(backend, store, step, DEFAULT_K)
    return page("queued.html", step=step, url=url, count=len(queued))
