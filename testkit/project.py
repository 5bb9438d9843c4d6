"""A project folder, driven through the real command line."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from testkit.forks import Forked
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.cli.console import explaining_errors
from tracegrad_pipeline.cli.main import app

BIN = Path(sys.executable).parent


def wait_for(condition, seconds=60):
    deadline, pause = time.monotonic() + seconds, 0.03
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s")
        time.sleep(pause := min(0.25, pause * 1.2))
    return found


def commit(project, name, text):
    (project.root / name).write_text(text)
    for line in ("init -b main", "add .", "-c user.name=Test -c user.email=test@example.com commit -m Prompt"):
        subprocess.run(["git", *line.split()], cwd=project.root, check=True, capture_output=True)


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def summary(self):
        causes = [line for line in self.out.splitlines() if re.match(r' *"(reason|kind|detail|error)":', line)]
        return "\n".join([f"exit {self.code}", *(causes[:12] or [self.out]), self.err])


def start_process(command, cwd, env):
    return subprocess.Popen(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


class Project:
    forks = False
    """Tests save the imports of a new process. Benchmarks must not."""

    def __init__(self, root, baseline=BASELINE, candidate=CANDIDATE):
        self.root, self.store = root, root / ".tracegrad"
        self.prompt, self.candidate = root / "prompt.md", root / "candidate.md"
        root.mkdir(parents=True, exist_ok=True)
        self.prompt.write_text(baseline)
        self.candidate.write_text(candidate)
        self.children = []

    def settings(self, text):
        (self.root / "tracegrad.toml").write_text(text)

    def __call__(self, *arguments, code=0, stdin=""):
        """In this process, which saves the imports. Checks the exit code unless `code` is None."""
        out, err, real_stdin = io.StringIO(), io.StringIO(), sys.stdin
        sys.stdin = io.StringIO(stdin)
        try:
            with chdir(self.root), redirect_stdout(out), redirect_stderr(err), explaining_errors():
                app([str(each) for each in arguments], prog_name="tracegrad")
        except SystemExit as ending:
            ran = Ran(int(ending.code or 0), out.getvalue(), err.getvalue())
        finally:
            sys.stdin = real_stdin
        assert code in (None, ran.code), ran.summary
        return ran

    def spawn(self, *arguments, program="tracegrad", env=None):
        start = Forked if self.forks and program != "python" else start_process
        self.children.append(start([BIN / program, *map(str, arguments)], self.root, os.environ | (env or {})))
        return self.children[-1]

    def finish(self, child, code=0):
        out, err = child.communicate(timeout=1800)
        assert code in (None, child.returncode), (child.returncode, out, err[-3000:])
        return Ran(child.returncode, out, err)

    def run(self, scene=None, *more, code=0):
        backend = ["--cohort", scene.cohort, "--evaluator", scene.evaluator] if scene else []
        return self("run", "--prompt", "prompt.md", "--candidate", "candidate.md", *backend, *more, code=code)

    def start_afresh(self, scene, *more):
        """As a new checkout would. Dagster's empty database is kept, only because making one is slow."""
        for path in self.store.iterdir():
            if path.name != "dagster":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        return self.run(scene, *more) if scene else None

    def verify(self, *more, code=0):
        return self("verify", "--json", *more, code=code).json

    def close(self):
        for child in self.children:
            if child.poll() is None:
                child.kill()
            child.communicate()
