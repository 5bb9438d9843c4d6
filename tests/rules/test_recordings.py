"""Pairs recorded through the real adapters, each with the outcome that it must give."""

import copy
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kitaru.api_models.v1.evaluation import EvaluationResponse
from kitaru.api_models.v1.replay import ReplayResponse
from kitaru.api_models.v1.session_node import SessionWithNodesResponse

from testkit import records
from tracegrad_pipeline.kitaru.catalog import read_evaluation, read_replay
from tracegrad_pipeline.kitaru.readers.recording import read_recording
from tracegrad_pipeline.rules.cohort import announcements

RECORDINGS = {path.stem: json.loads(path.read_text()) for path in Path(__file__).parents[1].glob("recordings/*.json")}
REPLAYED = sorted(name for name, recording in RECORDINGS.items() if recording["result"])
NOT_AS_STATED = {
    # The baseline is a part of the recorded prompt, and Kitaru's override dropped the other part.
    "pydantic-ai-dynamic-prompt": "OVERRIDE_SCOPE_DIVERGENCE",
    # The model was sent the old instructions too, which the recording does not show.
    "pydantic-ai-instructions": "OVERRIDE_SCOPE_DIVERGENCE",
}


def trace(side):
    recording = read_recording(SessionWithNodesResponse.model_validate(side))
    records.Prompts.parts.update(recording.prompts)
    return recording.trace


def run_of(recording):
    (first, *_) = recording["evaluations"] or [{"evaluator_name": "quality", "evaluator_version_id": "e1"}]
    scorer = {"name": first["evaluator_name"], "version_id": first["evaluator_version_id"]}
    target = records.TARGET.model_copy(update={"evaluators": [records.TARGET.evaluators[0].model_copy(update=scorer)]})
    return records.run(baseline=recording["baseline_prompt"], candidate=recording["candidate_prompt"], target=target)


def compared(recording):
    replay = read_replay(ReplayResponse.model_validate(recording["replay"]))
    return records.comparison(
        run_of(recording),
        [trace(recording["baseline"])],
        [replay.model_copy(update={"result": trace(recording["result"])})],
        [read_evaluation(EvaluationResponse.model_validate(each)) for each in recording["evaluations"]],
    )


def outcome(recording):
    (row,) = compared(recording).sessions
    return row.kind or {"failed": "replay failure"}.get(row.outcome, row.outcome)


def edited(name):
    return copy.deepcopy(RECORDINGS[name])


def nodes(side, node_type):
    return [node for node in side["nodes"] if node["node_type"] == node_type]


@pytest.mark.parametrize("name", REPLAYED)
def test_each_recording_gives_its_stated_outcome(name):
    assert outcome(RECORDINGS[name]) == NOT_AS_STATED.get(name, RECORDINGS[name]["expect"].partition(";")[0])


@given(st.sampled_from(REPLAYED), st.randoms(use_true_random=False))
def test_the_order_of_nodes_changes_nothing(name, random):
    shuffled = edited(name)
    random.shuffle(shuffled["baseline"]["nodes"])
    random.shuffle(shuffled["result"]["nodes"])
    assert compared(shuffled) == compared(RECORDINGS[name])
    assert sum(compared(shuffled).result.counts.values()) == 1


@pytest.mark.parametrize("name", ["pydantic-ai-history-miss", "langgraph-history-miss"])
def test_a_miss_shows_the_tool_and_its_arguments(name):
    (divergence,) = compared(RECORDINGS[name]).result.diverged_sessions
    (missed,) = nodes(RECORDINGS[name]["result"], "tool_call")
    ((argument, value),) = missed["inputs"].items()
    assert divergence.detail == f'search_account({argument}="{value}") was never recorded in this cohort'


def test_a_leak_names_the_subagent():
    (divergence,) = compared(RECORDINGS["langgraph-override-leak"]).result.diverged_sessions
    assert "screener/model received the candidate" in divergence.detail


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pydantic-ai-instructions", "instructions"),
        ("pydantic-ai-lost-conversation", "conversation"),
        ("openai-agents-policy-refused", "no_history"),
        ("pydantic-ai-improved", None),
        ("langgraph-subagent-in-tool", None),
    ],
)
def test_the_baseline_alone_shows_what_needs_tracegrad_agent(name, cause):
    recording = RECORDINGS[name]
    assessment = records.context(run_of(recording), [trace(recording["baseline"])]).assessment
    assert (next(iter(assessment.needs.values()), None), assessment.excluded) == (cause, {})


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda result: result["session"]["metadata"].update(dropped_nodes=3), "OVERRIDE_SCOPE_DIVERGENCE"),
        (lambda result: result.update(nodes=[]), "OVERRIDE_SCOPE_DIVERGENCE"),
        (
            lambda result: nodes(result, "llm_call")[1].update(inputs={"__kitaru_capture__": "x"}),
            "OVERRIDE_SCOPE_DIVERGENCE",
        ),
        (
            lambda result: nodes(result, "llm_call")[0]["inputs"][0][1].update(content={"__kitaru_capture__": "x"}),
            "INPUT_DIVERGENCE",
        ),
        (
            lambda result: nodes(result, "tool_call")[0]["outputs"].update(loss_reasons=["max_depth"]),
            "TOOL_HISTORY_CROSSOVER",
        ),
        (lambda result: nodes(result, "tool_call")[0].update(attributes={}), "LIVE_TOOL_CALL"),
        (lambda result: nodes(result, "tool_call")[0].update(attributes={}, status="failed"), "LIVE_TOOL_CALL"),
        (lambda result: nodes(result, "tool_call")[0].update(attributes={"execution": "short_circuited"}), "improved"),
        (
            lambda result: nodes(result, "tool_call")[0]["outputs"]["payload"].update(id="x", tool_call_id="y"),
            "improved",
        ),
        (
            lambda result: nodes(result, "llm_call")[1]["inputs"][0][-1].update(content="other"),
            "TOOL_HISTORY_CROSSOVER",
        ),
        (
            lambda result: nodes(result, "llm_call")[0]["outputs"]["generations"][0][0]["message"].update(
                content=[{"type": "web_search_call"}]
            ),
            "LIVE_TOOL_CALL",
        ),
    ],
)
def test_langgraph_evidence(change, expected):
    recording = edited("langgraph-improved")
    change(recording["result"])
    assert outcome(recording) == expected


