"""The worker's hold on one fork server: starting it, asking it for a process, and ending it."""

import asyncio
import logging
import os
import shlex
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tracegrad_agent.worker import forkserver
from tracegrad_agent.worker.forked_process import ForkedProcess
from tracegrad_agent.worker.forkserver.messages import TASK_VARIABLES, Plan, Progress, Report
from tracegrad_agent.worker.invocation import Invocation
from tracegrad_agent.worker.streams import Channel, Stream

logger = logging.getLogger(__name__)

_BOOT = Path(forkserver.__file__).with_name("boot.py")
_IMPORT_SECONDS = 120.0
_FORK_SECONDS = 10.0
_EXIT_SECONDS = 1.0


class ServerGone(Exception):
    """No task was started, so it may be started another way."""


class ServerOutdated(ServerGone):
    """The message is the file that changed."""


class ServerHandle:
    def __init__(self, process: subprocess.Popen[bytes], requests: Channel, exits: Stream, output: Stream) -> None:
        self._process, self._requests, self._exits, self._output = process, requests, exits, output
        self._running: dict[int, ForkedProcess] = {}
        self._reports: set[asyncio.Task[None]] = set()
        self._forking = 0
        self._exited_while_forking: set[int] = set()
        self._retired = self._has_ended = False
        self.ended = asyncio.create_task(self._follow())
        """Done once the server, its keeper and its tasks are all gone."""

    @classmethod
    async def start(cls, invocation: Invocation) -> "ServerHandle":
        with ExitStack() as on_failure:
            requests = on_failure.enter_context(closing(await Channel.open()))
            exits = on_failure.enter_context(closing(await Stream.pipe()))
            output = on_failure.enter_context(closing(await Stream.pipe()))
            words = [*invocation.options, str(_BOOT), str(requests.theirs), str(exits.theirs)]
            # Through the shell if the task would be, for the variables that a shell adds and drops.
            process = subprocess.Popen(
                f"exec {shlex.join(words)}" if invocation.through_shell else words,
                shell=invocation.through_shell,
                cwd=invocation.folder,
                env=dict(invocation.environment),
                stdout=output.theirs,
                stderr=output.theirs,
                pass_fds=(requests.theirs, exits.theirs),
                start_new_session=True,
            )
            on_failure.pop_all()
        for stream in (requests, exits, output):
            stream.given_away()
        return cls(process, requests, exits, output)

    async def prepare(self, plan: Plan) -> Progress:
        """The server's last word. If that is `importing`, it died or hung there."""
        self._requests.send(plan)
        last = Progress()
        with suppress(TimeoutError):
            while progress := await asyncio.wait_for(self._requests.receive(), _IMPORT_SECONDS):
                last = progress
                if "importing" not in last:
                    break
        return last

    async def fork(self, env: Mapping[str, str], on_report: Callable[[Report | None], None]) -> ForkedProcess:
        """`on_report` gets each of the task's reports, and then None."""
        self._forking += 1
        try:
            with ExitStack() as on_failure:
                channel = on_failure.enter_context(closing(await Channel.open()))
                stdout = on_failure.enter_context(closing(await Stream.pipe()))
                stderr = on_failure.enter_context(closing(await Stream.pipe()))
                self._requests.give(channel, stdout, stderr)
                process = ForkedProcess(await self._pid(channel), stdout, stderr, channel)
                on_failure.pop_all()
            self._running[process.pid] = process
        except OSError as error:
            raise ServerGone(str(error) or "it does not answer") from error
        finally:
            self._forking -= 1
            if not self._forking:
                self._exited_while_forking.clear()
            self._end_if_unused()
        # From here on the user's code may have run, so nothing may start this task again.
        channel.send({name: env[name] for name in TASK_VARIABLES & env.keys()})
        reading = asyncio.create_task(_read_reports(channel, on_report))
        self._reports.add(reading)
        reading.add_done_callback(self._reports.discard)
        return process

    def retire(self) -> None:
        """Its running tasks go on, under the keeper."""
        self._retired = True
        self._end_if_unused()

    async def _pid(self, channel: Channel) -> int:
        answer = await asyncio.wait_for(channel.receive(), _FORK_SECONDS)
        if answer and "outdated" in answer:
            raise ServerOutdated(answer["outdated"])
        if not answer or self._has_ended:
            raise ServerGone("it has ended")
        if answer["pid"] in self._exited_while_forking:
            raise ServerGone("a process that it forked ended at once")
        return int(answer["pid"])

    def _end_if_unused(self) -> None:
        if self._retired and not self._forking:
            self._requests.close()
            if not self._running:
                # A thread that a library started, or a daemon that a task left, would keep the keeper waiting.
                asyncio.get_running_loop().call_later(_EXIT_SECONDS, self._exits.close)

    async def _follow(self) -> None:
        logging_output = asyncio.create_task(self._log_output())
        try:
            while exited := await self._exits.receive():
                pid, code = exited
                if process := self._running.pop(pid, None):
                    process.exited(code)
                    self._end_if_unused()
                elif self._forking:
                    self._exited_while_forking.add(pid)
        finally:
            self._has_ended = True
            for process in self._running.values():
                logger.warning("Process %d lost both its fork server and the keeper, so it is killed.", process.pid)
                process.abandon()
            # The keeper has not been reaped yet, so the group's number is still its own.
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            logging_output.cancel()
            for stream in (self._requests, self._exits, self._output):
                stream.close()

    async def _log_output(self) -> None:
        while printed := await self._output.reader.read(65536):
            logger.info("A fork server printed: %s", printed.decode(errors="replace").rstrip())


async def _read_reports(channel: Channel, on_report: Callable[[Report | None], None]) -> None:
    with closing(channel):
        while report := await channel.receive():
            on_report(report)
    on_report(None)
