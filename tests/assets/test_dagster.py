"""The same assets from Dagster's own command line, one at a time, and from its UI."""

import asyncio
import json
import os
import shutil
import signal
import threading
import time
from uuid import UUID

import dagster as dg
import pytest
from kitaru.api_models.v1.agent_version import AgentVersionUpdateRequest, RunSpec
from playwright.sync_api import expect

from testkit.jobs import verify_job
from testkit.project import BIN, wait_for
from testkit.scene import Scene
from testkit.turns import BASELINE, CANDIDATE, Turn
from testkit.worker import good_or_bad
from tracegrad_pipeline.definitions import defs
from tracegrad_pipeline.sandbox.processes import Service, answers, free_port

pytestmark = pytest.mark.dagster

ASSETS = [
    "proposal",
    "preflight",
    "validated_cohort",
    "experiment_run",
    "replay_results",
    "follow_ups",
    "comparison",
    "verification",
    "report",
]


MATERIALIZE = ("asset", "materialize", "-m", "tracegrad_pipeline.definitions")


def home(project):
    return {"DAGSTER_HOME": str(project.store / "dagster")}


def materialize(project, selection, partition="run-0001", *more, code=0):
    arguments = [*MATERIALIZE, "--select", selection, "--partition", partition, *more]
    return project.finish(project.spawn(*arguments, program="dagster", env=home(project)), code)


@pytest.fixture
def execute(project, monkeypatch):
    """In this process, as a run of its own that starts from the stored files."""
    monkeypatch.chdir(project.root)

    def run(assets=None, config=None, job="verify", partition="run-0001", **options):
        with dg.DagsterInstance.from_config(str(project.store / "dagster")) as instance:
            instance.add_dynamic_partitions("tracegrad_runs" if job == "verify" else "tracegrad_batches", [partition])
            return defs.resolve_job_def(job).execute_in_process(
                instance=instance,
                partition_key=partition,
                asset_selection=assets and list(map(dg.AssetKey, assets)),
                run_config={"ops": {"proposal" if job == "verify" else "batch": {"config": config}}}
                if config
                else None,
                raise_on_error=False,
                **options,
            )

    return run


def failure(result):
    (event,) = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description


def test_the_stock_command_opens_the_gate_and_shares_a_run_with_ours(project, scene):
    scene.prepare()
    project.run(scene)
    ours = project.spawn("verify")
    materialize(project, "group:verification")
    project.finish(ours)
    assert len(scene.runs()) == 1
    shutil.rmtree(project.store / "verification")
    materialize(
        project, "group:verification", "run-0001", "--config-json", '{"ops": {"proposal": {"config": {"repeat": 2}}}}'
    )
    assert "on all 2 repeats" in project("apply", "--yes").out


def test_by_hand_one_process_an_asset(project, scene):
    scene.prepare()
    project.run(scene)
    for asset in ASSETS:
        assert len(scene.runs()) == (ASSETS.index(asset) > 3)
        materialize(project, asset)
    project("apply", "--yes")
    assert not [
        path
        for path in project.store.glob("runs/**/*")
        if path.is_file() and not json.loads(path.read_text())["format_version"]
    ]


def test_the_asset_that_spends_does_not_trust_an_old_preflight(project, scene, execute):
    worker = scene.prepare()
    project.run(scene)
    assert "Materialise validated_cohort" in failure(execute(["experiment_run"]))
    assert execute(ASSETS[:3]).success
    worker.stop()
    refused = execute(["experiment_run"])
    assert "No worker is polling" in failure(refused)
    assert not [event for event in refused.all_events if event.is_step_up_for_retry]
    scene.worker()
    edit = AgentVersionUpdateRequest(run_spec=RunSpec(command="other"))
    scene.connection.call(scene.client.agent_versions.update(UUID(scene.version_id), edit))
    assert "run spec was edited" in failure(execute(["experiment_run"]))
    assert scene.experiments() == []


def test_re_executing_a_rerun_pays_for_it_once(project, scene, execute):
    scene.prepare()
    project.run(scene)
    assert [check.passed for check in execute().get_asset_check_evaluations()] == [True, True]
    assert execute(config={"rerun": True}).success
    assert execute(ASSETS[1:]).success
    assert len(scene.runs()) == 2
    assert "so it cannot change" in failure(execute(config={"cohort": "another"}))
    assert "is not a run id" in failure(execute(partition="../outside"))


