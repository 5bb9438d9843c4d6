from testkit.project import wait_for
from testkit.scene import support
from testkit.turns import BASELINE, CANDIDATE, Tool, Turn


def noisy(case):
    """0 passes, fails, passes. 1 is a real regression. 2 fails in any replay, whatever the prompt."""
    bad = {0: case.nth == 1, 1: "cite" in case.prompt, 2: True}.get(case.n) and case.replay
    return Turn("BAD" if bad else "GOOD")


def test_repeats_and_the_control_separate_effect_from_noise_and_are_paid_for_once(project, scene):
    worker = scene.prepare(4, noisy)
    flips, real, drifts, _ = scene.sessions
    project.run(scene)
    alone = project.verify()
    repeated = project.verify("--repeat", "3")
    assert repeated["noise"]["flaky_sessions"] == [flips]
    assert project.verify("--estimate", "--repeat", "3", "--control")["runs"] == 1
    result = project.verify("--repeat", "3", "--control", "--fail-on", "steady-regressions>1")

    assert result["regressed_sessions"] == alone["regressed_sessions"] == [real, drifts]
    assert result["experiment_run_id"] == alone["experiment_run_id"]
    assert (result["noise"]["steady_regressed_sessions"], result["noise"]["flaky_sessions"]) == (
        [real],
        [flips, drifts],
    )
    assert {worker.agent_runs[f"question {n}", CANDIDATE] for n in range(4)} == {3}
    assert "The unchanged prompt moved 1 of 4" in project("report").out
    assert project.verify() == result

    project.candidate.write_text(CANDIDATE + "- Be kind.\n")
    project.run(scene)
    assert project.verify("--control", "--rerun")["noise"]["control"] == result["noise"]["control"]
    # Only the control that would excuse a regression is drawn afresh for another candidate.
    assert [worker.agent_runs[f"question {n}", BASELINE] for n in range(4)] == [1, 1, 2, 1]
    assert len(scene.runs()) == 5


def test_a_live_tool_in_a_repeat_fails_the_verification_for_good(project, scene):
    scene.prepare(2, lambda case: Turn(tools=[Tool(live=True)]) if case.nth == 1 else support(case))
    project.run(scene)
    assert "ran for real" in project.verify("--repeat", "3", code=3)["reason"]
    for flags in ([], ["--repeat", "3", "--control"]):
        assert "ran for real" in project.verify(*flags, code=3)["reason"]
    assert len(scene.runs()) == 2


def test_a_live_tool_in_the_control_fails_the_verification_until_a_rerun(project, scene):
    worker = scene.prepare(2, lambda case: Turn(tools=[Tool(live=case.prompt == BASELINE)]))
    project.run(scene)
    assert "ran for real" in project.verify("--control", code=3)["reason"]
    for flags in ([], ["--control"]):
        assert project.verify(*flags, code=3)["reason"].startswith("In the control")
    assert len(scene.runs()) == 2
    worker.agent = lambda case: Turn()
    assert project.verify("--control", "--rerun")["noise"]["control"]["compared"] == 2


def test_a_control_that_gave_nothing_is_left_out_and_can_be_paid_for_again(project, scene):
    scene.prepare(
        2, lambda case: Turn(error="down" if case.replay and case.prompt == BASELINE and not case.nth else None)
    )
    project.run(scene)
    assert "Control is left out" in project.verify("--control")["notes"][0]
    assert project.verify("--control")["noise"]["control"]["compared"] == 2
    assert len(scene.runs()) == 3


def test_cancel_leaves_a_control_that_another_run_asked_for(project, scene):
    worker = scene.prepare(2)
    project.run(scene)
    project.verify()
    worker.paused = True
    child = project.spawn("verify", "--run", "run-0001", "--control")
    wait_for(lambda: len(scene.runs()) == 2)
    project.candidate.write_text("Another.")
    project.run(scene)
    assert "Nothing is running" in project("cancel").out
    assert str(scene.runs()[1].id) in project("cancel", "--run", "run-0001").out
    assert "Control is left out" in project.finish(child).out
