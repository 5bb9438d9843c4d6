"""Real agents, real adapters and a real worker. Their tools log each real call."""

import csv
import io
from datetime import UTC, datetime

from kitaru.api_models.v1.replay import ReplayCreateRequest

from testkit.project import wait_for
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_agent import context


def outcomes(project):
    rows = sorted(csv_rows(project), key=lambda row: int(row["number"]))
    return [row["kind"] or row["outcome"] for row in rows]


def csv_rows(project):
    return csv.DictReader(io.StringIO(project("report", "--format", "csv").out))


def real_calls(project):
    return (project.root / "tools.log").read_text().split()


def test_pydantic_ai(project, real_agent, real_worker):
    scene = real_agent("pydantic_ai", ["refund 1", "angry 2", "dispute 3", "balance 4", "balance 5"])
    project.run(scene)
    assert project.verify()["status"] == "completed"
    assert outcomes(project) == ["improved", "regressed", "TOOL_HISTORY_MISS", "TOOL_HISTORY_CROSSOVER", "improved"]
    assert real_calls(project) == []


def test_langgraph(project, real_agent, real_worker):
    scene = real_agent("langgraph", ["refund 1", "billing 2", "screened 3", "leaky 4", "dispute 5"])
    project.run(scene)
    assert project.verify()["status"] == "completed"
    assert outcomes(project) == ["improved"] * 3 + ["OVERRIDE_SCOPE_DIVERGENCE", "TOOL_HISTORY_MISS"]
    assert real_calls(project) == []


def test_a_nested_agent_with_tools_needs_tracegrad_agent_and_nothing_runs_without_it(project, real_agent, real_worker):
    project.run(real_agent("langgraph", ["unguarded 1"]))
    assert "from tracegrad_agent.langgraph import KitaruGraphRunner" in project.verify(code=3)["reason"]
    assert real_calls(project) == []


def test_kitaru_leaves_pydantic_ai_instructions_in_force_so_they_need_tracegrad_agent(project, real_agent, real_worker):
    """When the first assertion fails, the adapter has been mended and that need can go."""
    scene = real_agent("pydantic_ai", ["refund 1"], "instructions")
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


def test_shadow_replay_in_both_modes_with_a_new_model_and_a_new_agent(project, real_agent, real_worker):
    started = datetime.now(UTC)
    scene, other = real_agent("pydantic_ai", ["refund 1"]), real_agent("pydantic_ai", [], "successor")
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
    assert real_calls(project) == []
    assert replayed("ask", "--template", "user.j2", "--agent", other.agent) == ("GOOD angry 1", "successor")
    assert real_calls(project) == ["get_order"]
    assert replayed(scene.agent, "--model", "test")[1] == "test"


def test_what_a_pydantic_ai_replay_would_drop_or_run_is_announced(project, real_agent):
    parts, sender = (real_agent("pydantic_ai", ["refund 1"], variant) for variant in ("parts", "output-function"))
    in_place = ["run", "--candidate", "candidate.md", "--cohort", parts.cohort, "--evaluator", parts.evaluator]
    assert "in several parts" in project(*in_place, code=1).err
    for scene, cause in ((parts, "in several parts"), (sender, "an output function")):
        project.run(scene)
        assert cause in project("verify", "--estimate").err


def test_langgraph_middleware_that_appends_to_the_prompt_is_no_divergence(project, real_agent, real_worker):
    scene = real_agent("langgraph", ["refund 1"], "todo")
    project.run(scene)
    assert project.verify()["improved_sessions"] == scene.sessions


def test_a_cohort_that_went_through_a_redactor_is_refused(project, real_agent):
    project.run(real_agent("langgraph", ["refund 1"], "redacted"))
    assert "recorded through a redactor" in project("verify", "--estimate", code=1).err
