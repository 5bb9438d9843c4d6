"""What 0.1.0 paid for is adopted. Its own code, taken from git, does the paying; outcomes are scripted."""

import io
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from testkit.project import wait_for
from testkit.turns import Tool, Turn

pytestmark = pytest.mark.dagster
RELEASE = "16b0c10"


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    archive = subprocess.run(
        ["git", "archive", RELEASE, "tracegrad_pipeline"], cwd=Path(__file__).parents[3], capture_output=True
    )
    if archive.returncode:
        pytest.skip("This clone lacks the release's commit.")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.fixture
def old(project, scene, code):
    def spawn(*arguments):
        return project.spawn("-m", "tracegrad_pipeline", *arguments, program="python", env={"PYTHONPATH": str(code)})

    def start(*flags):
        if not project.store.exists():
            project.finish(
                spawn(
                    "run",
                    "--prompt",
                    "prompt.md",
                    "--candidate",
                    "candidate.md",
                    "--cohort",
                    scene.cohort,
                    "--evaluator",
                    scene.evaluator,
                )
            )
        return spawn("verify", "--json", *flags)

    return start


def as_then(now, then):
    if isinstance(then, dict):
        return {name: as_then(now[name], value) for name, value in then.items()}
    return [as_then(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now


def test_a_finished_verification_with_its_repeats_and_control(project, scene, old):
    worker = scene.prepare(4)
    flags = ("--repeat", "2", "--control")
    then = project.finish(old(*flags)).json
    project("check", "candidate.md")
    # A later asset alone, on what the release stored for the earlier ones.
    home = {"DAGSTER_HOME": str(project.store / "dagster")}
    selection = ("--select", "comparison,verification,report", "--partition", "run-0001")
    project.finish(
        project.spawn(
            "asset", "materialize", "-m", "tracegrad_pipeline.definitions", *selection, program="dagster", env=home
        )
    )
    assert as_then(project("report", "--format", "json").json, then) == then
    assert as_then(project.verify(), then) == then
    assert len(list(project.store.glob("verification/*.json"))) == 1
    shutil.rmtree(project.store)
    project.run(scene)
    assert as_then(project.verify(*flags), then) == then
    assert worker.agent_runs.total() == 12
    project("apply", "--yes")


def test_an_interrupted_one_is_resumed_from_a_fresh_checkout(project, scene, old):
    worker = scene.prepare(4)
    worker.paused = True
    child = old()
    wait_for(scene.runs)
    child.kill()
    project.start_afresh(scene)
    worker.paused = False
    assert project.verify()["experiment_run_id"] == str(scene.runs()[0].id)
    assert worker.agent_runs.total() == 4


@pytest.mark.parametrize("rerun", [False, True])
def test_its_live_tool_is_remembered_and_its_rerun_is_told_from_a_repeat(project, scene, old, rerun):
    worker = scene.prepare(2, lambda case: Turn(tools=[Tool(live=True)]))
    project.finish(old(), code=3)
    worker.agent = lambda case: Turn()
    if rerun:
        project.finish(old("--rerun"))
    paid = worker.agent_runs.total()
    project.start_afresh(scene)
    assert project.verify(code=0 if rerun else 3)["noise"] is None
    assert worker.agent_runs.total() == paid
