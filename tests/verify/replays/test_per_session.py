"""Each session with an override and a history of its own. Outcomes are scripted by the in-process worker."""

import random
import signal
import threading
from collections import Counter

import pytest

from testkit.project import Project, wait_for
from testkit.proxy import DROP
from testkit.scene import support
from testkit.turns import CANDIDATE, Tool, Turn


def buys_a_replay(request):
    return request == "POST /api/v1/replays"


def test_a_sessions_own_history_mends_a_crossover_and_the_notice_suggests_it(project, scene):
    worker = scene.prepare(6, lambda case: Turn(tools=[Tool("balance", result=case.n)] if case.n < 2 else []))
    project.run(scene)
    shared = project("verify", "--json")
    assert "With --per-session" in shared.err
    assert [each["kind"] for each in shared.json["diverged_sessions"]] == ["TOOL_HISTORY_CROSSOVER"]
    assert len(project.verify("--retry")["unchanged_sessions"]) == 6
    assert worker.agent_runs.total() == 7

    project.candidate.write_text(CANDIDATE + "- Be kind.\n")
    project.run(scene)
    assert project.verify("--per-session", "--estimate")["replays"] == 6
    own = project.verify("--per-session")
    assert (len(own["unchanged_sessions"]), own["experiment_run_id"], own["candidate_count"]) == (6, None, 6)
    assert len(scene.runs()) == 1
    assert {each.tool_policy.default.model_dump_json() for each in scene.replays() if not each.experiment_run_id} == {
        '{"type":"history","scope":"baseline","on_miss":"fail"}'
    }
    for format_ in ("text", "markdown", "html", "junit", "csv"):
        assert "None" not in project("report", "--format", format_).out
    project.start_afresh(scene)
    assert project.verify() == own
    assert worker.agent_runs.total() == 13


def test_kill_9_at_any_request_and_lost_responses_pay_once(project, scene, proxy):
    """Idempotency keys are stripped, as if they had always expired."""
    worker = scene.prepare(4)
    proxy.without_headers.add("idempotency-key")
    seeded = random.Random(0)
    for number, (moment, nth) in enumerate([("before", 1), ("after", 1), ("after", 4), ("later", 3), ("later", 9)]):
        project.candidate.write_text(f"{CANDIDATE}- Rule {number}.\n")
        project.run(scene)
        child, seen = project.spawn("verify", "--per-session", "--confirm"), Counter()

        def kill(request, child=child, seen=seen, moment=moment, nth=nth):
            seen["counted"] += buys_a_replay(request) if moment != "later" else seen["begun"] > 0
            seen["begun"] += buys_a_replay(request) and seeded.random() < 0.5
            return (child.kill() or DROP) if seen["counted"] == nth else None

        setattr(proxy, "before" if moment == "before" else "after", kill)
        assert project.finish(child, code=None).code == -signal.SIGKILL
        proxy.before = proxy.after = lambda request: None
        project.start_afresh(scene)
        noise = project.verify("--per-session", "--confirm")["noise"]
        assert (noise["steady_improved_sessions"], noise["steady_regressed_sessions"]) == (
            [scene.sessions[0]],
            [scene.sessions[1]],
        )
        ours = [count for (_, prompt), count in sorted(worker.agent_runs.items()) if f"Rule {number}" in prompt]
        assert ours == [4, 4, 1, 1]


@pytest.mark.parametrize("same_account", [True, False])
def test_two_checkouts_that_race_get_one_result(project, scene, proxy, tmp_path, same_account):
    worker = scene.prepare(3)
    worker.paused = True
    checkouts = [project, Project(tmp_path / "other")]
    if not same_account:
        proxy.without_headers.add("idempotency-key")
    together, arrived = threading.Event(), []

    def hold_until_both_have_asked(request):
        if buys_a_replay(request):
            arrived.append(request)
            together.set() if len(arrived) == 6 else together.wait(8)

    proxy.before = hold_until_both_have_asked
    for checkout in checkouts:
        checkout.run(scene)
    children = [checkout.spawn("verify", "--json", "--per-session") for checkout in checkouts]
    wait_for(
        lambda: (
            together.is_set()
            and Counter(each.status for each in scene.replays()) == Counter(pending=3, canceled=3 * (not same_account))
        )
    )
    worker.paused = False
    first, second = (checkout.finish(child).json for checkout, child in zip(checkouts, children, strict=True))
    assert first == second
    assert (first["status"], worker.agent_runs.total()) == ("completed", 3)


@pytest.mark.parametrize(
    ("turn", "flags", "cause", "most"),
    [
        (Turn(error="no API key"), [], "none of the first 10", 20),
        (Turn(tools=[Tool(live=True)], takes=0.2), [], "ran for real", 10),
        (Turn(cost=1.0, takes=0.2), ["--max-cost", "1.5"], "passed --max-cost", 10),
    ],
)
def test_it_stops_early_and_stays_stopped(project, scene, turn, flags, cause, most):
    worker = scene.prepare(30, lambda case: turn if case.replay else Turn(), concurrency=2)
    project.run(scene)
    assert cause in project.verify("--per-session", *flags, code=3)["reason"]
    paid = worker.agent_runs.total()
    project.start_afresh(scene)
    assert cause in project.verify(code=3)["reason"]
    assert worker.agent_runs.total() == paid <= most


def test_few_replays_wait_at_a_time_and_cancel_stops_the_rest_until_a_retry(project, scene):
    worker = scene.prepare(30, support)
    worker.paused = True
    project.run(scene)
    child = project.spawn("verify", "--per-session")
    wait_for(lambda: len(scene.replays()) == 10)
    assert "Cancelled 10 replays" in project("cancel").out
    assert "was cancelled" in project.finish(child, code=3).out
    assert len(scene.replays()) == 10
    worker.paused = False
    project.verify(code=3)
    assert project.verify("--retry")["status"] == "completed"
    assert set(worker.agent_runs.values()) == {1}
