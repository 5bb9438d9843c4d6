"""Verification on a real server, with outcomes scripted by the in-process worker."""

import asyncio
import json
import shutil
from uuid import UUID

from kitaru.api_models.v1.agent_version import AgentVersionUpdateRequest, RunSpec
from kitaru.api_models.v1.evaluation import EvaluationBatchCreateRequest
from kitaru.api_models.v1.plugin import EvaluatorConfig

from testkit.project import wait_for
from testkit.scene import support
from testkit.turns import BASELINE, CANDIDATE, Tool, Turn
from tracegrad_pipeline import api
from tracegrad_pipeline.text import prompt_hash


def test_a_candidate_is_replayed_reported_and_applied(project, scene, server):
    worker = scene.prepare(8)
    assert "+- Always cite the order." in project.run(scene).out
    assert "no finished verification" in project("apply", "--yes", code=1).err
    shown = project("verify", "--backend", "kitaru")
    result = project("report", "--format", "json").json

    sessions = scene.sessions
    assert (result["status"], result["verdict"]) == ("completed", "REVIEW")
    assert result["improved_sessions"] == [sessions[0], sessions[4]]
    assert result["regressed_sessions"] == [sessions[1], sessions[5]]
    assert len(result["unchanged_sessions"]) == 4
    (experiment,), (run,) = scene.experiments(), scene.runs()
    assert f"Cohort: {scene.cohort}/week-34\nSessions: 8" in shown.out
    assert f"#2     1.00 pass → 0.00 fail   {server.url}/sessions/{sessions[1]}" in shown.out
    assert shown.out.endswith(
        f"Kitaru: {server.url}/experiments/{experiment.id}?run=1\nVerdict: REVIEW (8 of 8 sessions compared)\n"
    )
    assert "SHIP" not in shown.out
    assert "signific" not in shown.out
    assert "DEBUG" not in shown.err

    assert (str(run.agent_version_id), str(run.cohort_version_id)) == (scene.version_id, result["cohort_version_id"])
    for replay in scene.replays():
        assert replay.override.model_dump(exclude_none=True) == {"system_prompt": CANDIDATE}
        assert replay.tool_policy.model_dump() == {
            "default": {"type": "history", "scope": "cohort_version", "on_miss": "fail"},
            "tools": {},
        }
        assert [(each.evaluator, each.version) for each in replay.evaluators] == [(scene.evaluator, 1)]
    (stored,) = (json.loads(path.read_text()) for path in (project.store / "verification").iterdir())
    assert (stored["run_id"], stored["experiment_id"]) == ("run-0001", str(experiment.id))
    assert {row["result_session_id"] for row in stored["sessions"]} == {
        str(r.result_session_id) for r in scene.replays()
    }

    worker.stop()
    assert project("verify").out == shown.out == project("report").out
    assert len(scene.runs()) == 1
    project("apply", "--yes")
    assert project.prompt.read_text() == CANDIDATE


def test_crashes_on_the_worst_sessions_show_no_gain_without_the_paired_figures(project, scene):
    scene.prepare(8, lambda case: Turn("BAD", error="boom" if case.replay else None) if case.n < 2 else Turn("GOOD"))
    project.run(scene)
    result = project.verify(code=3)
    path = f"/api/v1/ui/experiment-runs/{result['experiment_run_id']}/evaluation-aggregates"
    (group,) = scene.connection.call(scene.client.request("GET", path)).json()
    for ours, theirs in (("baseline", "baseline"), ("candidate", "result")):
        figures = [result[f"{ours}_count"], result[f"{ours}_mean_score"], result[f"{ours}_pass_rate"]]
        assert figures == [group[theirs][name] for name in ("count", "mean", "pass_rate")]
    assert (result["baseline_mean_score"], result["candidate_mean_score"]) == (0.75, 1.0)
    assert list(result["paired"].values()) == [6, 1.0, 1.0, 1.0, 1.0]
    assert (result["status"], [each["error"] for each in result["replay_failures"]]) == ("partial", ["boom"] * 2)
    for format_ in ("text", "markdown", "html"):
        assert "6 comparable" in (shown := project("report", "--format", format_).out) or "6 paired" in shown
    project("apply", "--yes")


