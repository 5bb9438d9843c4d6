"""Telling an agent that chose another prompt from another agent, through the real frameworks, adapters and worker."""

import pytest

from tracegrad_agent.identity import Identity


@pytest.mark.parametrize(
    ("framework", "options"), [("openai_agents", []), ("pydantic_ai", ["--per-session"]), ("langgraph", [])]
)
def test_another_agent_is_stopped_and_one_that_chose_another_prompt_gets_the_recorded_one(lab, framework, options):
    lab.install("choosing_agent", framework).record("1: hello").edit()
    another = lab.project.root / "another"
    another.touch()
    assert "seems to be another one" in lab.verify(*options, code=3)["reason"]
    assert lab.endpoint.requests == []

    another.unlink()
    assert bool(lab.verify(*options)["experiment_run_id"]) == (not options)
    assert lab.outcomes == ["improved"]
    lab.assert_faithful()


def test_where_the_recording_has_no_identity_the_message_names_both_causes(lab):
    lab.install("choosing_agent", "openai_agents").import_from("kitaru_")
    lab.record("1: hello").import_from("tracegrad_agent.")
    lab.edit()
    reason = lab.verify(code=3)["reason"]
    assert "Register a command" in reason
    assert "have the command choose the recorded one, or name the agent and record through tracegrad-agent" in reason


def test_neither_a_name_nor_a_closure_is_an_identity_by_itself():
    def closure():
        return "Any prompt at all."

    assert (Identity("Assistant").key, Identity(None, [closure]).key) == (None, None)
    assert Identity("Orders", [closure]).key not in (None, Identity("Refunds", [closure]).key)
