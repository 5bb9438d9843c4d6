"""A run that cannot give an answer is stopped, and one that lost its workers says so."""

import pytest

from testkit.project import wait_for
from testkit.turns import BASELINE, Tool, Turn


def first_then_slow(quick, turn):
    """The first replays end at once and the rest take a while, so a stop is seen without a race."""
    started = []

    def agent(case):
        if not case.replay:
            return Turn()
        started.append(case)
        scripted = turn(case)
        scripted.takes = 0 if len(started) <= quick else 3
        return scripted

    return agent


def test_one_live_tool_cancels_the_run_even_with_keep_going(project, scene):
    worker = scene.prepare(
        40, first_then_slow(1, lambda case: Turn(tools=[Tool("send_email", live=True)])), concurrency=2
    )
    project.run(scene)
    result = project.verify("--keep-going", code=3)
    assert (result["status"], result["diverged_sessions"][0]["kind"]) == ("failed", "LIVE_TOOL_CALL")
    assert "send_email() ran for real" in result["reason"]
    assert scene.runs()[0].status in ("canceling", "canceled")
    assert worker.agent_runs.total() <= 7
    project("apply", "--yes", code=1)


def test_a_doomed_run_is_cancelled_and_explained(project, scene):
    """tests/rules/test_stop_conditions.py has each cause."""
    worker = scene.prepare(40, first_then_slow(10, lambda case: Turn(prompt=BASELINE)))
    project.run(scene)
    reason = project.verify(code=3)["reason"]
    assert "none of the first 10" in reason
    assert "the agent ignored the override" in reason
    assert "--rerun" in reason
    assert worker.agent_runs.total() <= 30
    assert project.verify(code=3)["reason"] == reason
    assert len(scene.runs()) == 1


@pytest.mark.parametrize("known_up_front", [True, False])
def test_a_bad_start_is_survived_if_it_was_expected_or_with_keep_going(project, scene, known_up_front):
    def agent(case):
        bad = case.n >= 14 and (known_up_front or case.replay)
        return Turn(prompt="another" if bad else None, takes=0 if bad else 0.4)

    scene.prepare(26, agent, concurrency=4)
    project.settings("[kitaru]\nmin_comparable = 0.4")
    project.run(scene)
    result = project.verify(*([] if known_up_front else ["--keep-going"]))
    assert (result["status"], len(result["diverged_sessions"])) == ("completed", 12)


def test_max_cost_cancels_once_recorded_spend_passes_it(project, scene):
    scene.prepare(30, first_then_slow(2, lambda case: Turn(cost=1.0)), concurrency=2)
    project.run(scene)
    assert "passed --max-cost" in project.verify("--max-cost", "1.5", code=3)["reason"]
    assert scene.runs()[0].status in ("canceling", "canceled")


def test_when_the_workers_vanish_it_says_so_and_exits_resumably(project, scene):
    worker = scene.prepare()
    worker.paused = True
    project.settings("[kitaru]\npatience_seconds = 1")
    project.run(scene)
    child = project.spawn("verify")
    wait_for(scene.runs)
    worker.stop()
    said = project.finish(child, code=1).err
    assert "Waiting up to 1 s" in said
    assert "the same command resumes" in said
    scene.worker()
    assert project.verify()["status"] == "completed"
    assert len(scene.runs()) == 1


def test_a_pace_too_slow_for_the_start_limit_is_said_in_time(project, scene):
    scene.prepare(30, lambda case: Turn(takes=0.15), concurrency=1)
    project.settings("[kitaru]\nstart_limit_seconds = 2")
    project.run(scene)
    said = project("verify").err
    assert "The recorded sessions took" in said
    assert "At this pace" in said
