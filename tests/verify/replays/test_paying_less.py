"""--retry, --confirm and --fail-fast. On a real server, with outcomes scripted by the in-process worker."""

import tomllib
from xml.etree import ElementTree

from testkit.project import wait_for
from testkit.turns import BASELINE, CANDIDATE, Tool, Turn
from testkit.worker import good_or_bad


def runs_of(worker, prompt):
    return [worker.agent_runs[f"question {n}", prompt] for n in range(len({key[0] for key in worker.agent_runs}))]


def test_a_retry_buys_only_what_failed_and_scores_again_where_only_the_evaluator_did(project, scene):
    def agent(case):
        return Turn(
            f"GOOD {case.n} {case.replay}", error="503" if case.replay and case.n < 2 and not case.nth else None
        )

    worker = scene.prepare(
        8,
        agent,
        score=lambda name, output, params: None if output == "GOOD 2 True" else good_or_bad(name, output, params),
    )
    project.run(scene)
    first = project("verify", "--fail-on", "regression", code=3)
    assert (
        "--fail-on regression: held on the sessions that it could see; 3 sessions that may have regressed" in first.err
    )
    assert "--retry takes up the sessions that can be mended: 2 replays, about $0.02" in first.out
    worker.score = good_or_bad
    assert project.verify("--retry", "--estimate")["replays"] == 2
    assert "above --max-cost" in project("verify", "--retry", "--max-cost", "0.015", code=1).err
    result = project.verify("--retry")
    assert (len(result["unchanged_sessions"]), [each["error"] for each in result["earlier_failures"]]) == (
        8,
        ["503"] * 2,
    )
    project.start_afresh(scene)
    assert project.verify() == project.verify("--retry") == result
    assert runs_of(worker, CANDIDATE) == [2, 2, 1, 1, 1, 1, 1, 1]


def test_confirm_replays_only_what_moved_and_drops_noise_at_once(project, scene):
    def agent(case):
        """0 is a real regression, 1 a lapse, 2 breaks in any replay, 3 crashes under the candidate, 4 had an outage."""
        edited = case.prompt == CANDIDATE
        bad = {0: edited, 1: edited and not case.nth, 2: case.replay}.get(case.n)
        error = {3: "boom", 4: None if case.nth else "status_code: 503"}.get(case.n)
        return Turn("BAD" if bad else "GOOD", error=error if edited else None)

    worker = scene.prepare(10, agent)
    real, lapse, broken, crash, outage = scene.sessions[:5]
    project.run(scene)
    assert (
        "Each move was seen once. --confirm tells noise from effect for at most 18 replays"
        in project("verify", code=3).out
    )
    result = project.verify("--confirm", "--fail-on", "regressions>2")
    noise = result["noise"]
    assert (noise["steady_regressed_sessions"], noise["broken_by_replay_sessions"]) == ([real, crash], [broken])
    assert (lapse in noise["flaky_sessions"], outage in result["unchanged_sessions"]) == (True, True)
    assert runs_of(worker, CANDIDATE) == [4, 2, 1, 4, 2, 1, 1, 1, 1, 1]
    assert runs_of(worker, BASELINE) == [3, 1, 1, 3, 1, 0, 0, 0, 0, 0]

    shown = project("report").out
    assert shown.index("Held when replayed under both sides: 0 improved, 2 regressed. Noise: 1.") < shown.index(
        "Mean score"
    )
    assert "1 session got worse under the baseline too" in shown
    assert [label for label in ("(held)", "(noise)", "(broken by replay)") if label not in shown] == []
    assert ElementTree.fromstring(project("report", "--format", "junit").out).find("testsuite").get("failures") == "2"
    paid = worker.agent_runs.total()
    project.start_afresh(scene)
    assert project.verify("--fail-on", "regressions>1", code=4) == result
    assert worker.agent_runs.total() == paid


def test_fail_fast_stops_early_puts_known_regressions_first_and_the_rest_is_bought_later(project, scene):
    worker = scene.prepare(80, lambda case: Turn("BAD" if case.replay and case.n % 10 == 0 else "GOOD"), concurrency=2)
    project.run(scene)
    assert "needs a rule to trip" in project("verify", "--fail-fast", code=1).err
    stopped = project.verify("--fail-fast", "--fail-on", "regression", code=4)
    assert (stopped["verdict"], worker.agent_runs.total() <= 45) == ("INCONCLUSIVE", True)
    project("apply", "--yes", code=1)
    assert "Not replayed" in project("report").out
    assert len(project.verify()["regressed_sessions"]) == 8
    # Only a replay that was cancelled as it ran is made again.
    assert worker.agent_runs.total() <= 82

    worker.agent_runs.clear()
    project.candidate.write_text(CANDIDATE + "- Be kind.\n")
    project.run(scene)
    project.verify("--fail-fast", "--fail-on", "regressions>7", code=4)
    assert worker.agent_runs.total() <= 24


