"""The JSON API and the metrics."""

from collections import Counter
from typing import Literal, get_args

import prometheus_client
from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Response
from pydantic import ConfigDict, Field

from tracegrad_pipeline.ports import Silent
from tracegrad_pipeline.records import Record, StrictRecord
from tracegrad_pipeline.shadow.batch import Grade
from tracegrad_pipeline.shadow.batch_plan import open_batch, read_request
from tracegrad_pipeline.shadow.marks import read_report
from tracegrad_pipeline.shadow.report import ShadowReport
from tracegrad_pipeline.shadow.request import DEFAULT_K, MAX_K, Mode, Selector, Tools, require_enabled
from tracegrad_pipeline.shadow.storage import batch_ids, sound_batches
from tracegrad_pipeline.store.settings import load_settings
from tracegrad_pipeline.web.service import Backend, Project, Running

router = APIRouter()


class CandidateBody(StrictRecord):
    model: str | None = None
    agent: str | None = None
    prompt_template: str | None = None
    baseline_template: str | None = None


class ReplayBody(StrictRecord):
    model_config = ConfigDict(defer_build=False)

    bucket: Literal["current"] | Selector = "current"
    candidate: CandidateBody = Field(default_factory=CandidateBody)
    mode: Mode | None = Field(None, description="rerender if there is a template, else rendered.")
    k: int = Field(DEFAULT_K, ge=1, le=MAX_K, strict=True)
    tools: Tools = "live"


class Launched(Record):
    status: Literal["completed"]
    run_id: str


class Problem(Record):
    detail: str


def _enabled(store: Project) -> None:
    require_enabled(load_settings(store.root).replay.safe_agents)


@router.post(
    "/steps/{step}/replay",
    dependencies=[Depends(_enabled)],
    responses={
        403: {"model": Problem, "description": "An agent is not in replay.safe_agents."},
        404: {"model": Problem, "description": "The step, agent or evaluator is unknown."},
        409: {
            "model": Problem,
            "description": "No worker is polling, the agent version cannot be replayed, or the batch was cancelled.",
        },
        422: {
            "model": Problem,
            "description": "The body is wrong, selects no single bucket with labels, or fits no sample.",
        },
    },
)
async def replay(step: str, body: ReplayBody, backend: Backend, store: Project, jobs: Running) -> Launched:
    """Launch a batch. Blocks until every sample has been attempted."""
    selected = body.bucket.model_dump(exclude_none=True) if isinstance(body.bucket, Selector) else None
    bucket = None if selected is None else {name: str(value) for name, value in selected.items()}
    given = (
        body.candidate.model_dump() | body.model_dump(include={"mode", "k", "tools"}) | {"step": step, "bucket": bucket}
    )
    batch = await run_sync(lambda: open_batch(backend, store, read_request(store, given), Silent()))
    await jobs.finish(batch.id)
    return Launched(status="completed", run_id=batch.id)


@router.get("/replays/{run_id}/report", responses={404: {"model": Problem}})
def report(run_id: str, backend: Backend, store: Project) -> ShadowReport:
    """Recomputed on every call, so it shows marks as they arrive."""
    return read_report(backend, store, run_id)


@router.get("/metrics", response_class=Response)
def metrics(store: Project) -> Response:
    """Counted from the store, so restarts and batches from the CLI or Dagster are all in it."""
    registry = prometheus_client.CollectorRegistry()
    batches = prometheus_client.Counter("vectorstep_replay_batches", "Batches launched.", registry=registry)
    steps = prometheus_client.Counter("vectorstep_replay_steps", "Samples attempted.", ["grade"], registry=registry)
    grades: Counter[str] = Counter()
    batches.inc(len(batch_ids(store)))
    for batch in sound_batches(store):
        grades.update(sample.outcome.grade for sample in batch.samples if sample.outcome)
    for grade in get_args(Grade):
        steps.labels(grade).inc(grades[grade])
    totals = registry.restricted_registry(["vectorstep_replay_batches_total", "vectorstep_replay_steps_total"])
    return Response(prometheus_client.generate_latest(totals), media_type=prometheus_client.CONTENT_TYPE_LATEST)
