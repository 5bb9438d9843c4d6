"""A team's set-up: Dagster on PostgreSQL with its daemon and queue, and two real workers."""

import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import dagster as dg
import httpx
import pytest
from kitaru.api_models.v1.task import TaskListParams

from testkit.project import BIN, wait_for
from testkit.turns import CANDIDATE
from tracegrad_pipeline.kitaru.filters import all_of, where
from tracegrad_pipeline.sandbox.postgres import find_binaries
from tracegrad_pipeline.sandbox.processes import Service, answers, free_port
from tracegrad_pipeline.sandbox.server import KitaruServer

pytestmark = pytest.mark.dagster
ROOT = Path(__file__).parents[2]
LAUNCH = """mutation ($params: ExecutionParams!) { launchRun(executionParams: $params) { __typename } }"""


@pytest.fixture
def server(postgres, tmp_path):
    """One that takes a dead worker's tasks back in seconds."""
    with KitaruServer(
        postgres, tmp_path, {"TASK_HEARTBEAT_TIMEOUT_SECONDS": "10", "TASK_SWEEP_INTERVAL_SECONDS": "1"}
    ) as running:
        yield running


@pytest.mark.own_worker
def test_two_workers_and_one_is_killed(project, server, lab):
    scene = lab.install("stock_pydantic_ai", worker=None).record(*(f"refund {n}" for n in range(4))).frozen()
    project.run(scene)
    running = TaskListParams(filter=all_of(where("kind", "agent"), where("status", "running")))
    with server.worker(1) as doomed, server.worker(1):
        child = project.spawn("verify", "--json")
        wait_for(lambda: len(scene.connection.all(scene.client.tasks.iter(running))) == 2)
        doomed.stop(signal.SIGKILL)
        result = project.finish(child).json
    assert result["improved_sessions"] == scene.sessions
    assert max(task.attempt for task in scene.connection.all(scene.client.tasks.iter())) > 1
    assert (len(scene.runs()), lab.effects) == (1, [])


def test_three_verifications_through_the_daemons_queue(project, scene, postgres, tmp_path, monkeypatch):
    worker = scene.prepare()
    worker.paused = True
    url = f"postgresql+psycopg2://postgres:{postgres.password}@127.0.0.1:{postgres.port}/dagster"
    createdb = [find_binaries() / "createdb", "-h", "127.0.0.1", "-p", str(postgres.port), "-U", "postgres", "dagster"]
    subprocess.run(createdb, env={"PGPASSWORD": postgres.password}, check=True)
    home = tmp_path / "dagster-home"
    home.mkdir()
    (home / "dagster.yaml").write_text((ROOT / "examples/team/dagster.yaml").read_text())
    for name, value in {"DAGSTER_HOME": home, "DAGSTER_PG_URL": url, "TRACEGRAD_PROJECT": project.root}.items():
        monkeypatch.setenv(name, str(value))
    candidates = {"run-0001": CANDIDATE, "run-0002": "Be brief.", "run-0003": CANDIDATE + "- Be kind."}
    for candidate in candidates.values():
        project.candidate.write_text(candidate)
        project.run(scene)

    port, workspace = free_port(), ["-w", ROOT / "workspace.yaml"]
    with ExitStack() as stack, dg.DagsterInstance.get() as instance:
        for program, *arguments in (
            ("dagster-webserver", "-h", "127.0.0.1", "-p", str(port)),
            ("dagster-daemon", "run"),
        ):
            service = Service([BIN / program, *arguments, *workspace], log=tmp_path / f"{program}.log", env=os.environ)
            stack.callback(service.stop)
        service.wait_until(lambda: answers(f"http://127.0.0.1:{port}/server_info"))
        for run_id in candidates:
            params = {
                "selector": {
                    "repositoryLocationName": "tracegrad",
                    "repositoryName": "__repository__",
                    "jobName": "verify",
                },
                "executionMetadata": {"tags": [{"key": "dagster/partition", "value": run_id}]},
            }
            launched = httpx.post(
                f"http://127.0.0.1:{port}/graphql", json={"query": LAUNCH, "variables": {"params": params}}, timeout=60
            )
            assert launched.json()["data"]["launchRun"]["__typename"] == "LaunchRunSuccess"
        wait_for(lambda: len(scene.runs()) == 3, 150)
        worker.paused = False
        wait_for(lambda: all(run.is_finished for run in instance.get_runs()), 120)
        for run in instance.get_runs():
            assert run.is_success
            assert instance.all_logs(run.run_id, of_type=dg.DagsterEventType.PIPELINE_ENQUEUED)
    improved = [
        len(project("report", "--run", run_id, "--format", "json").json["improved_sessions"]) for run_id in candidates
    ]
    assert (improved, len(scene.runs())) == ([1, 0, 1], 3)
