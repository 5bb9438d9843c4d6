"""A project around agents/described_agent.py: recorded, set up by `init`, and with a real worker."""

import json
import os
import secrets
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from testkit.endpoint import Endpoint
from testkit.project import Project, commit
from testkit.scene import Scene

AGENT = [sys.executable, str(Path(__file__).with_name("agents") / "described_agent.py")]


def _refuse(**call):
    raise AssertionError(f"a replay reached a tool: {call}")


@contextmanager
def recorded_project(bench, *, prompt, tools, questions, model, tool, evaluator=None):
    project, endpoint = Project(bench.folder / secrets.token_hex(4)), Endpoint(model)
    (project.root / "tools.json").write_text(json.dumps(tools))
    (project.root / "questions.json").write_text(json.dumps(questions))
    project.candidate.unlink()
    commit(project, "prompt.md", prompt)
    scene = Scene(bench.connection, shlex.join(AGENT), endpoint.env, str(project.root))
    if evaluator:
        scene.kitaru.register_evaluator(scene.evaluator, evaluator)
    endpoint.tool = tool
    subprocess.run([*AGENT, scene.version_id], cwd=project.root, env=os.environ | endpoint.env, check=True)
    endpoint.tool = _refuse
    scene.sessions = [each.session.id for page in scene.kitaru.production(scene.agent_id, None) for each in page][::-1]
    try:
        with bench.server.worker(only_agent_version=scene.version_id, env=endpoint.env):
            project("init", "--agent", scene.agent, "--yes", "--starter", "none")
            yield project, scene, endpoint
    finally:
        endpoint.close()
