"""One fingerprint, one experiment run."""

import random
import shutil
import signal
import threading
import time

import dagster as dg
import pytest

from testkit.project import Project, wait_for
from testkit.proxy import DROP
from testkit.turns import CANDIDATE

ITS_OWN = ("experiment_run_id", "verification_fingerprint", "candidate_prompt_hash")


def creates_a_run(request):
    return request.startswith("POST") and request.endswith("/runs")


def dagster_statuses(project):
    with dg.DagsterInstance.from_config(str(project.store / "dagster")) as instance:
        return [run.status.value for run in reversed(instance.get_runs())]


@pytest.mark.dagster
@pytest.mark.parametrize("seed", range(2))
def test_kill_9_at_any_point_ends_in_one_run_and_the_same_result(project, scene, proxy, seed):
    """Ten kills a seed. Idempotency keys are stripped, as if they had always expired."""
    scene.prepare(2)
    proxy.without_headers.add("idempotency-key")
    project.run(scene)
    project.verify()
    seeded = random.Random(seed)

    def attempt(name):
        project.candidate.write_text(f"{CANDIDATE}- Rule {name:>6}.\n")
        project.run(scene)
        proxy.requests.clear()
        return project.spawn("verify", "--json")

    def comparable(result):
        timed = {"baseline_usage", "candidate_usage"}
        return {name: value for name, value in result.items() if name not in {*ITS_OWN, *timed}}

    child, started = attempt("none"), time.monotonic()
    expected = comparable(project.finish(child).json)
    life, requests = time.monotonic() - started, list(proxy.requests)
    create = next(position for position, request in enumerate(requests, 1) if creates_a_run(request))
    points = [("before", creates_a_run), ("after", creates_a_run)] if seed == 0 else []
    points += [("after", lambda request: "aggregates" in request)]
    for position in seeded.sample(range(1, create + 6), 6 - len(points)):
        points.append(
            (seeded.choice(["before", "after"]), lambda _, position=position: len(proxy.requests) >= position)
        )
    points += [("clock", life * (quarter + seeded.random()) / 4) for quarter in range(4)]

    for number, (moment, when) in enumerate(points):
        child = attempt(str(number))
        if moment == "clock":
            time.sleep(when)
            child.kill()
        else:
            setattr(
                proxy, moment, lambda request, child=child, when=when: (child.kill() or DROP) if when(request) else None
            )
        if project.finish(child, code=None).code != -signal.SIGKILL:
            assert moment == "clock"
            points.append((moment, when * 0.8))  # It ended first, so this point is tried again a little earlier.
        proxy.before = proxy.after = lambda request: None
        assert comparable(project.verify()) == expected
        assert len(scene.runs()) == number + 3
    assert set(dagster_statuses(project)) <= {"SUCCESS", "FAILURE"}


@pytest.mark.parametrize("keys_expired", [False, True])
def test_lost_responses_to_the_create_request(project, scene, proxy, keys_expired):
    scene.prepare().paused = True
    project.run(scene)
    if keys_expired:
        proxy.without_headers.add("idempotency-key")
    losses = iter([DROP] * 3)
    proxy.after = lambda request: next(losses, None) if creates_a_run(request) else None
    child = project.spawn("verify", "--json")
    wait_for(lambda: any("/api/v1/experiment-runs/" in request and "GET" in request for request in proxy.requests))
    scene.workers[0].paused = False
    assert project.finish(child).json["experiment_run_id"] == str(scene.runs()[0].id)
    assert scene.workers[0].agent_runs.total() == 4
    assert len(scene.runs()) == (3 if keys_expired else 1)


@pytest.mark.dagster
def test_a_dagster_run_that_died_after_the_verdict_is_closed_by_asking_again(project, scene, store):
    scene.prepare(2)
    project.run(scene)
    project.verify()
    with dg.DagsterInstance.from_config(str(project.store / "dagster")) as instance:
        dead = instance.add_run(dg.DagsterRun("verify", status=dg.DagsterRunStatus.STARTED))
    (store.dagster_locks / dead.run_id).touch()
    project.verify()
    project.verify()
    assert dagster_statuses(project) == ["SUCCESS", "FAILURE", "SUCCESS"]


