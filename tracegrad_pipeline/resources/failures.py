"""Our errors as Dagster failures.

No asset has a retry policy, which would swallow Terminate. Each step waits out a lost server by itself.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import dagster as dg

from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import Refused, word
from tracegrad_pipeline.text import printable


class Stopped(dg.Failure):
    def __init__(self, message: str, error: TracegradError | None = None) -> None:
        """`error` is for our own front doors, which word it in their way. As a cause, the UI would print its stack."""
        super().__init__(printable(message), allow_retries=False)
        self.error = error


class VerdictStandsOut(Stopped):
    """The report is materialised, and the run is made to fail so that the list of runs shows it."""


@contextmanager
def explained(terminate: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """`terminate` cancels what is pending, and returns whether there could have been anything."""
    try:
        try:
            yield
        except dg.DagsterExecutionInterruptedError:
            message = word(finding("terminated")) if terminate() else "Terminated. Nothing more is bought."
            raise Stopped(message) from None
    except TracegradError as error:
        raise Stopped(error.worded("dagster") if isinstance(error, Refused) else str(error), error) from None
