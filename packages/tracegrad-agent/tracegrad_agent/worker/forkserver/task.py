"""A forked process, from the fork to its exit."""

import gc
import json
import os
import socket
import sys
from contextlib import suppress
from typing import Any

from . import entry_point
from .messages import TASK_VARIABLES, Report, Target, encode
from .origins import Origins
from .preloader import Preloader
from .quick_exit import QuickExit
from .schemas import DeferredSchemas
from .task_observer import Observer
from .tls_contexts import TrustStores

_EARLY_TASKS = 10


class Task:
    """Made once in the server, so that every fork finds it ready."""

    def __init__(
        self,
        preloader: Preloader,
        origins: Origins,
        schemas: DeferredSchemas,
        trust: TrustStores,
        quick_exit: QuickExit | None,
    ) -> None:
        self._generators, self._schemas, self._trust = preloader.generators, schemas, trust
        self._quick_exit = quick_exit
        self._exit_code: int | None = None
        self._reports_early = not preloader.loaded
        self.number = 0
        """How many tasks the server forked before this one."""
        self._observer = Observer(preloader, origins)

    def begin(self, channel: int, stdout: int, stderr: int) -> None:
        """Returns once the worker has given its word that this process is the task."""
        os.setsid()
        for given, standard in ((stdout, 1), (stderr, 2)):
            os.dup2(given, standard)
            os.close(given)
        os.set_inheritable(channel, False)
        self._pid, self._channel, self._channel_status = os.getpid(), channel, os.fstat(channel)
        try:
            os.write(channel, encode({"pid": self._pid}))
            with open(channel, "rb", closefd=False) as lines:
                variables = json.loads(lines.readline())
        except (OSError, ValueError):
            os._exit(1)
        for name in TASK_VARIABLES - variables.keys():
            os.environ.pop(name, None)
        os.environ.update(variables)
        self._generators.reseed()
        self._observer.start()

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        self._observer.audit(event, arguments)
        # By now its imports are mostly done, and it may be about to wait minutes for a model.
        if event == "socket.connect" and self._reports_early and os.getpid() == self._pid:
            self._reports_early = False
            self._send_report(final=False)

    def run(self, target: Target) -> None:
        """Notes the exit code that Python is going to choose, where that is plain."""
        try:
            entry_point.run(target)
        except SystemExit as leaving:
            if leaving.code is None or (isinstance(leaving.code, int) and 0 <= leaving.code < 256):
                self._exit_code = leaving.code or 0
            elif isinstance(leaving.code, str):
                self._exit_code = 1
            raise
        except BaseException as error:
            # A hook of the user's may exit with a code of its own, and an interrupt ends in a signal.
            if sys.excepthook is sys.__excepthook__ and isinstance(error, Exception):
                self._exit_code = 1
            entry_point.hide_our_frames()
            raise
        self._exit_code = 0

    def end(self) -> None:
        """The last exit handler to run. A process that the task forked has it too, and reports nothing."""
        if os.getpid() == self._pid:
            self._send_report(final=True)
            if self._quick_exit and self._exit_code is not None:
                self._quick_exit.attempt(self._exit_code)
        # A full shutdown closes files by collecting whatever refers to them.
        gc.unfreeze()

    def _send_report(self, *, final: bool) -> None:
        # A report only saves time, so no failure to make one may reach the user's code.
        with suppress(Exception):
            # That code may have closed the channel, and opened something else under its number.
            if os.path.samestat(os.fstat(self._channel), self._channel_status):
                with socket.socket(fileno=os.dup(self._channel)) as channel:
                    channel.setblocking(True)
                    channel.sendall(encode(self._report(final)), socket.MSG_NOSIGNAL)

    def _report(self, final: bool) -> Report:
        libraries = self._observer.libraries()
        # Looking at thousands of models copies their memory, so most tasks leave that to the others.
        looks = self.number < _EARLY_TASKS or self.number % _EARLY_TASKS == 0
        return Report(
            libraries=libraries,
            own_modules=self._observer.own_modules(),
            schemas=self._schemas.built_by_task(libraries) if looks else [],
            trust_stores=self._trust.requested,
            reimported=self._observer.reimported,
            final=final,
        )
