"""Waiting out a server or workers that have gone, for a stated time and never in silence."""

import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    retry_if_not_result,
    stop_after_delay,
    wait_exponential,
)

from tracegrad_pipeline.errors import BackendUnavailable, Refusal
from tracegrad_pipeline.ports import Observer

Result = TypeVar("Result")

_WORKER_CHECK_SECONDS = 3


class OutageWaiter:
    def __init__(self, seconds: float, observer: Observer) -> None:
        self._seconds = seconds
        self._observer = observer
        self._checked = time.monotonic()
        self._unattended_since: float | None = None

    def retrying(self, action: Callable[[], Result]) -> Result:
        """`action` must be safe to repeat."""

        def announce(state: RetryCallState) -> None:
            if state.attempt_number == 1 and state.outcome:
                self._observer.notice(f"{state.outcome.exception()} Trying for up to {self._seconds:g} s.")

        attempts = Retrying(
            retry=retry_if_exception_type(BackendUnavailable),
            stop=stop_after_delay(self._seconds),
            wait=wait_exponential(multiplier=0.2, exp_base=1.5, max=5),
            before_sleep=announce,
            reraise=True,
        )
        try:
            return attempts(action)
        except BackendUnavailable as error:
            raise BackendUnavailable(error.message, resumable=True) from error

    def until_moved(self, moved: Callable[[], bool], workers: Callable[[], list[str]], *, pause: float) -> None:
        """Ask after each pause, which grows while nothing moves. `workers` says why none would move it."""

        def ask() -> bool:
            if self.retrying(moved):
                return True
            self._require_workers(workers)
            return False

        time.sleep(pause)
        Retrying(retry=retry_if_not_result(bool), wait=wait_exponential(multiplier=pause, exp_base=1.05, max=2))(ask)
        self._checked, self._unattended_since = time.monotonic(), None

    def _require_workers(self, problems: Callable[[], list[str]]) -> None:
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
            raise Refusal(f"Stopped waiting after {self._seconds:g} s without a worker. {found}", resumable=True)
