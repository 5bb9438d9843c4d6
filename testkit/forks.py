"""Python programs in processes of their own, forked from one that has imported the large libraries already."""

import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

# Not tracegrad_agent, which patches the frameworks as it is imported.
_PRELOADED = [
    "agents",
    "dagster._cli",
    "kitaru_langgraph",
    "kitaru_openai_agents",
    "kitaru_pydantic_ai",
    "langchain.agents",
    "langchain_openai",
    "openai.resources.chat",
    "openai.resources.responses",
    "pydantic_ai.models.openai",
    "tracegrad_pipeline.cli.main",
    "tracegrad_pipeline.definitions",
    "tracegrad_pipeline.jobs",
    "tracegrad_pipeline.kitaru.readers.recording",
    "testkit.frozen",
    __name__,
]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(_PRELOADED)


def _run(command, cwd, env, outputs):
    for descriptor, name in enumerate(outputs, 1):
        os.dup2(os.open(name, os.O_WRONLY), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = command
    sys.path.insert(0, str(Path(command[0]).absolute().parent))
    runpy.run_path(command[0], run_name="__main__")
    gc.collect()  # The process ends without the usual shutdown, which would close its files and databases.


class Forked:
    """As much of `subprocess.Popen` as the tests use. `command` begins with a Python script."""

    def __init__(self, command, cwd, env):
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._folder.name, name) for name in ("out", "err")]
        for path in self._outputs:
            path.touch()
        self._process = _CONTEXT.Process(target=_run, args=(list(map(str, command)), cwd, env, self._outputs))
        self._process.start()
        self.pid, self.returncode, self._said = self._process.pid, None, None

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=None):
        self._process.join(timeout)
        if (code := self.poll()) is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout)
        self.returncode, self._said = code, self._said or [path.read_text() for path in self._outputs]
        self._folder.cleanup()
        return self._said