def test_a_parallel_call_cancelled_by_a_miss_is_not_a_live_call():
    recording = edited("pydantic-ai-history-miss")
    (missed,) = nodes(recording["result"], "tool_call")
    recording["result"]["nodes"].append(missed | {"external_id": "x", "tool_name": "other", "error": "CancelledError"})
    assert outcome(recording) == "TOOL_HISTORY_MISS"


@pytest.mark.parametrize(
    ("helper_prompt", "expected"), [("You screen.", "improved"), (None, "OVERRIDE_SCOPE_DIVERGENCE")]
)
def test_any_framework_with_a_selector_and_a_subagent_call(helper_prompt, expected):
    recording = edited("pydantic-ai-improved")
    for side, prompt in (("baseline", "baseline_prompt"), ("result", "candidate_prompt")):
        recording[side]["session"]["framework"] = "in-house"
        calls = nodes(recording[side], "llm_call")
        helper = calls[0] | {"external_id": "helper", "parent_external_id": "subagent"}
        sent = "You screen." if side == "baseline" else helper_prompt or recording[prompt]
        for call, system in [*((call, recording[prompt]) for call in calls), (helper, sent)]:
            messages = [{"role": "system", "content": system}, {"role": "user", "content": "hi", "id": side}]
            call.update(inputs=messages, system_prompt_selector="/0/content", input_text_selector=None)
        subagent = calls[0] | {"external_id": "subagent", "node_type": "subagent_call", "name": "screener"}
        recording[side]["nodes"] += [subagent, helper]
    assert outcome(recording) == expected


def test_an_openai_agents_handoff_is_not_a_root_call():
    baseline = trace(RECORDINGS["openai-agents-policy-refused"]["baseline"])
    assert [call.root for call in baseline.model_calls] == [True, False]
    assert baseline.question == "deleg 2"


def test_usage_leaves_out_what_ran_inside_a_tool_and_never_prices_the_unknown():
    usage = trace(RECORDINGS["langgraph-subagent-in-tool"]["baseline"]).usage
    assert (usage.model_calls, usage.tool_calls, usage.cost, usage.tokens) == (2, 1, None, None)


def assessment_of(*baselines, **run):
    return records.context(records.run(**run), list(baselines)).assessment


def test_a_follow_up_that_repeats_the_first_question_is_still_a_conversation():
    baseline = edited("pydantic-ai-lost-conversation")["baseline"]
    for message in nodes(baseline, "llm_call")[0]["inputs"]:
        for part in message["parts"]:
            part.update({"content": baseline["session"]["inputs"]} if part["part_kind"] != "system-prompt" else {})
    assert trace(baseline).traits == ["conversation"]


@pytest.mark.parametrize(
    ("name", "session", "cause", "concerned"),
    [
        ("openai-agents-policy-refused", {"error": "InputGuardrailTripwireTriggered: Guardrail"}, "turned_away", 0),
        ("openai-agents-policy-refused", {"error": "RateLimitError: 429"}, "provider_error", 1),
        (
            "langgraph-improved",
            {"error": "RecordingIncomplete", "metadata": {"recording_truncated": 1}},
            "unreadable",
            1,
        ),
    ],
)
def test_a_session_that_failed_before_any_model_call_is_left_out_for_its_true_cause(name, session, cause, concerned):
    baseline = edited(name)["baseline"] | {"nodes": []}
    baseline["session"].update(session, status="failed")
    assessment = assessment_of(trace(baseline))
    assert (list(assessment.excluded.values()), assessment.concerned) == ([cause], concerned)


def test_an_agent_with_a_similar_prompt_is_not_taken_for_an_older_version_of_the_edited_one():
    faq, seats, older = (f"You are the {each} agent. Follow the routine." for each in ("FAQ", "seat", "old FAQ"))
    both = records.trace("both", faq, model_calls=[records.model_call(faq), records.model_call(seats, root=False)])
    baselines = both, records.trace("seats", f"{seats} Now."), records.trace("older", older)
    assessment = assessment_of(*baselines, baseline=faq, candidate=f"{faq} Cite it.")
    assert assessment.excluded == {"seats": "not_reached", "older": "another_prompt"}


@pytest.mark.parametrize(("names", "notices"), [("AAAA", ["sessions_at_risk_in_a_run"]), ("ABCD", [])])
def test_conflicting_results_are_announced_only_where_sessions_would_share_a_history(names, notices):
    baselines = [
        records.trace(str(n), f"Help {name} well.", tool_calls=[records.tool_call(str(n))] * (n < 2))
        for n, name in enumerate(names)
    ]
    assessment = assessment_of(*baselines, baseline="Help {name} well.", candidate="Help {name} kindly.")
    assert [each.code for each in announcements(assessment)] == notices