def test_with_confirm_only_a_confirmed_regression_fails_fast(project, scene):
    worker = scene.prepare(
        14, lambda case: Turn("BAD" if case.prompt == CANDIDATE and case.n < 3 and not case.nth else "GOOD")
    )
    project.run(scene)
    result = project.verify("--fail-fast", "--confirm", "--fail-on", "regression")
    assert (result["status"], len(result["noise"]["flaky_sessions"]), worker.agent_runs.total()) == ("completed", 3, 20)


def test_a_cancellation_that_was_lost_leaves_a_completed_verification(project, scene, proxy):
    scene.prepare(6, lambda case: Turn(cost=1.0 if case.replay else 0.01, takes=0.2), concurrency=1)
    project.settings("[kitaru]\npatience_seconds = 0")
    project.run(scene)
    proxy.before = lambda request: (500, "text/plain", b"") if request.endswith("/cancel") else None
    project("verify", "--max-cost", "0.5", code=1)
    wait_for(lambda: scene.runs()[0].status == "completed")
    assert project.verify()["status"] == "completed"


def test_repeats_give_the_same_verdict_in_a_fresh_checkout(project, scene):
    """Session 0 fails nine repeats of ten. Session 1 crashes first, and then regresses."""

    def agent(case):
        bad = case.replay and ((case.n == 0 and case.nth) or case.n == 1)
        return Turn("BAD" if bad else "GOOD", error="boom" if case.replay and (case.n, case.nth) == (1, 0) else None)

    worker = scene.prepare(3, agent)
    project.run(scene)
    asked = ("--repeat", "5", "--fail-on", "steady-regressions>1")
    result = project.verify(*asked, code=4)
    assert (result["regressed_sessions"], result["noise"]["flaky_sessions"]) == (scene.sessions[:2], [])
    project.start_afresh(scene)
    assert project.verify(*asked, code=4) == result
    assert worker.agent_runs.total() == 15


def test_a_change_of_behaviour_is_grouped_and_the_comment_quotes_nothing(project, scene):
    def agent(case):
        escalates = case.replay and case.n < 3
        tool = (
            Tool("escalate_to_human", {"email": "ada@example.com"})
            if escalates
            else Tool("issue_refund", {"n": case.n})
        )
        return Turn(
            "BAD" if case.n < 3 else "GOOD", [tool], error="ada's secret" if case.replay and case.n == 3 else None
        )

    scene.prepare(9, agent)
    project.run(scene)
    shown = project("verify", code=3).out
    assert "ada@example.com" in shown
    for format_ in ("text", "markdown", "html", "junit"):
        shown = project("report", "--format", format_).out
        assert "issue_refund → escalate_to_human" in shown
        assert "3 (all 3 had failed)" in shown
    assert "ada" not in project("report", "--format", "markdown").out
    for table, cause in (
        ("[tools.issue_refun]\nstub = 1", "Did you mean 'issue_refund'"),
        ('[tools.issue_refund]\nignore = ["m"]', "no argument"),
    ):
        project.settings(table)
        assert cause in project("verify", code=1).err


def test_the_printed_stub_has_the_shape_of_a_real_result_and_none_of_its_data(project, scene):
    real = {"accepted": True, "to whom": ['Zoë "Z"', 2.5], "note": None, "queue": {"id": 7}}

    def agent(case):
        escalates = case.n == 0 or (case.replay and case.n == 1)
        return Turn(tools=[Tool("escalate", {"order": case.n}, real)] if escalates else [])

    scene.prepare(3, agent)
    project.run(scene)
    (line,) = (line for line in project("verify").out.splitlines() if line.startswith("stub"))
    assert tomllib.loads(line)["stub"] == {"accepted": True, "queue": {"id": 0}}
    assert "Zoë" not in project("report", "--format", "markdown").out


def test_confirm_looks_past_an_outage_of_the_baseline_and_calls_a_late_lapse_noise(project, scene):
    def agent(case):
        if case.prompt == BASELINE:
            return Turn(error="503" if case.replay and (case.n, case.nth) == (0, 0) else None)
        return Turn("BAD" if case.n == 1 and case.nth < 3 else "GOOD", error=None if case.n else "KeyError")

    scene.prepare(5, agent)
    project.run(scene)
    noise = project.verify("--confirm", "--fail-on", "regression", code=4)["noise"]
    assert (noise["steady_regressed_sessions"], noise["flaky_sessions"]) == (scene.sessions[:1], scene.sessions[1:2])
