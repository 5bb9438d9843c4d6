"""Models, agent versions, several changes at once, and an agent's last sessions. Outcomes are scripted."""

from kitaru.api_models.v1.tag import TagCreateRequest, TagLinkCreateRequest

from testkit.scene import support
from testkit.turns import BASELINE, CANDIDATE, Turn
from tracegrad_pipeline import api
from tracegrad_pipeline.rules.scores import reading_of


def on(scene):
    return "--cohort", scene.cohort, "--evaluator", scene.evaluator


def test_models_are_ranked_share_the_control_and_open_no_prompts_gate(project, scene):
    def agent(case):
        bad = {"tiny": case.n < 2, "small": False}.get(case.model, case.n == 3)
        return Turn(
            "BAD" if bad else "GOOD",
            cost=0.001 if case.model else 0.01,
            error="boom" if (case.model, case.n) == ("tiny", 4) else None,
        )

    worker = scene.prepare(6, agent)
    ran = project("verify", "--model", "tiny", "--model", "small", "--control", *on(scene), code=3)
    assert worker.agent_runs.total() == 18
    assert (
        ran.out.index("Model: tiny")
        < ran.out.index("Cost a session")
        < ran.out.index("Tokens a session")
        < ran.out.index("Improved")
    )
    table = [line.split() for line in ran.out.rpartition("on the 5 sessions that all could compare\n")[2].splitlines()]
    assert table[1:] == [
        ["run-0002", "small", "+1", "−0", "0.800", "→", "1.000", "100.0%", "$0.0010"],
        ["run-0001", "tiny", "+1", "−2", "0.800", "→", "0.600", "60.0%", "$0.0010"],
    ]
    assert "only a prompt edit can be applied" in project("apply", "--run", "run-0002", "--yes", "--force", code=1).err
    project("check", "prompt.md", code=1)
    assert [each["change"] for each in project("trends", "--json").json["runs"]] == ["tiny", "small"]
    assert "already ran on scripted" in project("verify", "--model", "scripted", *on(scene), code=1).err


def test_a_model_that_the_agent_ignored_gives_no_verdict(project, scene):
    scene.prepare(2, lambda case: Turn(model="scripted"))
    result = project.verify("--model", "small", *on(scene), code=3)
    assert {each["kind"] for each in result["diverged_sessions"]} == {"MODEL_DIVERGENCE"}


def test_another_agent_version_brings_its_own_prompt_and_keeps_the_recorded_tools(project, scene):
    old = scene.prepare(4)
    version = scene.kitaru.register_agent(scene.agent, "true", {"NEW": "1"})
    assert "No worker is polling for agent version" in project("verify", "--agent-version", "2", *on(scene), code=1).err

    def newer(case):
        case.prompt = CANDIDATE
        return Turn(support(case).answer, support(case).tools, prompt=CANDIDATE)

    new = scene.worker(newer, version)
    result = project.verify("--agent-version", "2", "--confirm", "--fail-on", "regression", *on(scene), code=4)
    assert (result["noise"]["steady_regressed_sessions"], result["candidate_agent_version_id"]) == (
        [scene.sessions[1]],
        version,
    )
    assert (new.agent_runs.total(), old.agent_runs.total()) == (10, 6)
    assert "nothing to verify" in project("verify", "--agent-version", "1", *on(scene), code=1).err


def test_several_candidates_share_one_limit_and_none_spends_unless_all_can(project, scene, monkeypatch):
    worker = scene.prepare(4)
    (project.root / "other.md").write_text(BASELINE + "- Be kind on {date}.\n")
    both = ("--prompt", "prompt.md", "--candidate", "candidate.md", "--candidate", "other.md", *on(scene))
    assert "{date}" in project("verify", *both, code=1).err
    assert "above --max-cost" in project("verify", *both, "--literal", "--max-cost", "0.12", code=1).err
    assert worker.agent_runs.total() == 0
    monkeypatch.chdir(project.root)
    asked = {
        "prompt": "prompt.md",
        "candidate": ["candidate.md", "other.md"],
        "cohort": scene.cohort,
        "evaluator": scene.evaluator,
        "literal": True,
    }
    assert api.estimate(**asked).replays == 8
    assert api.compare(**asked).ranking[["name", "gains", "losses"]].to_numpy().tolist() == [
        ["other.md", 0, 0],
        ["candidate.md", 1, 1],
    ]
    assert "Name it with --run" in project("apply", "--yes", code=1).err
    project.verify("--prompt", "prompt.md", "--candidate", "candidate.md", *on(scene))
    project("apply", "--yes")
    assert (project.prompt.read_text(), worker.agent_runs.total()) == (CANDIDATE, 8)


def test_an_agents_last_sessions_are_frozen_once_and_a_change_keeps_them(project, scene):
    scene.record(2, version_id=scene.kitaru.register_agent(scene.agent, "true", {}))
    wanted = scene.record(3)
    scene.record(1, lambda case: Turn(unfinished=True))
    worker = scene.worker()
    asked = (
        "--prompt",
        "prompt.md",
        "--candidate",
        "candidate.md",
        "--agent",
        scene.agent,
        "--last",
        "4",
        "--evaluator",
        scene.evaluator,
    )
    first = project("verify", "--json", *asked, "--since", "7d")
    assert f"Took the last 3 sessions of {scene.agent}@1. Left out: 1 unfinished, 2 of other versions." in first.err
    assert sorted(str(each.baseline_session_id) for each in scene.replays()) == sorted(wanted)

    (newer,) = scene.record(1)
    project.start_afresh(None)
    again = project("verify", "--json", *asked, "--since", "7d")
    assert "Newer sessions would make a new cohort version" in again.err
    assert (again.json, worker.agent_runs.total()) == (first.json, 3)
    assert project.verify(*asked, "--since", "7d", "--rerun")["candidate_count"] == 4

    tag = scene.connection.call(scene.client.tags.create(TagCreateRequest(name=scene.agent)))
    scene.connection.call(
        scene.client.tags.create_link(tag.id, TagLinkCreateRequest(resource_type="session", resource_id=newer))
    )
    assert project.verify(*asked, "--tag", scene.agent)["candidate_count"] == 1


def test_a_built_in_cost_that_rises_is_a_regression():
    assert [
        reading_of(each, {}).lower_is_better
        for each in ("kitaru/cost/cost", "kitaru/latency/latency_seconds", "mine/cost")
    ] == [True, True, False]
