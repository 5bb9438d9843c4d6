"""One command's fork server over time: replaced when its tasks teach something, or when it fails."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping

from tracegrad_agent.worker.first_task import FirstTask
from tracegrad_agent.worker.forked_process import ForkedProcess
from tracegrad_agent.worker.forkserver.messages import Report
from tracegrad_agent.worker.invocation import Invocation
from tracegrad_agent.worker.preload_plan import PreloadPlan
from tracegrad_agent.worker.server_handle import ServerGone, ServerHandle, ServerOutdated

logger = logging.getLogger(__name__)

# Kitaru's timeout and cancelling begin only once the task has a process.
_WAIT_SECONDS = 10.0
_MOST_STARTS = 8
_MOST_FAILURES = 3
_REST_MINUTES = 5


class Program:
    def __init__(self, invocation: Invocation, on_start: Callable[[ServerHandle], None]) -> None:
        self._invocation, self._on_start = invocation, on_start
        self._preload_plan = PreloadPlan(invocation.target)
        self._first_task = FirstTask()
        self._server: ServerHandle | None = None
        self._starting: asyncio.Task[None] | None = None
        self._has_preloaded = False
        self._resting_until = -math.inf
        self._failures = 0

    async def fork(self, env: Mapping[str, str]) -> ForkedProcess | None:
        """None if the task has not been started, and should be started the ordinary way."""
        await self._first_task.wait_unless_first()
        for _ in range(2):
            server = await self._ready_server()
            if server is None:
                break
            try:
                process = await server.fork(env, self._hear)
            except ServerGone as error:
                self._lose(server, error)
            else:
                if self._has_preloaded:
                    self._failures = 0
                return process
        self._first_task.end()
        return None

    def close(self) -> None:
        self._resting_until = math.inf
        if self._starting:
            self._starting.cancel()
        self._retire()

    def _hear(self, report: Report | None) -> None:
        if report:
            self._preload_plan.learn(report)
        if report and not report["final"]:
            self._first_task.end_soon()
        else:
            self._first_task.end()

    async def _ready_server(self) -> ServerHandle | None:
        if time.monotonic() < self._resting_until:
            return None
        if self._starting is None or (
            self._starting.done() and (self._server is None or self._preload_plan.call_for_a_new_server)
        ):
            self._retire()
            self._starting = asyncio.create_task(self._start())
        await asyncio.wait([self._starting], timeout=_WAIT_SECONDS)
        return self._server

    async def _start(self) -> None:
        """A server that imported something unsafe cannot undo it, so another is started without it."""
        for _ in range(_MOST_STARTS):
            try:
                server = await ServerHandle.start(self._invocation)
            except (OSError, ValueError) as error:
                return self._fail(f"its fork server could not start ({error})")
            self._on_start(server)
            try:
                outcome = await server.prepare(self._preload_plan.plan())
                if "preloaded" in outcome:
                    self._server, self._has_preloaded = server, outcome["preloaded"] > 0
                    if self._has_preloaded:
                        logger.info("Preloaded %d modules for `%s`.", outcome["preloaded"], self._invocation)
                    return None
            finally:
                if self._server is not server:
                    server.retire()
            if "refused" in outcome:
                return self._rest(outcome["refused"])
            if not outcome:
                return self._fail("its fork server ended as it started")
            unsafe = outcome.get("unsafe") or {outcome["importing"]: "crashes or hangs"}
            for module, reason in unsafe.items():
                logger.info("Each task imports %s itself, because its import %s.", module, reason)
            self._preload_plan.avoid([*unsafe, *outcome.get("dependents", [])])
        return self._rest("too many of its libraries cannot be preloaded")

    def _lose(self, server: ServerHandle, error: ServerGone) -> None:
        if server is not self._server:
            return
        self._retire()
        if isinstance(error, ServerOutdated):
            logger.info("%s changed, so the libraries of `%s` are imported afresh.", error, self._invocation)
            self._preload_plan = PreloadPlan(self._invocation.target)
            self._fail(f"{error} keeps changing")
        else:
            logger.warning("The fork server of `%s` is replaced, because %s.", self._invocation, error)
            self._fail("its fork server keeps failing")

    def _fail(self, reason: str) -> None:
        self._failures += 1
        if self._failures >= _MOST_FAILURES:
            self._rest(reason)

    def _rest(self, reason: str) -> None:
        logger.warning(
            "`%s` starts the ordinary way for %d minutes, because %s.", self._invocation, _REST_MINUTES, reason
        )
        self._failures, self._resting_until = 0, time.monotonic() + 60 * _REST_MINUTES

    def _retire(self) -> None:
        if self._server:
            self._server.retire()
            self._server = None
