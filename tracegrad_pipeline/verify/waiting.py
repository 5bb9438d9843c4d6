"""Waiting out a server or workers that have gone, for a stated time and never in silence."""

import time
from collections.abc import Callable
from typing import TypeVar

from tracegrad_pipeline.errors import BackendUnavailable, Refusal
from tracegrad_pipeline.ports import Observer

Result = TypeVar("Result")

_WORKER_CHECK_SECONDS = 3
_RESUME = "Nothing is lost: the same command resumes."


class Patience:
    def __init__(self, seconds: float, observer: Observer) -> None:
        self._seconds = seconds
        self._observer = observer
        self._progressed = self._checked = time.monotonic()
        self._unattended_since: float | None = None

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._progressed

    def retrying(self, action: Callable[[], Result]) -> Result:
        """`action` must be safe to repeat."""
        lost: float | None = None
        while True:
            try:
                return action()
            except BackendUnavailable as error:
                if lost is None:
                    lost = time.monotonic()
                    self._observer.notice(f"{error} Trying for up to {self._seconds:g} s.")
                waited = time.monotonic() - lost
                if waited >= self._seconds:
                    raise BackendUnavailable(f"{error} {_RESUME}") from error
                time.sleep(min(5, 0.2 + waited / 4))

    def progressed(self) -> None:
        self._progressed = self._checked = time.monotonic()
        self._unattended_since = None

    def require_workers(self, problems: Callable[[], list[str]]) -> None:
        """Call while nothing moves; it asks the server only now and then."""
        now = time.monotonic()
        if now - self._checked < _WORKER_CHECK_SECONDS:
            return
        self._checked = now
        found = " ".join(self.retrying(problems))
        if not found:
            self._unattended_since = None
            return
        if self._unattended_since is None:
            self._unattended_since = now
            self._observer.notice(f"{found} Waiting up to {self._seconds:g} s.")
        if now - self._unattended_since >= self._seconds:
            raise Refusal(f"Stopped waiting after {self._seconds:g} s without a worker. {found}\n{_RESUME}")
