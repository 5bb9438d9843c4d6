"""What the API and the pages share."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from fastapi import Depends, Request

from tracegrad_pipeline import errors
from tracegrad_pipeline.assets.shadow import batch_execution
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.kitaru.shadow import KitaruShadow
from tracegrad_pipeline.reports.progress import PlainObserver
from tracegrad_pipeline.shadow.planning import open_batch, read_request
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.store.folder import Store

_STATUSES: dict[type[errors.TracegradError], int] = {
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.InvalidInput: 422,
    errors.Refusal: 409,
    errors.BackendUnavailable: 503,
    errors.BackendError: 502,
}


def status_of(error: errors.TracegradError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)


def _store(request: Request) -> Store:
    store: Store = request.app.state.store
    return store


def _backend() -> Iterator[ShadowBackend]:
    with Connection() as connection:
        yield KitaruShadow(connection)


Project = Annotated[Store, Depends(_store)]
Backend = Annotated[ShadowBackend, Depends(_backend)]


def launch(backend: ShadowBackend, store: Store, given: Mapping[str, object]) -> str:
    """Returns the batch's id once every sample has been attempted."""
    observer = PlainObserver()
    batch = open_batch(backend, store, read_request(store, given), observer)
    batch_execution(store, batch.id).run(observer=observer)
    return batch.id