def test_a_failed_verification_is_materialised_with_a_failed_check_and_inert_metadata(project, scene, execute):
    scene.prepare(2, lambda case: Turn(error="\x1b[2J ![x](http://127.0.0.1/x)" if case.replay else None))
    project.run(scene)
    result = execute()
    assert failure(result).startswith("INCONCLUSIVE. Only 0 of 2")
    assert "launch it again with rerun: true in the config" in failure(result)
    assert {check.check_name: check.passed for check in result.get_asset_check_evaluations()} == {
        "conclusive": False,
        "fail_on_rules": True,
    }
    shown = {asset: result.asset_materializations_for_node(asset)[0].metadata for asset in ASSETS}
    assert shown["validated_cohort"]["sessions"].value == shown["comparison"]["failed"].value == 2
    assert shown["experiment_run"]["kitaru"].value.endswith("?run=1")
    assert shown["comparison"]["sessions"].value.endswith(r">) **failed** `\x1b[2J ![x](http://127.0.0.1/x)`")
    assert r"`\x1b[2J ![x](http://127.0.0.1/x)`" in shown["report"]["report"].value


def test_re_executing_the_older_of_two_reruns_never_pays(project, scene, execute):
    scene.prepare(2)
    project.run(scene)
    older = execute(config={"rerun": True})
    assert execute(config={"rerun": True}).success
    with dg.DagsterInstance.from_config(str(project.store / "dagster")) as instance:
        options = dg.ReexecutionOptions(parent_run_id=older.run_id)
        tags = {"dagster/partition": "run-0001"}
        job = dg.reconstructable(verify_job)
        assert dg.execute_job(job, instance, reexecution_options=options, tags=tags).success
    assert len(scene.runs()) == 2


def test_a_refused_partition_takes_the_corrected_config_or_file_and_fixes_name_config(project, scene, execute):
    worker = scene.prepare(4)
    neighbour = Scene(scene.connection)
    neighbour.kitaru.register_cohort("tracegrad-recent", neighbour.agent, neighbour.record(1), "namesake")
    project.run(scene)
    config = {"prompt": "prompt.md", "candidate": "candidate.md", "agent": scene.agent, "evaluator": [scene.evaluator]}
    project.prompt.write_text("Not what was recorded.")
    assert "as `prompt`" in failure(execute(config=config, partition="mine"))
    project.prompt.write_text(BASELINE)
    assert "above `max_cost`" in failure(execute(config={"max_cost": 0.001}, partition="mine"))
    asked = {"last": 3, "agent": scene.agent, "per_session": True, "confirm": True, "fail_on": ["regression"]}
    tripped = execute(config=asked, partition="mine")
    assert failure(tripped).startswith("fail_on regression: found 1")
    assert (
        tripped.asset_materializations_for_node("report")[0].metadata["to_apply"].value == "tracegrad apply --run mine"
    )
    bought = [
        tripped.asset_materializations_for_node(each)[0].metadata["replays_bought"].value
        for each in ("experiment_run", "follow_ups")
    ]
    assert bought == [3, worker.agent_runs.total()] == [3, 9]


@pytest.mark.parametrize("moment", ["reading the cohort", "ordering", "watching"])
def test_terminate_buys_nothing_more_and_a_re_execution_buys_only_what_is_missing(
    project, scene, proxy, execute, moment
):
    """The UI's Terminate interrupts the run's process, as this does."""
    worker = scene.prepare(4, lambda case: Turn(takes=0.1), concurrency=1)
    project.run(scene)
    worker.agent = lambda case: setattr(worker, "paused", True) or Turn()
    child = project.spawn(
        *MATERIALIZE, "--select", "group:verification", "--partition", "run-0001", program="dagster", env=home(project)
    )
    moments = {
        "reading the cohort": lambda request: request.endswith("/full"),
        "ordering": lambda request: request.startswith("POST") and request.endswith("/runs"),
        "watching": lambda request: "/experiment-runs/" in request and worker.settled,
    }
    worker.paused = moment != "watching"

    def interrupt(request):
        if moments[moment](request):
            proxy.before = lambda request: None
            child.send_signal(signal.SIGINT)
            time.sleep(0.5)

    proxy.before = interrupt
    assert "Terminated" in project.finish(child, code=1).err
    assert "running" not in [run.status for run in scene.runs()]
    assert len(scene.runs()) == (moment != "reading the cohort")
    worker.agent, worker.paused = lambda case: Turn(), False
    again = execute()
    assert again.success
    assert again.asset_materializations_for_node("follow_ups")[0].metadata["replays_reused"].value == (
        moment == "watching"
    )
    assert worker.agent_runs.total() == 4


