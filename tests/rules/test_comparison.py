import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.records import comparison, evaluation, model_call, run, tool_call, trace
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.model.options import EvaluatorTable, Reading
from tracegrad_pipeline.model.trial import Replay
from tracegrad_pipeline.model.verdict import Score
from tracegrad_pipeline.rules.noise import steadiness
from tracegrad_pipeline.rules.scores import move, score_pair


def compared(baseline=None, result=None, others=(), scored=None, status="completed", reading=None):
    baselines = [
        trace("b", BASELINE, **baseline or {}),
        *(trace(f"o{i}", BASELINE, tool_calls=[c]) for i, c in enumerate(others)),
    ]
    replay = Replay(baseline_id="b", status=status, result_id="r", result=trace("r", CANDIDATE, **result or {}))
    evaluations = [evaluation("b", 0.0), evaluation("r", 1.0)] if scored is None else scored
    return comparison(run(), baselines, [replay], evaluations, reading and {"quality": EvaluatorTable(**reading)})


def served(result="r", **fields):
    return tool_call(result, "served", **fields)


def tools(*calls):
    return {"tool_calls": list(calls)}


def models(*calls):
    return {"model_calls": list(calls)}


MISSED = tool_call(None, "missed", error="No history result")
HELPER = {"speaker": "helper", "root": False}
CASES = {
    "a live tool outranks a miss and a crash": (
        {"result": tools(MISSED, tool_call()) | {"error": "boom"}, "status": "failed"},
        "LIVE_TOOL_CALL",
    ),
    "a miss that the agent caught": ({"result": tools(MISSED)}, "TOOL_HISTORY_MISS"),
    "a crash outranks a prompt mismatch": (
        {"baseline": models(model_call("old")), "result": {"error": "boom"}, "status": "failed"},
        "failed",
    ),
    "an evaluator crash": ({"status": "failed", "scored": [evaluation("b", 0.0)]}, "failed"),
    "outer white space and line ends": (
        {"baseline": models(model_call("\n " + BASELINE.replace("\n", "\r\n")))},
        "improved",
    ),
    "the override was ignored": ({"result": models(model_call(BASELINE))}, "OVERRIDE_SCOPE_DIVERGENCE"),
    "one root call of two lacks it": (
        {"result": models(model_call(CANDIDATE), model_call(BASELINE))},
        "OVERRIDE_SCOPE_DIVERGENCE",
    ),
    "a helper's prompt changed": (
        {
            "baseline": models(model_call(BASELINE), model_call("a", **HELPER)),
            "result": models(model_call(CANDIDATE), model_call("b", **HELPER)),
        },
        "OVERRIDE_SCOPE_DIVERGENCE",
    ),
    "a new helper with its own prompt": (
        {"result": models(model_call(CANDIDATE), model_call("a", **HELPER))},
        "improved",
    ),
    "a new helper with the candidate": (
        {"result": models(model_call(CANDIDATE), model_call(CANDIDATE, **HELPER))},
        "OVERRIDE_SCOPE_DIVERGENCE",
    ),
    "served by another model": ({"result": models(model_call(CANDIDATE, model="n"))}, "MODEL_DIVERGENCE"),
    "asked for another model": ({"result": models(model_call(CANDIDATE, requested_model="n"))}, "MODEL_DIVERGENCE"),
    "other params": ({"result": models(model_call(CANDIDATE, params='{"temperature": 1}'))}, "MODEL_DIVERGENCE"),
    "fewer tool calls": ({"baseline": tools(tool_call())}, "improved"),
    "the same call once more": ({"baseline": tools(tool_call()), "result": tools(served(), served())}, "improved"),
    "another session answered it one way": (
        {"result": tools(served()), "others": [tool_call(), tool_call()]},
        "TOOL_HISTORY_CROSSOVER",
    ),
    "other sessions answered it two ways": (
        {"result": tools(served()), "others": [tool_call(), tool_call("s")]},
        "TOOL_HISTORY_CROSSOVER",
    ),
    "a borrowed call with no arguments": (
        {"result": tools(served(arguments={})), "others": [tool_call(arguments={})]},
        "TOOL_HISTORY_CROSSOVER",
    ),
    "a conflict that served this session its own result": (
        {"baseline": tools(tool_call()), "result": tools(served()), "others": [tool_call("s")]},
        "improved",
    ),
    "another session's success where the baseline got an error": (
        {"baseline": tools(tool_call(None, error="503")), "result": tools(served()), "others": [tool_call()]},
        "TOOL_HISTORY_CROSSOVER",
    ),
    "the score of another evaluator version is never used": (
        {"scored": [evaluation("b", 0.0, evaluator_version_id="e0"), evaluation("r", 1.0)]},
        "NOT_SCORED",
    ),
    "nor one that was given under other params": (
        {"scored": [evaluation("b", 0.0, params_hash="q"), evaluation("r", 1.0)]},
        "NOT_SCORED",
    ),
    "no score on one side": ({"scored": [evaluation("r", 0.0)]}, "NOT_SCORED"),
    "a label that the order lacks is not set beside a rank": (
        {
            "scored": [evaluation("b", 0.8, value="good"), evaluation("r", 1.0, value="excellent")],
            "reading": {"order": ["bad", "fair", "good"]},
        },
        "NOT_SCORED",
    ),
    "a fallback model served the baseline's first call and the replay's last": (
        {
            "baseline": models(model_call(BASELINE, model="spare"), model_call(BASELINE)),
            "result": models(model_call(CANDIDATE), model_call(CANDIDATE, model="spare")),
        },
        "MODEL_DIVERGENCE",
    ),
    "a later call was sent something else, after the same answers": (
        {
            "baseline": models(model_call(BASELINE), model_call(BASELINE, inputs_hash="one")),
            "result": models(model_call(CANDIDATE), model_call(CANDIDATE, inputs_hash="other")),
        },
        "INPUT_DIVERGENCE",
    ),
    "a later call follows another answer": (
        {
            "baseline": models(model_call(BASELINE), model_call(BASELINE, inputs_hash="one")),
            "result": models(model_call(CANDIDATE, said_hash="new"), model_call(CANDIDATE, inputs_hash="other")),
        },
        "improved",
    ),
    "the baseline died on the provider's error": ({"baseline": {"flaws": ["provider_error"]}}, "BASELINE_FAILED"),
    "values with no order": (
        {"scored": [evaluation("b", None, value="ok"), evaluation("r", None, value="bad")]},
        "NOT_SCORED",
    ),
    "values with an order": (
        {
            "scored": [evaluation("b", None, value="ok"), evaluation("r", None, value="bad")],
            "reading": {"order": ["bad", "ok"]},
        },
        "regressed",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_session_takes_the_first_rule_that_applies(name):
    arguments, expected = CASES[name]
    row = compared(**arguments).sessions[0]
    assert (row.kind or row.outcome) == expected


def test_a_borrowed_call_is_counted():
    assert compared(result=tools(served()), others=[tool_call()]).result.borrowed_calls == 1


@pytest.mark.parametrize(
    ("before", "after", "reading", "expected"),
    [
        ((0.9, False), (0.1, True), {}, "improved"),
        ((0.1, True), (0.9, False), {"tolerance": 1}, "regressed"),
        ((0.5, True), (0.6, True), {}, "improved"),
        ((0.5, None), (0.4, True), {}, "regressed"),
        ((None, True), (None, True), {}, "unchanged"),
        ((None, True), (0.4, None), {}, None),
        ((0.3, None), (0.1 + 0.2, None), {}, "unchanged"),
        ((0.8, None), (0.7, None), {"tolerance": 0.1}, "unchanged"),
        ((12, None), (3, None), {"lower_is_better": True}, "improved"),
        ((10**12, None), (10**12 + 1, None), {}, "improved"),
    ],
)
def test_a_changed_verdict_decides_first_and_then_the_score(before, after, reading, expected):
    sides = (Score(score=score, passed=passed) for score, passed in (before, after))
    assert move(*sides, Reading(**reading)) == expected


scores = st.builds(Score, score=st.none() | st.floats(-1e6, 1e6), passed=st.none() | st.booleans())


@given(scores, scores, st.builds(Reading, lower_is_better=st.booleans(), tolerance=st.floats(0, 2)))
def test_swapping_the_sides_swaps_the_change(before, after, reading):
    opposite = {"improved": "regressed", "regressed": "improved", "unchanged": "unchanged", None: None}
    assert move(after, before, reading) == opposite[move(before, after, reading)]


sessions = st.fixed_dictionaries(
    {
        "status": st.sampled_from(["completed", "failed", "canceled", "absent"]),
        "prompt": st.sampled_from([CANDIDATE, CANDIDATE, BASELINE]),
        "calls": st.lists(st.sampled_from([served(), served("s"), MISSED, tool_call()]), max_size=2),
        "scores": st.tuples(*[st.none() | st.sampled_from([0.0, 0.5, 1.0])] * 2),
    }
)


@given(st.lists(sessions, min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_every_session_lands_in_exactly_one_list(cohort, random):
    baselines = [trace(f"b{n}", BASELINE, n, tool_calls=[tool_call()]) for n in range(len(cohort))]
    replays = [
        Replay(
            baseline_id=f"b{n}",
            status=each["status"],
            result_id=f"r{n}",
            result=trace(f"r{n}", each["prompt"], tool_calls=each["calls"]),
        )
        for n, each in enumerate(cohort)
        if each["status"] != "absent"
    ]
    evaluations = [
        evaluation(f"{side}{n}", score)
        for n, each in enumerate(cohort)
        for side, score in zip("br", each["scores"], strict=True)
    ]
    random.shuffle(replays)
    result = comparison(run(), baselines, replays, evaluations).result
    compared = result.improved_sessions + result.regressed_sessions + result.unchanged_sessions
    listed = compared + [each.session_id for each in result.diverged_sessions + result.replay_failures]
    assert sorted(listed) == [each.session_id for each in baselines]
    live = any(each.kind == "LIVE_TOOL_CALL" for each in result.diverged_sessions)
    unfinished = any(each["status"] == "absent" for each in cohort)
    assert (result.status == "failed") == (live or unfinished or len(compared) * 2 < len(cohort))


@pytest.mark.parametrize(
    ("repeats", "controls", "expected"),
    [
        ([0.1, 0.1, 0.1], [0.9], "steady"),
        ([1.0, 1.0], [], "steady"),
        ([0.9, 0.1, 0.9], [], "flaky"),
        ([0.1, 0.1], [0.4], "broken_by_replay"),
        ([0.1] * 9 + [0.9], [], "steady"),
        ([0.1, 0.1], [0.51], "steady"),
        ([0.6, 0.6], [0.89], "steady"),
        ([0.8, 0.8], [0.82], "broken_by_replay"),
        ([0.9], [0.8], "flaky"),
        ([0.1, None], [], "unconfirmed"),
        ([0.1], [None], "unconfirmed"),
        ([0.9, 0.9], [0.9], None),
    ],
)
def test_steadiness_from_a_baseline_of_09_where_05_passes(repeats, controls, expected):
    def pairs(scores):
        baseline = evaluation("b", 0.9, passed=True)
        return [
            score and score_pair(baseline, evaluation("r", score, passed=score >= 0.5), Reading()) for score in scores
        ]

    assert steadiness(pairs(repeats), pairs(controls)) == expected
