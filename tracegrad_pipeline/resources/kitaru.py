"""Kitaru as a Dagster resource."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg
from pydantic import Field

from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.ports import VerificationBackend


class KitaruResource(dg.ConfigurableResource[VerificationBackend]):
    """Hands out a backend. It has no field for a server or key, so run config can never hold one."""

    timeout_seconds: float = Field(default=60, gt=0, description="How long one request may take.")
    concurrency: int = Field(default=6, ge=1, le=20, description="How many sessions are read at a time.")

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[VerificationBackend]:
        with Connection(timeout_seconds=self.timeout_seconds, concurrency=self.concurrency) as connection:
            yield KitaruBackend(connection)
