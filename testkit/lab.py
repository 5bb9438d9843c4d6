"""An agent in a git repository, with its real framework, adapter and worker. Only its model is scripted."""

import csv
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from testkit.endpoint import Endpoint, follow_the_question
from testkit.forks import Forked
from testkit.scene import Scene
from tracegrad_pipeline.text import unified_diff

AGENTS = Path(__file__).parents[1] / "tests/agent/shapes"
COMMAND = shlex.join([sys.executable, "agent.py"])
OLD, NEW = "Look up the order", "Look up and cite the order"
FRAMEWORKS = ("pydantic_ai", "langgraph", "openai_agents")
KITARUS_WORKER = "kitaru.worker"


def sorted_requests(requests, *edits):
    texts = [json.dumps(each, indent=1, sort_keys=True) for each in requests]
    for old, new in edits:
        texts = [text.replace(old, new) for text in texts]
    return sorted(texts)


class Lab(ExitStack):
    def __init__(self, server, connection, project, endpoint=None):
        """With an `endpoint`, a worker that uses it is running already. Otherwise the lab starts its own."""
        super().__init__()
        self.server, self.connection, self.project, self._has_a_worker = server, connection, project, bool(endpoint)
        self.endpoint, self.source = endpoint or self.enter_context(closing(Endpoint())), project.root / "agent.py"
        self.endpoint.script, self.endpoint.requests = follow_the_question, []

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=self.project.root, check=True, capture_output=True)

    def install(self, name, shape="", worker="tracegrad_agent.worker"):
        """With no `worker`, the test starts its own."""
        shutil.copy(AGENTS / f"{name}.py", self.source)
        shutil.copy(AGENTS / "world.py", self.project.root)
        (self.project.root / "world.log").touch()
        # In a file, since tasks with other variables do not share the worker's preloaded libraries.
        (self.project.root / "shape.txt").write_text(shape)
        self.git("init", "-b", "main")
        self.git("add", "agent.py")
        self.git("commit", "--allow-empty", "-m", "The agent")
        framework = next((each for each in FRAMEWORKS if each in name or each == shape), name)
        self.env, self._worker = self.endpoint.env | {"FRAMEWORK": framework}, worker
        self.scene = Scene(self.connection, COMMAND, self.env, str(self.project.root))
        self._start_worker(self.scene.version_id)
        self.callback(self.scene.close)
        return self

    def _start_worker(self, version):
        if self._worker and not self._has_a_worker:
            self.callback(self._forget_workers)
            self.enter_context(
                self.server.worker(only_agent_version=version, module=self._worker, env=self.endpoint.env)
            )

    def new_version(self):
        self._start_worker(
            self.scene.kitaru.register_agent(self.scene.agent, COMMAND, self.env, str(self.project.root))
        )

    def write_the_ids_into_the_code(self):
        self.edit("**IDENTITY", f"agent_id={self.scene.agent_id!r}, agent_version_id={self.scene.version_id!r}")
        return self

    def _forget_workers(self):
        workers = self.connection.client.workers
        for worker in self.connection.all(workers.iter()):
            self.connection.call(workers.delete(worker.id))

    def import_from(self, adapter):
        """Switch the agent's one import, to Kitaru's own adapter ("kitaru_") or to ours ("tracegrad_agent.")."""
        other = "kitaru_" if adapter != "kitaru_" else "tracegrad_agent."
        self.source.write_text(self.source.read_text().replace(f"from {other}", f"from {adapter}"))
        self.git("commit", "--allow-empty", "-am", "Another adapter")

    def record(self, *questions):
        """Then the world moves on: the tools' log is emptied, and the day, the customer and the stock all change."""
        production = {"VERSION": self.scene.version_id, "QUESTIONS": json.dumps(questions)}
        self.project.finish(Forked(["agent.py"], self.project.root, os.environ | self.env | production))
        self.recorded = self.endpoint.take()
        self.scene.sessions = [
            each.session.id for each in next(self.scene.kitaru.production(self.scene.agent_id, None))
        ][::-1]
        (self.project.root / "world.log").write_text("")
        return self

    def frozen(self):
        """For commands that name a cohort."""
        self.scene.freeze()
        return self.scene

    def edit(self, old=OLD, new=NEW):
        assert old in self.source.read_text()
        self.source.write_text(self.source.read_text().replace(old, new))

    def ask(self, *more, change=("--candidate", "agent.py", "--base", "main"), code=0):
        sessions = ("--agent", self.scene.agent, "--evaluator", self.scene.evaluator)
        return self.project("verify", "--json", *change, *sessions, *more, code=code)

    def verify(self, *more, **options):
        return self.ask(*more, **options).json

    @property
    def rows(self):
        rows = csv.DictReader(io.StringIO(self.project("report", "--format", "csv").out))
        return sorted(rows, key=lambda row: int(row["number"]))

    @property
    def outcomes(self):
        return [f"{row['kind']}: {row['detail']}" if row["detail"] else row["outcome"] for row in self.rows]

    @property
    def effects(self):
        """What the agent has done to the world since it was recorded."""
        return (self.project.root / "world.log").read_text().split()

    def assert_faithful(self, *edits, only=lambda request: True):
        wanted = sorted_requests(filter(only, self.recorded), *edits or [(OLD, NEW)])
        sent = sorted_requests(self.endpoint.take())
        assert sent == wanted, unified_diff("\n".join(wanted), "\n".join(sent), "wanted", "sent")
        assert self.effects == [], self.effects
