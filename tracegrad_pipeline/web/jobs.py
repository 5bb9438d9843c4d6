"""Each batch in a process of its own. Two Dagster executions in one process deadlock on logging's locks."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import anyio
from anyio.to_thread import run_sync

from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.shadow.progress import is_running, read_progress
from tracegrad_pipeline.store.folder import Store

# -P keeps the project's own modules from shadowing ours.
_COMMAND = [sys.executable, "-P", "-m", "tracegrad_pipeline", "shadow", "job"]
_STOP_SECONDS = 8


class ShuttingDown(TracegradError):
    def __init__(self, batch_id: str) -> None:
        super().__init__(f"The server is stopping, and {batch_id} has not finished. Asking again later resumes it.")


class Jobs:
    """A job stops when its standard input closes, so none outlives the server, however the server ends."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._closing = False

    def start(self, batch_id: str) -> None:
        """Does nothing if some process is running the batch. Returns once one is, or has given up."""
        with self._store.locked(f"launch-{batch_id}"):
            if read_progress(self._store, batch_id).state not in ("stopped", "dead"):
                return
            if self._closing:
                raise ShuttingDown(batch_id)
            process = subprocess.Popen(
                [*_COMMAND, batch_id],
                stdin=subprocess.PIPE,
                bufsize=0,  # A buffer has a lock, which a signal handler must not take.
                env=os.environ | {"TRACEGRAD_PROJECT": str(self._store.root)},
                start_new_session=True,
            )
            self._processes.add(process)
            threading.Thread(target=self._reap, args=[process], daemon=True).start()
            if self._closing:
                self.interrupt()
            while process in self._processes and not is_running(self._store, batch_id):
                time.sleep(0.03)

    def _reap(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        _hang_up(process)
        self._processes.discard(process)

    async def _until_idle(self, batch_id: str) -> None:
        while await run_sync(is_running, self._store, batch_id):
            if self._closing:
                raise ShuttingDown(batch_id)
            await anyio.sleep(0.1)

    async def finish(self, batch_id: str) -> None:
        """Runs the batch to its end, or raises what stopped it. Waiting takes none of the server's threads."""
        if (await run_sync(read_progress, self._store, batch_id)).state == "stopping":
            await self._until_idle(batch_id)
        await run_sync(self.start, batch_id)
        await self._until_idle(batch_id)
        progress = await run_sync(read_progress, self._store, batch_id)
        if progress.batch.finished:
            return
        if self._closing:
            raise ShuttingDown(batch_id)
        if progress.stop:
            raise progress.stop.error(batch_id)
        raise TracegradError(f"The process of {batch_id} ended without a word. Asking again resumes it.")

    def interrupt(self) -> None:
        """Tells every job to stop. It waits for nothing, so a signal handler may call it."""
        self._closing = True
        for process in self._processes.copy():
            _hang_up(process)

    def close(self) -> None:
        self.interrupt()
        deadline = time.monotonic() + _STOP_SECONDS
        for process in self._processes.copy():
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
            process.kill()


def _hang_up(process: subprocess.Popen[bytes]) -> None:
    if process.stdin:
        process.stdin.close()
