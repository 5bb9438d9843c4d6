"""The fork server: preload, then fork a process for each task until the worker hangs up."""

import atexit
import gc
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from . import entry_point
from .exit_codes import fork_under_keeper, report_exits
from .freshness import Freshness
from .leftovers import threads
from .messages import TASK_VARIABLES, Plan, Progress, encode
from .origins import Origins
from .preloader import Preloader
from .quick_exit import QuickExit
from .schemas import DeferredSchemas
from .task import Task
from .tls_contexts import TrustStores

_AUDITED = frozenset({"open", "os.putenv", "os.unsetenv", "socket.connect", "tempfile.mkdtemp", "tempfile.mkstemp"})


def main(requests: int, exits: int) -> None:
    for descriptor in (requests, exits):
        os.set_inheritable(descriptor, False)
    # Counted here because no thread survives the keeper's fork.
    threaded = len(threads()) > 1
    fork_under_keeper(requests, exits)
    server = _Server(socket.socket(fileno=requests), exits)
    if threaded:
        server.give_up({"refused": "this Python starts a thread before it runs anything"})
    server.prepare()
    server.serve().run(server.plan["target"])


class _Server:
    def __init__(self, requests: socket.socket, exits: int) -> None:
        self._requests, self._exits = requests, exits
        requests.setblocking(True)
        with requests.makefile("rb") as lines:
            self.plan: Plan = json.loads(lines.readline())
        self._listen: Callable[[str, tuple[Any, ...]], None] | None = None
        self._task: Task | None = None

    def prepare(self) -> None:
        entry_point.set_the_scene(self.plan["target"])
        # Present, so that a module which copies the whole environment is seen to read them.
        os.environ.update(dict.fromkeys(TASK_VARIABLES, ""))
        # Handlers run last to first, so ours can end the process only if none was registered before it.
        runs_last = atexit._ncallbacks() == 0
        atexit.register(self._end_task)
        self._install_audit_hook()
        origins = Origins(self.plan["target"])
        self._freshness = Freshness(origins)
        trust = TrustStores()
        trust.hand_out()

        preloader = Preloader(self.plan, origins)
        self._listen = preloader.audit
        schemas = DeferredSchemas()
        with preloader.watching():
            preloader.import_all(lambda name: self._tell({"importing": name}))
            # Building a schema can import more.
            schemas.build(self.plan["schemas"], list(preloader.loaded))
        self._listen = None
        if preloader.unsafe:
            self.give_up({"unsafe": preloader.unsafe, "dependents": sorted(preloader.spoilt())})

        files = [spec.origin for spec in preloader.loaded.values() if spec.has_location and spec.origin]
        self._freshness.watch([*files, *preloader.opened], preloader.searched)
        if file := self._freshness.shadowing_file():
            self.give_up({"refused": f"{file} has the name of a module that the fork server needs"})
        trust.prepare(self.plan["trust_stores"])
        self._ready = Task(preloader, origins, schemas, trust, QuickExit() if runs_last and preloader.loaded else None)
        # Otherwise every task would print what is still buffered.
        sys.stdout.flush()
        sys.stderr.flush()
        # A collection writes to every object that it visits, which would copy all the server's memory into the task.
        gc.freeze()
        self._tell({"preloaded": len(preloader.loaded)})

    def serve(self) -> Task:
        """Returns only in a forked process, which is then the task."""
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        handler = signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        events = select.poll()
        events.register(woken, select.POLLIN)
        events.register(self._requests, select.POLLIN)
        descriptors = None
        while descriptors is None:
            for ready, _ in events.poll():
                if ready == woken:
                    os.read(woken, 4096)
                    report_exits(self._exits, block=False)
                elif descriptors := self._fork():
                    break
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)
        self._requests.close()
        for descriptor in (woken, wake, self._exits):
            os.close(descriptor)
        self._task = self._ready
        self._task.begin(*descriptors)
        self._listen = self._task.audit
        return self._task

    def give_up(self, why: Progress) -> NoReturn:
        self._tell(why)
        sys.exit()

    def _fork(self) -> list[int] | None:
        """The task's descriptors in the forked process, and None in the server."""
        asked, descriptors, _, _ = socket.recv_fds(self._requests, 1, 3)
        if not asked:
            os._exit(0)
        # If the fork fails, the worker sees the channel close and starts the task itself.
        with suppress(OSError):
            if file := self._freshness.changed_file():
                os.write(descriptors[0], encode({"outdated": file}))
                os._exit(0)
            if os.fork() == 0:
                return descriptors
            self._ready.number += 1
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def _install_audit_hook(self) -> None:
        # One hook for the server and the task, since a hook cannot be removed and is called very often.
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _AUDITED and self._listen:
                self._listen(event, arguments)

        sys.addaudithook(hook)

    def _end_task(self) -> None:
        if self._task:
            self._task.end()

    def _tell(self, progress: Progress) -> None:
        self._requests.sendall(encode(progress))
