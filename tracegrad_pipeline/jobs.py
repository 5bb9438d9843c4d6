"""Making a run and readying its verification, for the command line and the Python API alike."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify import preflight, proposing

if TYPE_CHECKING:
    from tracegrad_pipeline.assets.execution import Execution


def make_run(store: Store, given: Mapping[str, object], observer: Observer) -> Run:
    with Connection() as connection:
        run = proposing.create_run(KitaruBackend(connection), store, given, observer)
    if run.target:
        from tracegrad_pipeline.assets.execution import register_partitions
        from tracegrad_pipeline.assets.wiring import RUNS

        register_partitions(store, {RUNS: [run.id]})
    return run


def ready_verification(store: Store, run_id: str, given: Mapping[str, object], observer: Observer) -> "Execution":
    """Runs the assets' own preflight first, so that a refusal never waits for Dagster to load."""
    with Connection() as connection:
        backend = KitaruBackend(connection)
        preflight.check(backend, store, proposing.propose(backend, store, run_id, given, "preflight", observer))
    from tracegrad_pipeline.assets.verification import verification_execution

    return verification_execution(store, run_id, given)
