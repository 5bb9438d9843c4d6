"""Progress as plain lines on standard error, for logs and notebooks."""

import sys
import time

from tracegrad_pipeline.model.finding import Door, Finding
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.text import printable

_EVERY_SECONDS = 10


def spoken(message: str | Finding, door: Door = "terminal") -> str:
    return printable(message if isinstance(message, str) else word(message, door))


class PlainObserver:
    def __init__(self, door: Door = "terminal") -> None:
        self._door = door
        self._last: dict[str, float] = {}

    def notice(self, message: str | Finding) -> None:
        print(spoken(message, self._door), file=sys.stderr)

    def status(self, line: str) -> None:
        print(line, file=sys.stderr)

    def progress(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now - self._last.setdefault(label, now) >= _EVERY_SECONDS:
            self._last[label] = now
            self.status(f"{label}: {done} of {total}")