def test_when_every_replay_fails_the_gate_stays_shut_until_a_rerun(project, scene):
    worker = scene.prepare(4, lambda case: Turn(error="no API key" if case.replay else None))
    project.run(scene)
    result = project.verify("--repeat", "2", "--control", code=3)
    assert (result["status"], result["verdict"]) == ("failed", "INCONCLUSIVE")
    assert "--rerun" in project("apply", "--yes", code=1).err
    worker.agent = lambda case: Turn()
    project.verify(code=3)
    assert len(scene.runs()) == 1
    assert project.verify("--rerun")["status"] == "completed"
    project("apply", "--yes")


def test_what_history_serves(project, scene):
    def agent(case):
        tools = {
            0: [Tool("poll", {"job": 1}, result) for result in "ABC"],
            1: [Tool("find", {"id": 1}, None)],
            2: [Tool("flaky", {"id": 1}, None, error="503 from the warehouse")],
            3: [Tool("search", {"q": "x"})] if case.replay else [],
            4: [Tool("find", {"id": 1})] if case.replay else [],
        }
        return Turn(tools=tools.get(case.n, []))

    scene.prepare(8, agent)
    project.run(scene)
    ran = project("verify", "--json")
    assert (
        "1 of 8 sessions may not be comparable. It made a tool call that the cohort answered in conflicting ways"
        in ran.err
    )
    assert [(each["number"], each["kind"], each["detail"]) for each in ran.json["diverged_sessions"]] == [
        (
            1,
            "TOOL_HISTORY_CROSSOVER",
            "poll(job=1) was served another result than the baseline got; history keeps one per call",
        ),
        (
            3,
            "TOOL_HISTORY_MISS",
            "flaky(id=1) has no result to serve: the baseline's own call failed (503 from the warehouse)",
        ),
        (4, "TOOL_HISTORY_MISS", 'search(q="x") was never recorded in this cohort'),
        (
            5,
            "TOOL_HISTORY_CROSSOVER",
            "find(id=1) was never recorded in this session, and was served another session's result",
        ),
    ]
    assert (ran.json["status"], ran.json["borrowed_calls"]) == ("completed", 1)


def test_scoring_a_baseline_again_does_not_move_the_report(project, scene):
    worker = scene.prepare()
    project.run(scene)
    first = project.verify()
    worker.score = lambda *_: [{"name": "quality", "score": 0.123}]
    again = EvaluationBatchCreateRequest(
        input_session_ids=scene.sessions, evaluators=[EvaluatorConfig(evaluator=scene.evaluator)]
    )
    scene.connection.call(scene.client.evaluations.create(again))
    wait_for(lambda: len(scene.kitaru.stored_evaluations(scene.sessions)) == 8)
    shutil.rmtree(project.store / "cache")
    assert project.verify() == first


def test_another_evaluator_version_or_params_scores_the_replays_that_are_paid_for(project, scene):
    worker = scene.prepare(2)
    project.run(scene)
    fingerprints = [project.verify()["verification_fingerprint"]]
    worker.score = lambda name, output, params: [{"name": "quality", "score": 0.5 if params else 0.25}]
    project.settings(f"[evaluators.{scene.evaluator}]\nparams = {{ strict = true }}")
    project.run(scene)
    assert (strict := project.verify())["paired"]["candidate_mean_score"] == 0.5
    project.settings("")
    scene.kitaru.register_evaluator(scene.evaluator, b"def evaluate(view): ...")
    project.run(scene)
    project("apply", "--yes", code=1)
    assert (newer := project.verify())["paired"]["baseline_mean_score"] == 0.25
    assert len({*fingerprints, strict["verification_fingerprint"], newer["verification_fingerprint"]}) == 3
    assert worker.agent_runs.total() == 2


