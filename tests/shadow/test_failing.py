"""Batches that can teach nothing are refused, or end with an exit code that says so."""

import socket

import pytest

from testkit.turns import Turn
from tracegrad_agent.context import attach_context


def prepare(project, scene, agent=lambda case: Turn(), step=""):
    worker = scene.prepare(2, agent)
    scene.mark(scene.sessions)
    scene.allow(project, step)
    return worker


def test_a_batch_in_which_every_sample_failed_exits_3(project, scene):
    prepare(project, scene, lambda case: Turn(error="no such model" if case.replay else None))
    ran = project.finish(project.spawn("shadow", "start", scene.agent, "--json"), code=3)
    assert (ran.json["execution_failed_count"], ran.json["total_cost"]) == (2, 0.02)
    assert "Every sample of batch-0001 failed" in ran.err
    assert "no such model" in project("shadow", "report").out


def test_a_template_that_renders_for_no_sample_makes_no_batch(project, scene):
    prepare(project, scene)
    attach_context(scene.sessions[0], vars={"refund_days": 30})
    (project.root / "new.j2").write_text("Refund within {{ vars.refund_dyas }} days.")
    said = project("shadow", "start", scene.agent, "--template", "new.j2", code=1).err
    assert "'refund_dyas' is undefined. Did you mean 'vars.refund_days'?" in said
    assert "A template can use: inputs, refund_days, vars.refund_days." in said
    assert not (project.store / "batches").exists()


@pytest.mark.parametrize("command", ["./lint-answer --strict", "lint-answer-that-nobody-installed", "./prompt.md"])
def test_a_missing_command_is_refused_before_anything_runs(project, scene, command):
    prepare(project, scene, step=f'checks = [{{type = "shell", command = "{command}"}}]')
    said = project("shadow", "start", scene.agent, code=1).err
    assert f"`{command.split()[0]}`, which is missing or not executable" in said
    assert (scene.replays(), (project.store / "batches").exists()) == ([], False)


def test_a_check_that_cannot_run_labels_nothing_and_grades_once_it_is_mended(project, scene):
    worker = prepare(project, scene, step='checks = [{type = "shell", command = "cat | ./lint-answer"}]')
    assert "could not run a command (exit 127" in project("shadow", "start", scene.agent, code=1).err
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/secret"
        scene.allow(project, f'checks = [{{type = "webhook", url = "{url}"}}]')
        said = project("shadow", "start", scene.agent, code=1).err
    assert ("cannot be reached" in said, "secret" in said) == (True, False)
    assert project("shadow", "report", "--json").json["candidate_graded_n"] == 0
    scene.allow(project, 'checks = [{type = "shell", command = "grep -q GOOD"}]')
    report = project("shadow", "start", scene.agent, "--json").json
    assert (report["run_id"], [row["deterministic_passed"] for row in report["rows"]]) == ("batch-0001", [True, True])
    assert list(worker.agent_runs.values()) == [1, 1]
