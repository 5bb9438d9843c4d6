"""The edit after the first. Outcomes are scripted by the in-process worker."""

import pytest

from testkit.scene import support
from testkit.turns import BASELINE, CANDIDATE, Tool, Turn

SECOND = f"{CANDIDATE}- Be kind.\n"


def on_to_the_second_edit(project, scene, *flags):
    project.run(scene)
    project.verify(*flags, code=None)
    project("apply", "--yes")
    project.candidate.write_text(SECOND)
    project.run(scene)


@pytest.mark.parametrize(
    ("flag", "turn", "runs"), [("--confirm", Turn(error="boom"), 2), ("--control", Turn(tools=[Tool("new")]), 1)]
)
def test_a_session_that_the_applied_prompt_cannot_replay_is_replayed_only_to_excuse_a_crash(
    project, scene, flag, turn, runs
):
    worker = scene.prepare(4, lambda case: turn if case.replay and not case.n else Turn())
    on_to_the_second_edit(project, scene)
    assert len(project.verify(flag, code=None)["unchanged_sessions"]) == 3
    assert worker.agent_runs["question 0", CANDIDATE] == runs


def test_a_lapse_of_the_applied_prompt_does_not_hide_a_regression(project, scene):
    def agent(case):
        return Turn(
            "BAD" if not case.n and (case.prompt == SECOND or (case.prompt == CANDIDATE and not case.nth)) else "GOOD"
        )

    scene.prepare(3, agent)
    on_to_the_second_edit(project, scene, "--confirm")
    result = project.verify("--confirm", "--fail-on", "regression", code=4)
    assert result["noise"]["steady_regressed_sessions"] == scene.sessions[:1]
    project.start_afresh(scene)
    assert project.verify() == result


def test_the_runner_up_keeps_a_baseline_for_before_the_apply_and_one_for_after(project, scene):
    worker = scene.prepare(2, lambda case: Turn(tools=[Tool(live=case.replay and case.prompt == BASELINE)]))
    (project.root / "other.md").write_text(f"{BASELINE}- Be kind.\n")
    other = (
        "--prompt",
        "prompt.md",
        "--candidate",
        "other.md",
        "--cohort",
        scene.cohort,
        "--evaluator",
        scene.evaluator,
    )
    project.run(scene)
    project.verify()
    assert "a tool was reached" in project.verify(*other, "--control", code=3)["reason"]
    project("apply", "--yes", "--run", "run-0001")
    paid = worker.agent_runs.total()
    project.verify(*other, code=None)
    assert "a tool was reached" in project.verify("--run", "run-0002", code=3)["reason"]
    project("check", "other.md", code=1)
    assert worker.agent_runs.total() == paid


def test_a_second_edit_is_read_against_the_replays_of_the_first(project, scene):
    second = CANDIDATE + "- Be kind.\n"
    worker = scene.prepare(4, lambda case: Turn("GOOD") if "kind" in case.prompt else support(case))
    project.run(scene)
    project.verify()
    project("apply", "--yes")
    project.candidate.write_text(second)
    project.start_afresh(scene)
    result = project.verify()
    # Only session 1, which the first edit broke. Against the recording it would be session 0.
    assert (result["improved_sessions"], result["baseline_side"]) == ([scene.sessions[1]], "replays")
    assert worker.agent_runs.total() == 8
    project("apply", "--yes")
    assert project.prompt.read_text() == second

    project.prompt.write_text("Something that was never applied.")
    project.run(scene)
    assert "-Something that was never applied." in project("verify", code=1).err


def test_a_baseline_that_has_no_replays_is_priced_and_bought_within_the_limit(project, scene):
    worker = scene.prepare(4)
    project.run(scene)
    project("apply", "--yes", "--force")
    project.candidate.write_text(BASELINE + "- Be kind.\n")
    project.run(scene)
    assert "above --max-cost" in project("verify", "--max-cost", "0.12", code=1).err
    ran = project("verify", "--json", "--max-cost", "1")
    assert "4 replays of the baseline must be bought too: $0.08" in ran.err
    assert (ran.json["improved_sessions"], ran.json["regressed_sessions"]) == ([scene.sessions[1]], [scene.sessions[0]])
    assert worker.agent_runs.total() == 8
