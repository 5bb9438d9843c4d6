"""Stopping a batch's process in each way, with a worker that takes one replay at a time."""

import signal
from collections import Counter
from dataclasses import replace

import pytest

from testkit.project import wait_for
from testkit.turns import Turn
from tests.shadow.holding import HeldAgent
from tracegrad_pipeline.assets.execution import register_partitions
from tracegrad_pipeline.assets.shadow import batch_execution
from tracegrad_pipeline.assets.wiring import BATCHES


@pytest.fixture
def worker(project, scene):
    """It takes no task until it is unpaused."""
    made = scene.prepare(4, concurrency=1)
    made.paused = True
    scene.mark(scene.sessions)
    scene.allow(project)
    return made


@pytest.fixture
def held(scene):
    with HeldAgent() as agent:
        yield agent


def statuses(scene):
    return sorted(each.status for each in scene.replays())


def resumes_with_each_sample_once(project, worker):
    worker.paused = False
    report = project("shadow", "start", "--batch", "batch-0001", "--json").json
    assert [row["status"] for row in report["rows"]] == ["completed"] * 4
    assert list(worker.agent_runs.values()) == [1] * 4


def test_ctrl_c_withdraws_what_is_queued_and_lets_what_runs_finish(project, scene, worker, held):
    worker.agent, worker.paused = held, False
    child = project.spawn("shadow", "start", scene.agent)
    wait_for(lambda: worker.running and len(scene.replays()) == 3)
    child.send_signal(signal.SIGINT)
    assert "Traceback" not in project.finish(child, code=130).err
    held.release()
    wait_for(lambda: statuses(scene) == ["canceled", "canceled", "completed"])
    assert worker.agent_runs.total() == 1
    resumes_with_each_sample_once(project, worker)


@pytest.mark.dagster
def test_terminating_the_dagster_run_starts_nothing_new(project, scene, store, worker):
    register_partitions(store, {BATCHES: ["batch-0001"]})
    config = f'{{"ops": {{"batch": {{"config": {{"step": "{scene.agent}"}}}}}}}}'
    selection = ["--select", "group:shadow", "--partition", "batch-0001", "--config-json", config]
    child = project.spawn(
        *["asset", "materialize", "-m", "tracegrad_pipeline.definitions", *selection],
        program="dagster",
        env={"DAGSTER_HOME": str(project.store / "dagster")},
    )
    wait_for(lambda: len(scene.replays()) == 3)
    child.send_signal(signal.SIGINT)  # What the UI's Terminate sends to a run's process.
    assert "what was pending is cancelled" in project.finish(child, code=None).err
    assert statuses(scene) == ["canceled"] * 3
    resumes_with_each_sample_once(project, worker)


def test_a_sample_that_a_worker_had_never_starts_again(project, scene, worker, held):
    worker.agent, worker.paused = held, False
    child = project.spawn("shadow", "start", scene.agent)
    wait_for(lambda: worker.running and len(scene.replays()) == 3)
    scene.kitaru.cancel_jobs([str(each.job_id) for each in scene.replays()])
    wait_for(lambda: project("shadow", "report", "--json").json["state"] == "stopping")
    held.release(Turn(error="killed halfway"))
    assert "cancelled in Kitaru" in project.finish(child, code=1).err
    report = project("shadow", "start", scene.agent, "--json").json
    assert [row["status"] for row in report["rows"]] == ["execution_failed", "completed", "completed", "completed"]
    assert list(worker.agent_runs.values()) == [1] * 4


def test_giving_up_on_a_worker_leaves_nothing_queued_for_the_next(project, scene, worker):
    settings = project.root / "tracegrad.toml"
    settings.write_text("[kitaru]\npatience_seconds = 0\n" + settings.read_text())
    child = project.spawn("shadow", "start", scene.agent)
    wait_for(lambda: len(scene.replays()) == 3)
    worker.stop()
    assert "without a worker" in project.finish(child, code=1).err
    assert statuses(scene) == ["canceled"] * 3


def test_the_short_assets_wait_out_a_lost_server(project, scene, store, proxy, worker, monkeypatch):
    worker.paused, seen = False, Counter()

    def down_for_a_while(request):
        seen[request] += 1
        # Kitaru's client tries three times by itself.
        if request in ("GET /api/v1/info", "POST /api/v1/investigations") and seen[request] <= 3:
            return 503, "application/json", b'{"detail": "restarting"}'
        return None

    proxy.before = down_for_a_while
    monkeypatch.chdir(project.root)
    replace(batch_execution(store, "batch-0001"), config={"batch": {"step": scene.agent}}).run()
    assert (seen["GET /api/v1/info"], seen["POST /api/v1/investigations"]) == (4, 4)
    assert project("shadow", "report", "--json").json["status"] == "completed"