@pytest.mark.dagster
def test_two_processes_and_a_deleted_store(project, scene):
    scene.prepare()
    project.run(scene)
    shutil.rmtree(project.store / "dagster")
    first, second = (project.finish(child).json for child in [project.spawn("verify", "--json") for _ in range(2)])
    shutil.rmtree(project.store)
    project.run(scene)
    assert first == second == project.verify()
    assert len(scene.runs()) == 1


def test_of_twins_from_two_accounts_the_lower_number_survives(project, scene, proxy, tmp_path):
    worker = scene.prepare()
    worker.paused = True
    checkouts = [project, Project(tmp_path / "other")]
    proxy.without_headers.add("idempotency-key")
    together = threading.Barrier(2, timeout=60)
    proxy.before = lambda request: together.wait() * 0 if creates_a_run(request) else None
    for checkout in checkouts:
        checkout.run(scene)
    children = [checkout.spawn("verify", "--json") for checkout in checkouts]
    wait_for(lambda: [run.status for run in scene.runs()] == ["running", "canceled"])
    worker.paused = False
    results = [checkout.finish(child).json for checkout, child in zip(checkouts, children, strict=True)]
    shutil.rmtree(project.store)
    project.run(scene)
    assert results[0] == results[1] == project.verify()
    assert results[0]["experiment_run_id"] == str(scene.runs()[0].id)
    assert worker.agent_runs.total() == 4


@pytest.mark.dagster
def test_ctrl_c_exits_130_and_the_same_command_resumes_even_with_rerun(project, scene):
    worker = scene.prepare()
    project.run(scene)
    project.verify()
    worker.paused = True
    child = project.spawn("verify", "--rerun", "--repeat", "2")
    wait_for(lambda: len(scene.runs()) == 2)
    child.send_signal(signal.SIGINT)
    assert "tracegrad cancel" in project.finish(child, code=130).err
    worker.paused = False
    wait_for(lambda: scene.runs()[1].status == "completed")
    assert project.verify("--rerun", "--repeat", "2")["experiment_run_id"] == str(scene.runs()[1].id)
    assert len(scene.runs()) == 3
    assert dagster_statuses(project)[1] in ("CANCELED", "FAILURE")


@pytest.mark.dagster
@pytest.mark.parametrize("flags", [[], ["--per-session"]])
def test_ctrl_c_under_a_limit_on_cost_cancels_what_is_pending(project, scene, flags):
    worker = scene.prepare()
    project.run(scene)
    worker.paused = True
    child = project.spawn("verify", "--max-cost", "5", *flags)
    wait_for(scene.replays)
    child.send_signal(signal.SIGINT)
    assert "What was pending is cancelled" in project.finish(child, code=130).err
    wait_for(lambda: {each.status for each in scene.replays()} == {"canceled"})
    worker.paused = False
    assert project.verify("--max-cost", "5", *flags)["status"] == "completed"
    assert worker.agent_runs.total() == 4


@pytest.mark.parametrize("ending", ["cancelled", "deleted"])
def test_a_run_that_was_cancelled_or_deleted_does_not_trap_the_user(project, scene, ending):
    worker = scene.prepare()
    worker.paused = True
    project.run(scene)
    child = project.spawn("verify")
    wait_for((project.store / "runs/run-0001/pipeline-assets/experiment_run.json").exists)
    if ending == "cancelled":
        assert str(scene.runs()[0].id) in project("cancel").out
    else:
        scene.connection.call(scene.client.experiment_runs.delete(scene.runs()[0].id))
    code = 3 if ending == "cancelled" else 1
    for ran in (project.finish(child, code=code), project("verify", code=code)):
        assert f"was {ending}" in ran.out + ran.err
        assert "--rerun" in ran.out + ran.err
    project("apply", "--yes", code=1)
    worker.paused = False
    assert project.verify("--rerun")["status"] == "completed"
    assert worker.agent_runs.total() == 4
    assert "Nothing is running" in project("cancel").out
