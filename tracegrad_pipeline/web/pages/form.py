"""The form that starts a batch. Whatever goes wrong, it comes back with all that was typed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse, Response
from pydantic import BaseModel

from tracegrad_pipeline.errors import Forbidden, InvalidInput, NotFound, Refusal, TracegradError
from tracegrad_pipeline.model.messages import NeedsBaseline
from tracegrad_pipeline.model.steps import Step
from tracegrad_pipeline.ports import Silent
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.shadow.batch_plan import Draft, draft_batch, open_batch, read_request
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.progress import is_running
from tracegrad_pipeline.shadow.request import DEFAULT_K, MAX_K, agent_name, require_safe
from tracegrad_pipeline.shadow.samples import NoLabels
from tracegrad_pipeline.shadow.start_warnings import doubts
from tracegrad_pipeline.shadow.stop import NoWorker
from tracegrad_pipeline.shadow.storage import sound_batches
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import load_settings
from tracegrad_pipeline.web.pages.preview import Preview, preview_of
from tracegrad_pipeline.web.pages.steps import StepCard, step_card
from tracegrad_pipeline.web.pages.templates import batch_url, bucket_value, page
from tracegrad_pipeline.web.service import Backend, Project, Running, status_of

router = APIRouter()


class ReplayForm(BaseModel):
    step: str
    bucket: str = ""
    model: str = ""
    agent: str = ""
    prompt_template: str = ""
    baseline_template: str = ""
    mode: str = "rendered"
    k: str = str(DEFAULT_K)
    tools: str = "live"
    preview: str = ""
    confirmed: str = ""

    @property
    def selector(self) -> dict[str, str]:
        return dict(parse_qsl(self.bucket, keep_blank_values=True))

    @property
    def given(self) -> dict[str, object]:
        typed = self.model_dump(include={"step", "model", "agent", "mode", "k", "tools"})
        given = {name: value.strip() or None for name, value in typed.items()} | {"bucket": self.selector or None}
        if self.prompt_template.strip():
            # Browsers send a text area's line ends as CRLF.
            given |= {"prompt_template": self.prompt_template.replace("\r\n", "\n"), "mode": "rerender"}
        if self.baseline_template.strip():
            given |= {"baseline_template": self.baseline_template.replace("\r\n", "\n")}
        return given


class Unconfirmed(Exception):
    def __init__(self, batch: Batch, questions: Sequence[str]) -> None:
        self.questions = questions
        # So that a yes holds for this request and these doubts alone.
        self.answer = digest([batch.request.model_dump(), questions])


@dataclass
class FormView:
    """Filled in as far as the settings and Kitaru allow."""

    form: ReplayForm
    error: TracegradError | None = None
    asking: Unconfirmed | None = None
    step: Step = field(default_factory=Step)
    agents: list[str] = field(default_factory=list)
    card: StepCard | None = None
    draft: Draft | None = None
    preview: Preview | None = None
    worker_problems: list[str] = field(default_factory=list)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except TracegradError as error:
            self.error = self.error or error

    def read_step(self, backend: ShadowBackend, store: Store) -> None:
        settings = load_settings(store.root)
        self.step = settings.step(self.form.step)
        self.agents = [agent_name(each) for each in settings.replay.safe_agents]
        require_safe([self.step.agent or self.form.step], settings.replay.safe_agents)
        self.card = step_card(backend, store, settings, self.form.step)
        if self.card.problem:
            raise self.card.problem

    def read_samples(self, backend: ShadowBackend, store: Store, *, previewing: bool) -> None:
        if previewing:
            try:
                self.draft = draft_batch(backend, store, read_request(store, self.form.given))
                self.preview = preview_of(self.draft)
            except Refusal as error:
                self.error = self.error or error
        if self.draft is None and self.card and self.card.labelled:
            # The variables do not depend on the candidate, so they can be shown beside a mistake in it.
            newest = {"step": self.form.step, "bucket": self.form.selector or None, "k": 1}
            with suppress(InvalidInput):
                self.draft = draft_batch(backend, store, read_request(store, newest))
        if self.draft:
            self.worker_problems = backend.worker_problems(self.draft.batch.agent, self.draft.batch.evaluators)
            self.draft.grader.require_commands()

    @property
    def needs_baseline(self) -> bool:
        return isinstance(self.error, NeedsBaseline)

    @property
    def refusal(self) -> object:
        """Where the error's own words name a command, the page has a note or a button of its own."""
        if isinstance(self.error, NoWorker):
            return "Nothing was started, because no worker is there."
        return "That bucket has no labelled session to replay." if isinstance(self.error, NoLabels) else self.error

    def response(self) -> Response:
        return page("new.html", status_of(self.error) if self.error else 200, view=self, max_k=MAX_K)


@router.get("/replays/new")
def new_replay(backend: Backend, store: Project, step: str = "") -> Response:
    if not step:
        return RedirectResponse("/ui")
    view = FormView(ReplayForm(step=step))
    with view.noting_errors():
        view.read_step(backend, store)
        if view.card and view.card.labelled and not view.card.buckets[0].labels:
            view.form.bucket = bucket_value(view.card.labelled.bucket)
        view.read_samples(backend, store, previewing=False)
    if isinstance(view.error, Forbidden | NotFound):
        raise view.error  # Nothing has been typed yet, and nothing that could be would help.
    return view.response()


def _open(backend: ShadowBackend, store: Store, form: ReplayForm) -> Batch:
    def approve(batch: Batch) -> None:
        asking = Unconfirmed(batch, doubts(batch, sound_batches(store)))
        if asking.questions and form.confirmed != asking.answer and not (batch.id and is_running(store, batch.id)):
            raise asking

    return open_batch(backend, store, read_request(store, form.given), Silent(), approve)


@router.post("/replays/new")
def submit(form: Annotated[ReplayForm, Form()], backend: Backend, store: Project, jobs: Running) -> Response:
    view = FormView(form)
    if not form.preview:
        try:
            batch = _open(backend, store, form)
            jobs.start(batch.id)
            return RedirectResponse(batch_url(batch.id), 303)
        except Unconfirmed as asking:
            view.asking = asking
        except TracegradError as error:
            view.error = error
    with view.noting_errors():
        view.read_step(backend, store)
        view.read_samples(backend, store, previewing=True)
    return view.response()
