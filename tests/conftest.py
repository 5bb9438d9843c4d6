import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from playwright.sync_api import expect

from testkit.browser import open_page
from testkit.lab import Lab
from testkit.project import Project
from testkit.proxy import Proxy
from testkit.scene import Scene
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.sandbox.postgres import running_postgres
from tracegrad_pipeline.sandbox.server import KitaruServer
from tracegrad_pipeline.store.folder import Store

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
expect.set_options(timeout=60_000)
# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_real_kitaru_or_dagster(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("KITARU_", "DAGSTER_", "TRACEGRAD_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KITARU_CONFIG_DIR", str(tmp_path / "kitaru-config"))
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="session")
def server(postgres, tmp_path_factory):
    with KitaruServer(postgres, tmp_path_factory.mktemp("kitaru")) as running:
        yield running


@pytest.fixture
def connection(server, monkeypatch):
    monkeypatch.setenv("KITARU_API_URL", server.url)
    with Connection() as opened:
        assert opened.client
        yield opened


@pytest.fixture
def scene(connection):
    made = Scene(connection)
    yield made
    made.close()


@pytest.fixture
def proxy(server, scene, monkeypatch):
    """tracegrad goes through it; the scene and its workers do not."""
    running = Proxy(server.url)
    monkeypatch.setenv("KITARU_API_URL", running.url)
    yield running
    running.close()


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path / "my project")
    yield made
    made.close()


@pytest.fixture
def store(project):
    return Store(project.root)


@pytest.fixture
def page():
    with open_page() as opened:
        yield opened


@pytest.fixture
def real_agent(connection, project):
    """Registers one of tests/agents and records its answers to the questions."""
    scenes = []

    def register(framework, questions, variant="plain"):
        command = [sys.executable, str(Path(__file__).with_name("agents") / f"{framework}_agent.py")]
        env = {"PROJECT": str(project.root), "VARIANT": variant}
        scenes.append(made := Scene(connection, shlex.join(command), env))
        if questions:
            subprocess.run([*command, made.version_id, *questions], env=os.environ | env, check=True)
            made.sessions = [each.session.id for each in next(made.kitaru.production(made.agent_id, None))][::-1]
            made.freeze()
        (project.root / "tools.log").write_text("")
        return made

    yield register
    for made in scenes:
        made.close()
    for worker in connection.all(connection.client.workers.iter()):
        connection.call(connection.client.workers.delete(worker.id))


@pytest.fixture
def real_worker(server, real_agent):
    with server.worker(module="kitaru.worker") as worker:
        yield worker


@pytest.fixture
def lab(server, connection, project):
    with Lab(server, connection, project) as opened:
        yield opened