def test_an_edited_run_spec_leaves_a_finished_run_standing_and_refuses_to_go_on(project, scene):
    worker = scene.prepare(2)
    project.run(scene)
    finished = project.verify()
    edit = RunSpec(command="true", timeout_seconds=99, env={"API_KEY": "sk-in-the-run-spec"})
    scene.connection.call(
        scene.client.agent_versions.update(UUID(scene.version_id), AgentVersionUpdateRequest(run_spec=edit))
    )
    project.start_afresh(scene)
    assert project.verify() == finished
    said = project("verify", "--repeat", "2", code=1).err
    assert [each for each in ("API_KEY", "timeout_seconds", "--rerun") if each not in said] == []
    assert worker.agent_runs.total() == 2
    assert project.verify("--rerun")["verification_fingerprint"] != finished["verification_fingerprint"]
    assert not [path for path in project.store.rglob("*") if path.is_file() and b"sk-in-the" in path.read_bytes()]


def test_a_prompt_edited_in_place_takes_its_baseline_from_the_cohort(project, scene, proxy):
    scene.prepare()
    project.run(scene)
    project.verify()
    candidate = CANDIDATE + 'Reply {} or {"a":1} from C:\\users\\new\n'
    project.prompt.write_text(candidate)
    assert "+- Always cite" in project("run", "--candidate", "prompt.md", "--cohort", scene.cohort).out
    project("check", "prompt.md", code=1)
    proxy.requests.clear()
    assert project.verify()["baseline_prompt_hash"] == prompt_hash(BASELINE)
    assert not [each for each in proxy.requests if any(f"/sessions/{session}" in each for session in scene.sessions)]
    assert scene.experiments()[0].override.system_prompt == candidate
    before = project.prompt.stat().st_ino
    project("apply", "--yes")
    assert project.prompt.stat().st_ino == before
    project.prompt.write_text(BASELINE)
    project("revert")
    project.prompt.write_text(candidate)
    assert not list(project.root.glob("*.receipt.json"))
    project("apply", "--yes")
    shutil.rmtree(project.store)
    project("check", "prompt.md")


def test_several_measures(project, scene):
    def score(evaluator, output, params):
        good = "GOOD" in output
        if evaluator == scene.evaluator:
            return [{"name": "quality", "score": float(good)}, {"name": "tone", "value": "warm" if good else "cold"}]
        return [{"name": "violations", "score": 40.0 if "leak" in output else 1.0}, {"name": "polite", "score": True}]

    scene.prepare(4, lambda case: Turn(("GOOD leak" if case.n == 0 else "GOOD") if case.replay else "BAD"), score=score)
    safety = f"{scene.evaluator}-safety"
    scene.kitaru.register_evaluator(safety, b"def evaluate(view): ...")
    project.settings(f"[evaluators.{safety}.evaluations.violations]\nlower_is_better = true\ntolerance = 2")
    project.run(scene, "--evaluator", safety)
    assert f"{scene.evaluator}/quality, {scene.evaluator}/tone" in project("verify", code=1).err
    project("apply", "--yes", code=1)

    ran = project("verify", "--evaluation", "quality", "--fail-on", "regression", code=4)
    assert "--fail-on regression: found 1" in ran.err
    assert (
        f"{safety}/violations: 0 improved, 1 regressed, mean score 1.000 → 10.750 over 4 (lower is better)" in ran.out
    )
    assert "tone: 0 improved, 0 regressed, 4 changed value" in ran.out
    assert "Regressions on other measures\n#1 " in ran.out
    assert len(project.verify("--fail-on", "quality:regression")["improved_sessions"]) == 4
    assert len(project.verify("--evaluation", "polite")["unchanged_sessions"]) == 4
    project.run(scene, "--evaluator", safety, "--evaluation", "violations")
    assert "no finished verification" in project("report", code=1).err
    assert project.verify()["regressed_sessions"] == scene.sessions[:1]
    assert len(scene.runs()) == 1


def test_the_python_api(project, scene, monkeypatch):
    scene.prepare(4, support)
    monkeypatch.chdir(project.root)
    run_id = api.create_run(
        prompt="prompt.md", candidate=project.candidate, cohort=scene.cohort, evaluator=scene.evaluator
    )

    async def in_a_notebook():
        return api.verify(run_id, repeat=2, fail_on="regression")

    verified = asyncio.run(in_a_notebook())
    assert verified.result == api.load().result
    assert verified.sessions[["number", "outcome", "steadiness"]].iloc[0].tolist() == [2, "regressed", "steady"]
    assert verified.sessions["candidate_score"].mean() == verified.result.paired.candidate_mean_score == 0.75
