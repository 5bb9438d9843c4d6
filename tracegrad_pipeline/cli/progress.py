"""Running assets behind a progress bar, with the main thread left free for Ctrl-C."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.reports.progress import PlainObserver, spoken

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

Result = TypeVar("Result")


class _Bars:
    def __init__(self, display: "Progress") -> None:
        self._display = display
        self._tasks: dict[str, TaskID] = {}

    def notice(self, message: str | Finding) -> None:
        self._display.console.print(spoken(message), markup=False, emoji=False, highlight=False, soft_wrap=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if label not in self._tasks:
            self._tasks[label] = self._display.add_task(label)
        self._display.update(self._tasks[label], completed=done, total=total)


@contextmanager
def observing() -> Iterator[Observer]:
    if not sys.stderr.isatty():
        yield PlainObserver()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        yield _Bars(display)


def off_main_thread(work: Callable[[], Result]) -> Result:
    """On the main thread Dagster would take over the signals, and treat Ctrl-C as the UI's Terminate."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome.result()
