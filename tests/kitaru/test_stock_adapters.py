"""Agents on Kitaru's own adapters. One case for each also runs on Kitaru's own worker. Only models are scripted."""

from contextlib import closing
from datetime import UTC, datetime

import pytest
from kitaru.api_models.v1.replay import ReplayCreateRequest

from testkit.lab import COMMAND, KITARUS_WORKER
from testkit.project import wait_for
from testkit.scene import Scene
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_agent import context


def stock(lab, framework, questions, shape="", **options):
    return lab.install(f"stock_{framework}", shape, **options).record(*questions).frozen()


def outcomes(lab):
    return [row["kind"] or row["outcome"] for row in lab.rows]


@pytest.mark.own_worker
def test_pydantic_ai(project, lab):
    scene = stock(
        lab, "pydantic_ai", ["refund 1", "angry 2", "dispute 3", "balance 4", "balance 5"], worker=KITARUS_WORKER
    )
    project.run(scene)
    assert project.verify()["status"] == "completed"
    assert outcomes(lab) == ["improved", "regressed", "TOOL_HISTORY_MISS", "TOOL_HISTORY_CROSSOVER", "improved"]
    assert lab.effects == []


@pytest.mark.own_worker
def test_langgraph(project, lab):
    scene = stock(
        lab, "langgraph", ["refund 1", "billing 2", "screened 3", "leaky 4", "dispute 5"], worker=KITARUS_WORKER
    )
    project.run(scene)
    assert project.verify()["status"] == "completed"
    assert outcomes(lab) == ["improved"] * 3 + ["OVERRIDE_SCOPE_DIVERGENCE", "TOOL_HISTORY_MISS"]
    assert lab.effects == []


@pytest.mark.own_worker
def test_openai_agents(lab):
    lab.install("openai_agents_agent", "text", worker=KITARUS_WORKER).import_from("kitaru_")
    lab.record("1: transfer_to_orders {}").edit()
    assert "from tracegrad_agent.openai_agents import KitaruRunner" in lab.verify(code=3)["reason"]
    assert (lab.endpoint.requests, lab.effects) == ([], [])


def test_a_nested_agent_with_tools_needs_tracegrad_agent_and_nothing_runs_without_it(project, lab):
    project.run(stock(lab, "langgraph", ["unguarded 1"]))
    assert "from tracegrad_agent.langgraph import KitaruGraphRunner" in project.verify(code=3)["reason"]
    assert lab.effects == []


def test_kitaru_leaves_pydantic_ai_instructions_in_force_so_they_need_tracegrad_agent(project, lab):
    """When the first assertion fails, the adapter has been mended and that need can go."""
    scene = stock(lab, "pydantic_ai", ["refund 1"], "instructions")
    request = {
        "baseline_session_id": scene.sessions[0],
        "override": {"system_prompt": CANDIDATE},
        "evaluators": [{"evaluator": scene.evaluator}],
    }
    scene.connection.call(scene.client.replays.create(ReplayCreateRequest.model_validate(request)))
    wait_for(lambda: scene.replays()[0].status == "completed")
    assert (project.root / "model.log").read_text().splitlines()[-1] == repr((BASELINE.strip(), CANDIDATE))
    project.run(scene)
    calls = (project.root / "model.log").read_text()
    assert "from tracegrad_agent.pydantic_ai import KitaruAgent" in project.verify(code=3)["reason"]
    assert (project.root / "model.log").read_text() == calls


def test_shadow_replay_in_both_modes_with_a_new_model_and_a_new_agent(project, lab):
    started = datetime.now(UTC)
    scene = stock(lab, "pydantic_ai", ["refund 1"])
    other = lab.enter_context(closing(Scene(lab.connection, COMMAND, {"MODEL": "successor"}, str(project.root))))
    project.settings(
        f'[replay]\nsafe_agents = ["kitaru:{scene.agent}", "kitaru:{other.agent}"]\n'
        f'[steps.ask]\nagent = "{scene.agent}"\nprompt = "user"\nsummary = "/answer"\n'
    )
    session = context.find_session(scene.agent, inputs="refund 1", since=started)
    context.attach_context(session, vars={"tone": "cite"})
    project("shadow", "mark", session, "incorrect")
    (project.root / "system.j2").write_text("Always {{ tone }} the order.")
    (project.root / "user.j2").write_text("angry {{ inputs[-1] }}")

    def replayed(*arguments):
        (row,) = project("shadow", "start", *arguments, "--json").json["rows"]
        assert (row["status"], row["reason"]) == ("completed", None)
        return row["candidate_summary"], next(scene.kitaru.recordings([row["candidate_step_id"]])).trace.root_calls[
            0
        ].model

    assert replayed(scene.agent, "--template", "system.j2", "--tools", "recorded") == (
        '{"answer": "GOOD refund 1"}',
        "plain",
    )
    assert lab.effects == []
    assert replayed("ask", "--template", "user.j2", "--agent", other.agent) == ("GOOD angry 1", "successor")
    assert lab.effects == ["get_order"]
    assert replayed(scene.agent, "--model", "test")[1] == "test"


def test_what_a_pydantic_ai_replay_would_drop_or_run_is_announced(project, lab):
    parts, sender = (stock(lab, "pydantic_ai", ["refund 1"], shape) for shape in ("parts", "output-function"))
    in_place = ["run", "--candidate", "candidate.md", "--cohort", parts.cohort, "--evaluator", parts.evaluator]
    assert "in several parts" in project(*in_place, code=1).err
    for scene, cause in ((parts, "in several parts"), (sender, "an output function")):
        project.run(scene)
        assert cause in project("verify", "--estimate").err


def test_langgraph_middleware_that_appends_to_the_prompt_is_no_divergence(project, lab):
    scene = stock(lab, "langgraph", ["refund 1"], "todo")
    project.run(scene)
    assert project.verify()["improved_sessions"] == scene.sessions


def test_a_cohort_that_went_through_a_redactor_is_refused(project, lab):
    project.run(stock(lab, "langgraph", ["refund 1"], "redacted"))
    assert "recorded through a redactor" in project("verify", "--estimate", code=1).err
