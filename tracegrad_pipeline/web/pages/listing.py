"""The list of batches: what each tried, and what came of it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.shadow.labels import Marks
from tracegrad_pipeline.shadow.marks import read_marks
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.progress import progress_of
from tracegrad_pipeline.shadow.report import ShadowReport, build_report
from tracegrad_pipeline.shadow.storage import batch_ids, sound_batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.web.pages.templates import page
from tracegrad_pipeline.web.service import Backend, Project

router = APIRouter()
_PAGE = 30


@dataclass(frozen=True)
class Entry:
    report: ShadowReport
    created: datetime
    telling_line: str | None
    """The line of its template that the fewest other listed templates have."""


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry | None]
    """By id, newest first. None for a batch whose file is damaged."""
    marks_known: bool
    older: int | None
    """How many to skip for the next page, if there is one."""


def _lines(batch: Batch) -> list[str]:
    lines = (line.strip() for line in (batch.request.prompt_template or "").splitlines())
    return list(dict.fromkeys(filter(None, lines)))


def list_batches(backend: ShadowBackend | None, store: Store, count: int, skip: int = 0) -> Listing:
    ids = batch_ids(store)[::-1][skip:]
    batches = {batch_id: sound_batch(store, batch_id) for batch_id in ids[:count]}
    sound = list(filter(None, batches.values()))
    marks = None
    with suppress(TracegradError):
        marks = read_marks(backend, sound) if backend else None
    holders = Counter(line for lines in {tuple(_lines(batch)) for batch in sound} for line in lines)

    def entry(batch: Batch) -> Entry:
        report = build_report(progress_of(store, batch), marks or Marks())
        return Entry(report, batch.created, min(_lines(batch), key=holders.__getitem__, default=None))

    entries = {batch_id: batch and entry(batch) for batch_id, batch in batches.items()}
    return Listing(entries, marks is not None, skip + count if ids[count:] else None)


@router.get("/replays")
def batches(backend: Backend, store: Project, skip: Annotated[int, Query(ge=0)] = 0) -> Response:
    return page("batches.html", listing=list_batches(backend, store, _PAGE, skip))