def test_a_confirming_replay_that_terminate_left_unscored_is_scored_and_not_run_again(project, scene, execute):
    interrupted = threading.Event()

    def score(*arguments):
        if worker.agent_runs["question 1", BASELINE] and not interrupted.is_set():
            interrupted.set()
            worker.paused = True
            child.send_signal(signal.SIGINT)
            return held
        return good_or_bad(*arguments)

    async def wait():
        return asyncio.get_running_loop().create_future()

    held = scene.connection.call(wait())
    worker = scene.prepare(2, lambda case: Turn("BAD" if case.n and "cite" in case.prompt else "GOOD"), score=score)
    project.settings("[kitaru]\nconfirm = true\n")
    project.run(scene)
    child = project.spawn(
        *MATERIALIZE, "--select", "group:verification", "--partition", "run-0001", program="dagster", env=home(project)
    )
    assert "Terminated" in project.finish(child, code=1).err
    held.get_loop().call_soon_threadsafe(held.set_result, None)
    worker.paused = False
    assert execute().success
    result = project.verify()
    assert (result["noise"]["steady_regressed_sessions"], result["earlier_failures"]) == (scene.sessions[1:], [])
    assert worker.agent_runs.total() == 8


def test_a_shadow_batch_from_run_config(project, scene, execute):
    scene.prepare(2)
    project.run(scene)
    project("shadow", "mark", scene.sessions[0], "correct")
    config = {"step": scene.agent, "prompt_template": CANDIDATE, "bucket": {"model": "scripted"}}
    assert "replay.safe_agents" in failure(execute(config=config, job="shadow_replay", partition="try-1"))
    project.settings(f'[replay]\nsafe_agents = ["kitaru:{scene.agent}"]')
    assert execute(config=config, job="shadow_replay", partition="try-1").success
    assert "1 awaiting a mark" in project("shadow", "report", "--batch", "try-1").out
    materialize(project, "group:shadow", "try-1")
    assert len(scene.replays()) == 1
    project("apply", "--yes", code=1)


def test_the_ui_alone_makes_and_verifies_a_run(project, scene, page, tmp_path):
    scene.prepare()
    port = free_port()
    site = f"http://127.0.0.1:{port}"
    ui = Service(
        [BIN / "tracegrad", "ui", "--port", str(port)], log=tmp_path / "ui.log", env=os.environ, cwd=project.root
    )
    try:
        ui.wait_until(lambda: answers(f"{site}/server_info"))
        page.goto(f"{site}/locations/tracegrad_pipeline.definitions/jobs/verify")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_text("Add a partition").click()
        page.get_by_placeholder("name", exact=True).fill("from-the-ui")
        with page.expect_response(lambda response: "addDynamicPartition" in (response.request.post_data or "")):
            page.get_by_role("button", name="Save").click()
        # The dialog does not always select the partition that it has just added.
        page.reload()
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("dialog").get_by_text("All", exact=True).click()
        expect(page.get_by_role("button", name="Launch 1 run")).to_be_visible()
        page.get_by_text("Config", exact=True).click()
        page.get_by_role("button", name="Add config").click()
        config = {
            "prompt": "prompt.md",
            "candidate": "candidate.md",
            "cohort": scene.cohort,
            "evaluator": [scene.evaluator],
        }
        expect(page.get_by_text("No errors")).to_be_visible()
        page.locator(".CodeMirror").last.click()
        with page.expect_response(lambda response: scene.cohort in (response.request.post_data or "")):
            page.keyboard.insert_text(json.dumps({"ops": {"proposal": {"config": config}}}))
        page.get_by_role("button", name="Save config").click()
        expect(page.get_by_text("Config saved")).to_be_visible()
        page.get_by_role("button", name="Launch 1 run").click()
        wait_for(lambda: list(project.store.glob("verification/*.json")), 120)
        page.goto(f"{site}/assets/report?view=partitions&partition=from-the-ui")
        expect(page.get_by_text("REVIEW").first).to_be_visible()
    finally:
        ui.stop()
    project("apply", "--yes")
    assert project.prompt.read_text() == CANDIDATE
