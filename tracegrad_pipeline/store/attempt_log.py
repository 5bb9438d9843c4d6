"""The local record of each experiment's current attempt."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from tracegrad_pipeline.model.trial import Stop
from tracegrad_pipeline.rules.attempts import Attempt
from tracegrad_pipeline.store.folder import Store, read_record


class AttemptLog:
    def __init__(self, store: Store, fingerprint: str) -> None:
        self._store = store
        self._path = store.folder / "attempts" / f"{fingerprint}.json"
        self._name = fingerprint

    def locked(self) -> AbstractContextManager[None]:
        return self._store.locked(self._name)

    def read(self) -> Attempt:
        return read_record(self._path, Attempt) or Attempt()

    def write(self, attempt: Attempt) -> None:
        self._store.write(self._path, attempt)

    def update(self, change: Callable[[Attempt], dict[str, object]]) -> None:
        with self.locked():
            attempt = self.read()
            changed = attempt.model_copy(update=change(attempt))
            if changed != attempt:
                self.write(changed)

    def record_stop(self, run_id: str, stop: Stop) -> None:
        self.update(lambda attempt: {"stops": attempt.stops | {run_id: stop}})

    def conclude(self, run_id: str) -> None:
        """Its report is out, so the next --rerun asks for another attempt and does not resume this one."""
        self.update(lambda attempt: {"concluded": attempt.concluded or run_id not in attempt.superseded})
