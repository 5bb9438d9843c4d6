"""A live tool is never forgotten. On a real server, with outcomes scripted by the in-process worker."""

from contextlib import ExitStack
from uuid import UUID

import pytest
from kitaru.api_models.v1.task import TaskClaimRequest, TaskUpdateRequest
from kitaru.api_models.v1.worker import WorkerCreateRequest, WorkerRuntime

from testkit.project import wait_for
from testkit.proxy import DROP
from testkit.scene import EVALUATOR_SCRIPT, Scene
from testkit.turns import BASELINE, CANDIDATE, Tool, Turn, record
from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.sandbox.server import KitaruServer


def assert_shut_until_a_rerun(project, scene, worker, *flags):
    """Here and in a fresh checkout, whatever is asked."""
    paid = worker.agent_runs.total()
    for asked in (flags, ["--retry", "--confirm"]):
        assert "ran for real" in project.verify(*asked, code=3)["reason"]
        project("apply", "--yes", code=1)
        project.start_afresh(scene)
    assert worker.agent_runs.total() == paid


@pytest.mark.parametrize(("flags", "ending"), [(["--repeat", "2"], "cancelled"), (["--control"], "crashed")])
def test_in_a_repeat_or_a_control_that_nobody_watched(project, scene, flags, ending):
    worker = scene.prepare(3, lambda case: Turn(), concurrency=1)
    project.run(scene)
    project.verify()
    worker.paused = True
    child = project.spawn("verify", *flags)
    wait_for(lambda: len(scene.runs()) == 2)
    child.kill()

    def fires(case):
        worker.paused = ending == "cancelled"
        return Turn(tools=[Tool(live=True)], error="boom" if ending == "crashed" else None)

    worker.agent, worker.paused = fires, False
    wait_for(lambda: scene.runs()[1].progress.pending == (2 if ending == "cancelled" else 0))
    if ending == "cancelled":
        scene.connection.call(scene.client.experiment_runs.cancel(scene.runs()[1].id))
    worker.paused = False
    assert "nobody has read" in project("apply", "--yes", code=1).err
    assert_shut_until_a_rerun(project, scene, worker, *flags)
    worker.agent = lambda case: Turn()
    assert project.verify("--rerun", *flags)["status"] == "completed"


def test_in_a_control_that_another_candidate_bought(project, scene):
    worker = scene.prepare(2, lambda case: Turn(tools=[Tool(live=case.prompt == BASELINE)]))
    project.run(scene)
    project.verify("--control", code=3)
    project.candidate.write_text(CANDIDATE + "- Be kind.\n")
    project.start_afresh(scene)
    paid = worker.agent_runs.total()
    assert "In the control" in project("verify", "--control", code=1).err
    assert worker.agent_runs.total() == paid


def test_seen_just_before_the_server_is_lost(project, scene, proxy):
    worker = scene.prepare(3, lambda case: Turn(tools=[Tool(live=case.nth == 1)], takes=0.5 * case.nth), concurrency=1)
    project.settings("[kitaru]\npatience_seconds = 0")
    project.run(scene)
    project.verify()
    lost = []
    proxy.before = lambda request: lost.append(1) or DROP if lost or request.endswith("/cancel") else None
    project("verify", "--repeat", "2", code=1)
    project("apply", "--yes", code=1)
    project("check", "candidate.md", code=1)
    proxy.before = lambda request: None
    wait_for(lambda: scene.runs()[1].ended_at)
    assert_shut_until_a_rerun(project, scene, worker)


@pytest.mark.parametrize("live", [True, False])
def test_recorded_by_a_worker_that_then_died(project, postgres, tmp_path, monkeypatch, live):
    """Kitaru runs the task again, and nothing links the first session to the replay. Its spend counts too."""
    settings = {"TASK_HEARTBEAT_TIMEOUT_SECONDS": "1", "TASK_SWEEP_INTERVAL_SECONDS": "1"}
    with KitaruServer(postgres, tmp_path, settings) as server, ExitStack() as stack:
        monkeypatch.setenv("KITARU_API_URL", server.url)
        scene = Scene(stack.enter_context(Connection()))
        worker = scene.prepare(1, lambda case: Turn())
        stack.callback(worker.stop)
        worker.paused = True
        project.run(scene)
        child = project.spawn("verify", "--json", "--max-cost", "1")
        wait_for(scene.runs)

        async def take_the_task_and_die():
            doomed = await scene.client.workers.create(
                WorkerCreateRequest(name="doomed", scope=worker.scope, runtime=WorkerRuntime(platform="test"))
            )
            (item,) = (
                await scene.client.with_token(doomed.token.get_secret_value()).tasks.claim(
                    TaskClaimRequest(max_tasks=1)
                )
            ).tasks
            client = scene.client.with_token(item.token.get_secret_value())
            await client.tasks.update(item.task.id, TaskUpdateRequest(status="running"))
            replay = await client.replays.get(UUID(str(item.spec.details.replay_id)))
            turn = Turn(tools=[Tool(live=True)] * live, cost=0.01 if live else 5, unfinished=True)
            await record(client, turn, "question 0", CANDIDATE, replay=replay)

        scene.connection.call(take_the_task_and_die())
        worker.paused = not live
        assert ("ran for real" if live else "passed --max-cost") in project.finish(child, code=3).json["reason"]
        if live:
            assert_shut_until_a_rerun(project, scene, worker)


@pytest.mark.parametrize("between", ["another evaluator", "another cohort"])
def test_a_live_tool_outweighs_every_earlier_pass_until_a_rerun(project, scene, between):
    mended = []
    scene.prepare(2, lambda case: Turn(tools=[Tool(live=case.n == 1 and case.nth > 0 and not mended)]))
    project.run(scene)
    project.verify()
    if between == "another evaluator":
        scene.kitaru.register_evaluator(f"{scene.evaluator}-b", EVALUATOR_SCRIPT)
        project.verify("--evaluator", f"{scene.evaluator}-b")
        live, passed = "run-0002", "run-0001"
    else:
        scene.kitaru.register_cohort(f"{scene.cohort}-b", scene.agent, scene.sessions[:1], "few")
        project.verify("--cohort", f"{scene.cohort}-b")
        live, passed = "run-0001", "run-0002"
    project.verify("--run", live, "--repeat", 2, code=3)
    assert f"reached a tool in {live}" in project("check", "candidate.md", code=1).err
    assert f"reached a tool in {live}" in project("apply", "--yes", "--run", passed, code=1).err
    mended.append(True)
    project.verify("--run", live, "--rerun")
    project("check", "candidate.md")
