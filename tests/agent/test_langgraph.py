"""LangGraph through the real framework, adapter and worker. Only the model is scripted."""

from dataclasses import replace

import pytest

from testkit.endpoint import Asked, Reply, follow_the_question
from testkit.lab import NEW, OLD

ORDER = 'get_order {"order": 1}'


@pytest.mark.parametrize("recorded_by", ["kitaru_", "tracegrad_agent."])
@pytest.mark.parametrize("shape", ["hand-built", "agent"])
def test_the_model_gets_what_it_got_plus_the_edit_and_no_thread_is_written(lab, shape, recorded_by):
    lab.install("langgraph_agent", shape).import_from(recorded_by)
    questions = [f"1: {ORDER}; {ORDER}", f"2: again; {ORDER}", "3: flaky {}" if shape == "hand-built" else "3: hello"]
    lab.record(*questions).import_from("tracegrad_agent.")
    lab.edit()
    lab.verify()
    assert lab.outcomes == ["improved"] * 3
    lab.assert_faithful()


def test_a_tool_called_in_a_node_and_a_prompt_that_quotes_the_replays_own_draft(lab):
    lab.endpoint.script = lambda asked: (
        follow_the_question(asked) if asked.system else Reply(asked.said[0].split(": ")[-1])
    )
    lab.install("langgraph_agent", "steps").record("1: hello").edit()
    lab.verify()
    assert lab.outcomes == ["improved"]
    lab.assert_faithful((OLD, NEW), ("BAD 1", "GOOD 1"))


def test_another_model_keeps_the_settings_and_leaves_a_helper_its_own(lab):
    lab.install("langgraph_agent", "agent").record(f"1: {ORDER}")
    lab.verify(change=["--model", "openai:gpt-4.1"])
    assert lab.outcomes == ["unchanged"]
    lab.assert_faithful(('"gpt-4o"', '"gpt-4.1"'))


def test_a_miss_is_not_swallowed_by_the_graphs_own_error_handling(lab):
    lab.install("langgraph_agent", "hand-built").record(
        f'1: -{ORDER}; +get_order {{"order": 2}}', f'2: -{ORDER}; +get_order {{"order": 1, "detail": false}}'
    ).edit()
    lab.verify()
    assert lab.outcomes == [
        "TOOL_HISTORY_MISS: get_order(order=2) was never recorded in this session; "
        "nearest is get_order(order=1), with another order",
        "improved",
    ]
    assert (len(lab.endpoint.requests), lab.effects) == (3, [])


def test_a_hosted_tool_stops_the_replay_before_the_first_model_call(lab):
    lab.install("langgraph_agent", "hosted").record("1: hello").edit()
    assert "web_search" in lab.verify(code=3)["reason"]
    assert (lab.endpoint.requests, lab.effects) == ([], [])


def test_a_ready_made_agent_with_a_fixed_prompt_takes_one_experiment_run(lab):
    lab.install("langgraph_agent", "ready-made").record(f"1: {ORDER}").edit()
    assert lab.verify()["experiment_run_id"]
    assert lab.outcomes == ["improved"]
    lab.assert_faithful()


def test_a_handoff_passes_on_the_replays_own_conversation(lab):
    def saying(words):
        return lambda asked: replace(reply := follow_the_question(asked), text=reply.text or words)

    lab.endpoint.script = saying("One moment.")
    lab.install("langgraph_agent", "handoff").record(f"1: {ORDER}; transfer {{}}; {ORDER}").edit()
    lab.endpoint.script = saying("Hold on.")
    lab.verify()
    assert lab.outcomes == ["improved"]
    lab.assert_faithful((OLD, NEW), ("One moment.", "Hold on."))


def test_a_node_that_answers_tool_calls_with_its_own_code_is_replaced_or_must_be_declared(lab):
    questions = ['1: refund {"order": 1}; count {}; done {}', "2: +erase {}", '3: -refund {"order": 1}; done {}']
    lab.install("langgraph_by_hand").record(*questions).edit()
    assert "the node tally answers tool calls with its own code" in lab.verify(code=3)["reason"]
    assert (lab.endpoint.requests, lab.effects) == ([], [])

    lab.edit(NEW, OLD)
    lab.edit("def tally", "from tracegrad_agent import safe_in_replay\n@safe_in_replay\ndef tally")
    lab.git("commit", "-am", "Declare the node")
    lab.edit()
    lab.verify()
    assert lab.outcomes == ["improved", "TOOL_HISTORY_MISS: erase() was never recorded in this session", "improved"]
    # The third goes another way than it did, and both of its nodes still get the recorded customer.
    lab.assert_faithful(only=lambda request: "receipt" not in str(request) or questions[0] in Asked(request).said)


def test_another_version_is_replayed_though_its_code_names_the_first(lab):
    lab.install("langgraph_agent", "ready-made").record(f"1: {ORDER}").edit()
    lab.write_the_ids_into_the_code().new_version()
    lab.verify(change=["--agent-version", "2"])
    assert (lab.outcomes, lab.effects) == (["improved"], [])
