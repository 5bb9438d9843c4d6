"""What has been read from Kitaru and cannot change. Safe to delete; a bad entry is read again."""

import shutil
from contextlib import suppress
from typing import Generic

from tracegrad_pipeline.errors import StoreError
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import Stored, read_record

# Raise this when a reader changes what it makes of a session.
_CACHE_VERSION = 3


class Cache(Generic[Stored]):
    def __init__(self, store: Store, model: type[Stored]) -> None:
        self._store = store
        self._model = model
        self._folder = store.folder / "cache" / f"{model.__name__.lower()}-{_CACHE_VERSION}"

    def get(self, key: str) -> Stored | None:
        with suppress(StoreError):
            return read_record(self._folder / f"{key}.json", self._model)
        return None

    def put(self, key: str, record: Stored) -> None:
        # A full disk must not stop us from watching a run that is spending.
        with suppress(StoreError):
            self._store.write(self._folder / f"{key}.json", record, durable=False)


def drop_earlier_caches(store: Store) -> None:
    """They are never read again, and the first kept whole model settings, which could hold a token."""
    for folder in (store.folder / "cache").glob("*-*"):
        if folder.name.rpartition("-")[2] in map(str, range(1, _CACHE_VERSION)):
            shutil.rmtree(folder, ignore_errors=True)
