"""OpenAI Agents through the real framework, adapter and worker. Only the model is scripted."""

import pytest

from testkit.endpoint import Asked

HANDOFF, ORDER = "transfer_to_orders {}", 'get_order {"order": 1}'
QUESTIONS = [
    f"1: {ORDER}; {HANDOFF}; {ORDER}",
    f"2: again; {HANDOFF}; invoice {{}}; flaky {{}}",
    f"3: {HANDOFF}; photo {{}}; stock {{}}",
    "4: again, and stay with the agent that answered; invoice {}",
    "5: triage answers this one itself",
]


@pytest.mark.parametrize(("shape", "recorded_by"), [("text", "kitaru_"), ("structured", "tracegrad_agent.")])
def test_an_edit_behind_a_handoff_reaches_that_agent_alone(lab, shape, recorded_by):
    lab.install("openai_agents_agent", shape).import_from(recorded_by)
    lab.record(*QUESTIONS).import_from("tracegrad_agent.")
    threads = (lab.project.root / "threads.db").read_bytes()
    lab.edit()
    lab.project.settings("[kitaru]\nmin_comparable = 1")
    lab.verify()
    assert lab.outcomes == ["improved"] * 4 + ["NOT_REACHED: the session never reached the prompt that is edited"]
    lab.assert_faithful(only=lambda request: Asked(request).said != QUESTIONS[4:])
    assert (lab.project.root / "threads.db").read_bytes() == threads


def test_another_version_takes_up_a_later_turn_at_the_agent_where_it_began(lab):
    lab.install("openai_agents_agent", "text").import_from("kitaru_")
    lab.record(*QUESTIONS[2:4]).import_from("tracegrad_agent.")
    lab.edit()
    lab.write_the_ids_into_the_code().new_version()
    lab.verify(change=["--agent-version", "2"])
    assert lab.outcomes == ["improved"] * 2
    assert [set(asked.tools) for asked in map(Asked, lab.endpoint.requests) if asked.said[-1] == QUESTIONS[3]] == [
        {"get_order", "invoice", "photo", "flaky", "stock"}
    ] * 2


def test_structured_output_that_kitaru_could_not_record_is_read_against_the_baselines_replay(lab):
    lab.install("openai_agents_agent", "structured").import_from("kitaru_")
    lab.record(QUESTIONS[0]).import_from("tracegrad_agent.")
    lab.edit()
    assert lab.verify()["baseline_side"] == "replays"
    assert [(row["baseline_answer"], row["outcome"]) for row in lab.rows] == [('{"answer": "BAD 1"}', "improved")]


def test_a_miss_keeps_its_turn_and_its_cost_and_calls_the_model_no_more(lab):
    lab.install("openai_agents_agent", "text").record(f"1: {HANDOFF}; -{ORDER}; +invoice {{}}").edit()
    result = lab.verify(code=3)
    assert [each["step"] for each in result["behaviour_changes"]] == ["get_order → invoice"]
    assert (float(lab.rows[0]["candidate_tokens"]), len(lab.endpoint.requests), lab.effects) == (220, 2, [])


def test_a_hosted_tool_behind_a_handoff_stops_the_replay_before_the_first_model_call(lab):
    lab.install("openai_agents_agent", "hosted").record(QUESTIONS[0]).edit()
    assert "web_search" in lab.verify(code=3)["reason"]
    assert (lab.endpoint.requests, lab.effects) == ([], [])


def test_the_tool_of_an_agent_that_runs_before_the_runner_is_made_does_not_run(lab):
    lab.install("openai_agents_agent", "second").record(QUESTIONS[0]).edit()
    assert "get_order is called outside the recorded agent" in lab.verify(code=3)["replay_failures"][0]["error"]
    assert lab.effects == []


def test_a_run_that_ends_with_a_tools_object_gives_the_recorded_answer(lab):
    lab.install("openai_agents_ending", "first").record("1: parcels {}", "2: shelved {}").edit()
    lab.verify()
    assert lab.outcomes == ["unchanged"] * 2
    assert all(row["candidate_answer"] == row["baseline_answer"] for row in lab.rows)
    lab.assert_faithful()


def test_a_tool_use_behavior_function_gets_the_recorded_object_or_does_not_finish(lab):
    questions = ["1: parcels {}", "2: invoice {}", "3: shelved {}", "4: -invoice {}; +escalate {}"]
    lab.install("openai_agents_ending", "function").record(*questions).edit()
    lab.project.settings("[kitaru]\nmin_comparable = 0.2")
    result = lab.verify(code=None)
    assert lab.outcomes[:2] == ["unchanged"] * 2
    assert all(row["candidate_answer"] == row["baseline_answer"] for row in lab.rows[:2])
    assert "the object that shelved returned, which cannot be rebuilt" in result["replay_failures"][0]["error"]
    assert lab.outcomes[3].startswith("TOOL_HISTORY_MISS: escalate()")
    lab.assert_faithful()

    lab.project.settings('[kitaru]\nmin_comparable = 0.2\n[tools.escalate]\nstub = {status = "passed on"}')
    lab.verify("--retry", code=None)
    assert lab.rows[3]["candidate_answer"].startswith("passed on: Parcel(")
