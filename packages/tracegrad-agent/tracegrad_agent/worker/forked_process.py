"""A forked task, with the parts of `asyncio.subprocess.Process` that Kitaru's worker uses."""

import asyncio
import os
import signal
from contextlib import suppress

from tracegrad_agent.worker.streams import Stream

# Longer than Kitaru goes on reading after an exit.
_LINGER_SECONDS = 2.0


class ForkedProcess:
    def __init__(self, pid: int, stdout: Stream, stderr: Stream, channel: Stream) -> None:
        self.pid = pid
        self.stdout, self.stderr = stdout.reader, stderr.reader
        self.returncode: int | None = None
        self._streams = (stdout, stderr, channel)
        self._exited = asyncio.Event()

    async def wait(self) -> int:
        await self._exited.wait()
        assert self.returncode is not None
        return self.returncode

    def exited(self, code: int) -> None:
        self.returncode = code
        self._exited.set()
        # A descendant that left the task's process group may hold the other ends for ever.
        for stream in self._streams:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, stream.close)

    def abandon(self) -> None:
        """Nobody is left to learn its exit code, so it must not go on, nor count as a success."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.exited(-signal.SIGKILL)
