"""The project's Dagster instance, and the closing of runs whose process died."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg
from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy.exc import DBAPIError

from tracegrad_pipeline.errors import StoreError
from tracegrad_pipeline.files import write_atomically
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import one_line

# Capturing output would take over the terminal, and the assets print nothing.
_NO_CAPTURE = {"module": "dagster.core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
_DAGSTER_YAML = f"""\
telemetry:
  enabled: false
nux:
  enabled: false
# With no daemon, the default queue would hold runs from the UI for ever.
run_coordinator:
  module: dagster.core.run_coordinator
  class: DefaultRunCoordinator
compute_logs:
  module: {_NO_CAPTURE["module"]}
  class: {_NO_CAPTURE["class"]}
"""


def dagster_home(store: Store) -> Path:
    if chosen := os.environ.get("DAGSTER_HOME"):
        return Path(chosen).expanduser()
    home = store.folder / "dagster"
    with store.locked("dagster-home"):
        if not home.exists():
            # Built aside and moved in, so that a crash cannot leave half a database.
            scratch = home.with_suffix(".new")
            shutil.rmtree(scratch, ignore_errors=True)
            write_atomically(scratch / "dagster.yaml", _DAGSTER_YAML.encode())
            with dg.DagsterInstance.from_config(str(scratch)) as instance:
                instance.get_runs(limit=1)
            scratch.rename(home)
        elif not (home / "dagster.yaml").exists():
            write_atomically(home / "dagster.yaml", _DAGSTER_YAML.encode())
    return home


def _configured(home: Path) -> dg.DagsterInstance:
    try:
        return dg.DagsterInstance.local_temp(str(home), overrides={"compute_logs": _NO_CAPTURE})
    except (DBAPIError, OSError):
        raise
    except Exception as error:  # Dagster has no one error for a file that it cannot use.
        raise StoreError(
            f"{home / 'dagster.yaml'} cannot be used: {one_line(str(error))}. Mend it; or if it is in .tracegrad, "
            "delete it, and it is written again."
        ) from error


@contextmanager
def open_instance(store: Store) -> Iterator[dg.DagsterInstance]:
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    try:
        with _configured(dagster_home(store)) as instance:
            yield instance
    except DBAPIError as error:
        raise StoreError(
            f"Dagster's database failed: {one_line(str(error.orig))}. Nothing that was paid for is lost. Free some "
            "disk space, or move a damaged .tracegrad/dagster away, and try again."
        ) from error


def _run_lock(path: Path) -> BaseFileLock:
    return FileLock(path, is_singleton=True, thread_local=False)


@contextmanager
def alive(store: Store, dagster_run_id: str) -> Iterator[None]:
    """Hold a lock for as long as a Dagster run lives. A lock file that nobody holds marks an orphan."""
    store.prepare()
    path = store.dagster_locks / dagster_run_id
    lock = _run_lock(path)
    with lock:
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                path.unlink(missing_ok=True)


def close_orphans(store: Store, instance: dg.DagsterInstance) -> None:
    for path in store.dagster_locks.iterdir():
        lock = _run_lock(path)
        if lock.is_locked:
            continue
        with suppress(Timeout), lock.acquire(blocking=False):
            run = instance.get_run_by_id(path.name)
            if run and not run.is_finished:
                instance.report_run_failed(run, "Its process ended without a word. A later run resumes the work.")
            path.unlink(missing_ok=True)
