"""Progress as plain lines on standard error, for logs and notebooks."""

import sys
import time

from tracegrad_pipeline.text import printable

_EVERY_SECONDS = 10


class PlainObserver:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}

    def notice(self, message: str) -> None:
        print(printable(message), file=sys.stderr)

    def status(self, line: str) -> None:
        print(line, file=sys.stderr)

    def progress(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if now - self._last.setdefault(label, now) >= _EVERY_SECONDS:
            self._last[label] = now
            self.status(f"{label}: {done} of {total}")
