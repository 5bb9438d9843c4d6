import gc
import os
import shutil
import signal
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import settings
from playwright.sync_api import expect

from testkit import steps
from testkit.browser import open_page
from testkit.endpoint import Endpoint
from testkit.lab import Lab
from testkit.project import Project
from testkit.proxy import Proxy
from testkit.scene import Scene
from tracegrad_pipeline.assets import execution
from tracegrad_pipeline.jobs import Jobs
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.resources.instance import dagster_home
from tracegrad_pipeline.sandbox.postgres import running_postgres
from tracegrad_pipeline.sandbox.server import KitaruServer
from tracegrad_pipeline.store.folder import Store

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")
expect.set_options(timeout=60_000)
# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
# Tests reach only loopback, and every HTTP client would otherwise parse all the trusted certificates.
os.environ.pop("SSL_CERT_FILE", None)
os.environ["SSL_CERT_DIR"] = os.devnull
Project.forks = True
gc.set_threshold(50_000)


def shares_the_lab(item):
    return "lab" in item.fixturenames and not item.get_closest_marker("own_worker")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(shares_the_lab, items):
        item.add_marker(pytest.mark.xdist_group("lab"))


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
def dagster_instance(tmp_path_factory):
    os.environ.pop("DAGSTER_HOME", None)
    return dagster_home(Store(tmp_path_factory.mktemp("dagster")))


@pytest.fixture(autouse=True)
def _dagster_only_where_it_is_the_subject(request, monkeypatch, dagster_instance, _no_real_kitaru_or_dagster):
    """Elsewhere `verify` calls the steps directly, and what still runs on Dagster shares one instance."""
    if not request.node.get_closest_marker("dagster"):
        monkeypatch.setenv("DAGSTER_HOME", str(dagster_instance))
        monkeypatch.setattr(Jobs, "_execute", steps.execute)
        monkeypatch.setattr(execution, "register_partitions", steps.register_batches_only)


@pytest.fixture(scope="session")
def idle_server(postgres, tmp_path_factory):
    with KitaruServer(postgres, tmp_path_factory.mktemp("kitaru")) as running:
        yield running


@pytest.fixture(scope="session")
def shared_lab(postgres, tmp_path_factory):
    """A server whose one real worker takes every task. Its libraries stay loaded while the folder stays."""
    with (
        KitaruServer(postgres, tmp_path_factory.mktemp("kitaru")) as running,
        closing(Endpoint()) as endpoint,
        running.worker(env=endpoint.env),
    ):
        yield SimpleNamespace(server=running, endpoint=endpoint, root=tmp_path_factory.mktemp("lab") / "my project")


@pytest.fixture
def shared(request):
    return request.getfixturevalue("shared_lab") if shares_the_lab(request.node) else None


@pytest.fixture
def server(request, shared):
    return shared.server if shared else request.getfixturevalue("idle_server")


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
def project(tmp_path, shared):
    for path in shared.root.glob("*") if shared else ():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    made = Project(shared.root if shared else tmp_path / "my project")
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
def lab(server, connection, project, shared):
    with Lab(server, connection, project, shared and shared.endpoint) as opened:
        yield opened
