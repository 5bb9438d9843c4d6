"""What the API and the pages share."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import Depends, Request

from tracegrad_pipeline import errors
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.kitaru.shadow import KitaruShadow
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.web.jobs import Jobs, ShuttingDown

_STATUSES: dict[type[errors.TracegradError], int] = {
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.InvalidInput: 422,
    errors.Refusal: 409,
    errors.BackendUnavailable: 503,
    errors.BackendError: 502,
    ShuttingDown: 503,
}


def status_of(error: errors.TracegradError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def _jobs(request: Request) -> Jobs:
    jobs: Jobs = request.app.state.jobs
    return jobs


def _backend() -> Iterator[ShadowBackend]:
    with Connection() as connection:
        yield KitaruShadow(connection)


Project = Annotated[Store, Depends(_store)]
Backend = Annotated[ShadowBackend, Depends(_backend)]
Running = Annotated[Jobs, Depends(_jobs)]
