import pytest

from testkit.records import model_call, question, run, store_verification, trace
from testkit.turns import BASELINE
from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.model.options import parse_rule
from tracegrad_pipeline.model.session import Usage
from tracegrad_pipeline.rules.cost import estimate
from tracegrad_pipeline.rules.fail_on import tripped_rules
from tracegrad_pipeline.rules.plan import Order
from tracegrad_pipeline.rules.stop_conditions import early_pace_warning, recorded_pace_warning


@pytest.mark.parametrize(
    ("rule", "trips"),
    [
        ("regression", True),
        ("quality:regression", True),
        ("regressions>1", True),
        ("regressions > 2", False),
        ("steady-regressions>1", True),
        ("pass-rate-drop>24%", True),
        ("pass-rate-drop>0.25", False),
        ("mean-drop>0.29", True),
        ("mean-drop>0.3", False),
        ("incomparable>19%", True),
        ("incomparable>.2", False),
    ],
)
def test_rules_are_judged_on_paired_sessions(store, rule, trips):
    result = store_verification(store, run(), [(1, 0), (1, 0.8), (1, 1), (1, 1), (0, "crash")]).result
    assert bool(tripped_rules([parse_rule(rule)], result)) == trips


@pytest.mark.parametrize(
    "rule", ["regressions", "mean-drop>-1", "pass-rate-drop>5", "regressions>5%", "x:incomparable>1%", ""]
)
def test_a_rule_that_could_mislead_is_refused(rule):
    with pytest.raises(InvalidInput):
        parse_rule(rule)


def test_the_estimate_grows_with_the_prompt_and_keeps_unknown_unknown():
    priced = trace(
        "a", BASELINE, model_calls=[model_call(BASELINE)] * 2, usage=Usage(model_calls=3, tokens=1000, cost=0.10)
    )
    baselines = {"a": priced, "b": trace("b", BASELINE, usage=Usage(model_calls=1, tokens=10))}
    assessment = question(run(candidate=BASELINE + "x" * 400), list(baselines.values())).assessment
    both_sides = estimate(baselines, [(Order("candidate", "a"), 1), (Order("baseline", "a"), 1)], assessment)
    assert (both_sides.model_calls, both_sides.tokens, both_sides.cost) == (6, 2200, pytest.approx(0.22))
    partly = estimate(baselines, [(Order("baseline", each), 1) for each in "ab"], assessment)
    assert (partly.tokens, partly.cost, partly.sessions_without_cost) == (1010, None, 1)


def test_a_run_too_slow_for_the_start_limit_is_foreseen():
    assert "at least 3 at a time" in word(recorded_pace_warning([trace("a", "p", seconds=3000)] * 3, 3600))
    assert recorded_pace_warning([trace("a", "p", seconds=3000)], 3600) is None
    assert "after 81 min" in word(early_pace_warning(finished=10, seconds=100, pending=477, age=100, start_limit=3600))
    assert early_pace_warning(finished=10, seconds=10, pending=477, age=10, start_limit=3600) is None
