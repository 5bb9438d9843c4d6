"""Shadow batches in the store. Nothing here is read by the apply gate."""

from collections.abc import Iterator
from contextlib import suppress

from tracegrad_pipeline.errors import InvalidInput, NotFound, StoreError
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record, require_replaceable
from tracegrad_pipeline.text import listing

_FILE = "batch.json"


def find_batch(store: Store, batch_id: str) -> Batch | None:
    path = store.home("batch", batch_id) / _FILE
    try:
        return read_record(path, Batch)
    except StoreError as error:
        require_replaceable(path)
        # Unlike a run, a batch cannot be found again in Kitaru.
        raise StoreError(
            f"{path} is damaged or cut short. Restore it, or move its folder away. "
            "A new batch would replay its samples again."
        ) from error


def save_batch(store: Store, batch: Batch) -> None:
    store.write(store.home("batch", batch.id) / _FILE, batch)


def batch_ids(store: Store) -> list[str]:
    return store.ids("batch", _FILE)


def sound_batch(store: Store, batch_id: str) -> Batch | None:
    """None if it cannot be read, since one damaged file must not hide the other batches."""
    with suppress(StoreError, InvalidInput, OSError):
        return find_batch(store, batch_id)
    return None


def sound_batches(store: Store) -> Iterator[Batch]:
    """Oldest first."""
    return filter(None, (sound_batch(store, batch_id) for batch_id in batch_ids(store)))


def load_batch(store: Store, batch_id: str | None) -> Batch:
    """The latest by default."""
    for candidate in [batch_id] if batch_id else batch_ids(store)[-1:]:
        if batch := find_batch(store, candidate):
            return batch
    known = batch_ids(store)
    if not batch_id:
        raise NotFound("This project has no batch yet. Start one: tracegrad shadow start STEP")
    raise NotFound(f"There is no batch '{batch_id}'. The latest: {listing(known[-10:])}.")
