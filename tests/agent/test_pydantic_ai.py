"""PydanticAI through the real framework, adapter and worker. Only the model is scripted."""

import pytest

from testkit.lab import NEW, OLD

ORDER = 'get_order {"order": 1}'
EVERYTHING = [
    f"1: {ORDER}; {ORDER}; visit {{}}",
    f"2: again; {ORDER}",
    '3: flaky {"how": "retry"}; flaky {"how": "fail"}; stock {"items": ["tent", "rope", "map", "stove"]}',
    '4: photo {"wrapped": true}; photo {"wrapped": false}',
    "5: a picture",
    "6: again, after the picture",
]


@pytest.mark.parametrize("recorded_by", ["kitaru_", "tracegrad_agent."])
def test_the_model_gets_what_it_got_plus_the_edit(lab, recorded_by):
    lab.install("pydantic_ai_agent", "rendered").import_from(recorded_by)
    # Kitaru's database sorts an object's keys, and only our adapter records their order.
    questions = EVERYTHING + ["7: invoice {}", "8: again"] * (recorded_by != "kitaru_")
    lab.record(*questions).import_from("tracegrad_agent.")
    lab.edit()
    result = lab.verify()
    assert lab.outcomes == ["improved"] * len(questions)
    lab.assert_faithful()
    assert result["experiment_run_id"] is None

    lab.project.start_afresh(None)
    assert lab.verify() == result
    assert lab.endpoint.requests == []
    lab.project("apply", "--yes")
    lab.project("check", "agent.py")
    written = b"".join(path.read_bytes() for path in lab.project.store.rglob("*") if path.is_file())
    assert not [token for token in (b"token-old", b"token-new") if token in written]


def test_a_streamed_run_with_a_follow_up(lab):
    lab.install("pydantic_ai_agent", "streamed").record(*EVERYTHING[:2]).edit()
    lab.verify()
    assert lab.outcomes == ["improved"] * 2
    lab.assert_faithful()


def test_kitarus_own_adapter_calls_nothing_and_once_the_import_is_changed_the_same_command_answers(lab):
    lab.install("pydantic_ai_agent", "plain").import_from("kitaru_")
    lab.record(f"1: {ORDER}", '2: get_order {"order": 2, "detail": false}').edit()
    assert "from tracegrad_agent.pydantic_ai import KitaruAgent" in lab.verify(code=3)["reason"]
    assert (lab.endpoint.requests, lab.effects) == ([], [])
    lab.edit(NEW, OLD)
    lab.import_from("tracegrad_agent.")
    lab.edit()
    ran = lab.ask()
    assert (ran.json["status"], "Reusing" in ran.err) == ("completed", False)
    lab.assert_faithful()


def test_fixed_instructions_take_one_experiment_run_and_another_model_keeps_them(lab):
    lab.install("pydantic_ai_agent", "safe-output").record(f"1: {ORDER}", "2: hello").edit()
    assert lab.verify()["experiment_run_id"]
    assert [row["candidate_answer"] for row in lab.rows] == ["GOOD 1!", "GOOD 2!"]
    lab.assert_faithful()
    assert len(lab.verify(change=["--model", "openai-chat:gpt-4o-mini"])["unchanged_sessions"]) == 2
    lab.assert_faithful(('"gpt-4o"', '"gpt-4o-mini"'))


@pytest.mark.parametrize(
    ("shape", "named"), [("output-function", "send_reply"), ("validator", "audit"), ("hosted", "web_search")]
)
def test_what_history_cannot_answer_stops_the_replay_before_the_first_model_call(lab, shape, named):
    lab.install("pydantic_ai_agent", shape).record("1: hello").edit()
    assert named in lab.verify(code=3)["reason"]
    assert (lab.endpoint.requests, lab.effects) == ([], [])


def test_the_tool_of_another_agent_in_the_process_does_not_run(lab):
    lab.install("pydantic_ai_agent", "stray").record("1: hello").edit()
    assert "act is called outside the recorded agent" in lab.verify(code=3)["replay_failures"][0]["error"]
    assert lab.effects == []


@pytest.mark.parametrize("adapter", ["kitaru_", "tracegrad_agent."])
def test_the_printed_tool_rules_answer_the_misses_and_a_retry_buys_only_those(lab, adapter):
    lab.install("pydantic_ai_agent", "system").import_from(adapter)
    lab.record(
        f"1: {ORDER}",
        '2: -search {"query": "Who wrote  Dune"}; +search {"query": "who wrote dune"}',
        '3: -search {"query": "x", "reason": "curious"}; +search {"query": "x", "reason": "asked"}',
        f"4: -{ORDER}; +escalate {{}}",
        '5: -get_order {"order": 5}; +get_order {"order": 5, "detail": false}',
    ).edit()
    lab.project.settings("[kitaru]\nmin_comparable = 0.2")
    assert len(lab.verify()["diverged_sessions"]) == 3
    shown = lab.project("report").out
    assert "get_order → escalate: 1 (it had failed)" in shown
    assert "--retry takes up the sessions that can be mended: 3 replays" in shown
    lab.project.settings(shown[shown.index("[tools.") : shown.index("With those lines")])
    assert len(lab.verify("--retry")["rule_helped_sessions"]) == 3
    assert lab.outcomes == ["improved"] * 5
    assert (len(lab.scene.replays()), lab.effects) == (8, [])


def test_another_version_is_replayed_though_its_code_names_the_first(lab):
    lab.install("pydantic_ai_agent", "plain").record(f"1: {ORDER}").edit()
    lab.write_the_ids_into_the_code().new_version()
    lab.verify(change=["--agent-version", "2"])
    assert (lab.outcomes, lab.effects) == (["improved"], [])
