"""Kitaru's way to start a process, replaced by a fork wherever that gives the same result."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, cast

import kitaru.worker.process
from kitaru.worker.platforms.posix import PosixPlatform

from tracegrad_agent.worker.forked_process import ForkedProcess
from tracegrad_agent.worker.invocation import Invocation, NotForkable, recognise
from tracegrad_agent.worker.program import Program
from tracegrad_agent.worker.server_handle import ServerHandle

logger = logging.getLogger(__name__)

MOST_FORK_SERVERS = 8
_CLOSE_SECONDS = 3.0


class ForkingPlatform(PosixPlatform):
    """A forked task leads a process group of its own, so Kitaru's way to kill one still applies."""

    def __init__(self) -> None:
        self._programs: dict[Invocation, Program] = {}
        self._servers: set[asyncio.Task[None]] = set()

    async def spawn(
        self, command: str | list[str], working_dir: str | None, env: dict[str, str]
    ) -> asyncio.subprocess.Process:
        try:
            forked = await self._program(recognise(command, working_dir, env)).fork(env)
        except NotForkable as reason:
            _explain_once(command if isinstance(command, str) else " ".join(command[:2]), str(reason))
            forked = None
        if forked is None:
            return await super().spawn(command, working_dir, env)
        return cast(asyncio.subprocess.Process, forked)

    async def close(self) -> None:
        for program in self._programs.values():
            program.close()
        if self._servers:
            _, lingering = await asyncio.wait(self._servers, timeout=_CLOSE_SECONDS)
            for server in lingering:
                server.cancel()
            await asyncio.gather(*lingering, return_exceptions=True)

    def _program(self, invocation: Invocation) -> Program:
        # Put back last, so that the first is always the one that was used longest ago.
        program = self._programs.pop(invocation, None) or Program(invocation, self._track)
        self._programs[invocation] = program
        if len(self._programs) > MOST_FORK_SERVERS:
            self._programs.pop(next(iter(self._programs))).close()
        return program

    def _track(self, server: ServerHandle) -> None:
        self._servers.add(server.ended)
        server.ended.add_done_callback(self._servers.discard)


@asynccontextmanager
async def forking_tasks() -> AsyncIterator[None]:
    """Within this block, Kitaru's worker forks its tasks. It has no setting for that, so two names are replaced."""
    if sys.platform != "linux":
        logger.warning("Forking is safe only on Linux, so tasks start the ordinary way.")
        yield
        return
    supervision: Any = kitaru.worker.process
    platform = ForkingPlatform()
    current_platform, poll_for_exit = supervision.current_platform, supervision._wait_for_exit

    async def wait_for_exit(process: asyncio.subprocess.Process | ForkedProcess) -> int:
        # Kitaru looks every 50 ms, which is longer than a forked evaluator runs.
        return await (process.wait() if isinstance(process, ForkedProcess) else poll_for_exit(process))

    supervision.current_platform, supervision._wait_for_exit = lambda: platform, wait_for_exit
    try:
        yield
    finally:
        supervision.current_platform, supervision._wait_for_exit = current_platform, poll_for_exit
        await platform.close()


@lru_cache(maxsize=256)
def _explain_once(command: str, reason: str) -> None:
    logger.info("`%s` starts the ordinary way, because %s.", command, reason)
