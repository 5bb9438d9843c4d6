"""Our errors as Dagster failures."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from tracegrad_pipeline.errors import BackendUnavailable, TracegradError
from tracegrad_pipeline.text import printable

# For the short steps only: a retry policy also swallows interrupts, which the long wait must not.
RETRY_WHILE_UNAVAILABLE = dg.RetryPolicy(max_retries=4, delay=1, backoff=dg.Backoff.EXPONENTIAL)


@contextmanager
def explained() -> Iterator[None]:
    """Only a server that did not answer is worth a retry; a refusal would be refused again."""
    try:
        yield
    except TracegradError as error:
        raise dg.Failure(printable(str(error)), allow_retries=isinstance(error, BackendUnavailable)) from error
