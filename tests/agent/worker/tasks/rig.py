"""A Python environment with libraries written by the test, and tasks run in it through Kitaru's own supervision."""

import asyncio
import json
import os
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from textwrap import dedent
from uuid import uuid4

import pytest
from kitaru.worker.process import TaskProcess, run_task_process

from tracegrad_agent.worker.fork_platform import forking_tasks

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="Tasks are forked only on Linux.")

# A library knows whether it was imported in the task's own process.
_LIBRARY = "import os\n_IMPORTER = os.getpid()\ndef preloaded(): return _IMPORTER != os.getpid()\n"
_TASK = "import json, os, sys\ndef say(*values): print(json.dumps(values), flush=True)\n"


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


class Rig:
    def __init__(self, folder, runner):
        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        self.site = next((folder / "venv/lib").glob("python*/site-packages"))
        self.project = folder / "my project"
        self.project.mkdir()
        self._runner = runner

    def library(self, name, source=""):
        self.write(self.site / f"{name}.py", _LIBRARY + dedent(source))

    def own(self, name, source=""):
        self.write(self.project / f"{name}.py", _LIBRARY + dedent(source))

    def script(self, source):
        """The task's code. It answers with `say`."""
        self.write(self.project / "agent.py", _TASK + dedent(source))

    def write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def process(self, arguments="agent.py", *, command=None, timeout=20, **env):
        own = {"KITARU_TASK_ID": str(uuid4()), "KITARU_API_TOKEN": str(uuid4()), "PYTHONDONTWRITEBYTECODE": "1"}
        env = {"PATH": f"{self.python.parent}:{os.defpath}"} | own | env
        return TaskProcess(command or f"python {arguments}", str(self.project), env, timeout)

    def complete(self, coroutine):
        return self._runner.run(coroutine)

    def run(self, *arguments, **options):
        return self.complete(run_task_process(self.process(*arguments, **options), asyncio.Event()))

    def run_ordinarily(self, *arguments, **options):
        command, folder, env, _ = self.process(*arguments, **options)
        return subprocess.run(
            f"exec {command}", shell=True, cwd=folder, env=env, capture_output=True, text=True, start_new_session=True
        )

    def ask(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.tail
        return said(result)

    def ask_once_learnt(self, *arguments, **options):
        self.ask(*arguments, **options)
        return self.ask(*arguments, **options)

    def borrow(self, *names):
        """Installs real libraries, as links to those of the environment that runs the tests."""
        for name in names:
            (self.site / name).symlink_to(Path(sysconfig.get_path("purelib"), name))

    def wait_until(self, condition):
        self.complete(until(condition))


def said(result):
    return json.loads(result.tail.splitlines()[1])


async def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


@contextmanager
def open_rig(folder):
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        runner.run(stack.enter_async_context(forking_tasks()))
        try:
            yield Rig(folder, runner)
        finally:
            runner.run(stack.aclose())


@pytest.fixture(name="rig")
def rig_fixture(tmp_path, caplog):
    caplog.set_level("INFO", "tracegrad_agent")
    with open_rig(tmp_path) as opened:
        yield opened
