import pytest

from testkit.records import context, model_call, run, trace
from testkit.turns import BASELINE
from tracegrad_pipeline.model.session import Usage
from tracegrad_pipeline.rules.cost import estimate
from tracegrad_pipeline.rules.plan import Order


def test_the_estimate_grows_with_the_prompt_and_keeps_unknown_unknown():
    priced = trace(
        "a", BASELINE, model_calls=[model_call(BASELINE)] * 2, usage=Usage(model_calls=3, tokens=1000, cost=0.10)
    )
    baselines = {"a": priced, "b": trace("b", BASELINE, usage=Usage(model_calls=1, tokens=10))}
    assessment = context(run(candidate=BASELINE + "x" * 400), list(baselines.values())).assessment
    both_sides = estimate(baselines, [(Order("candidate", "a"), 1), (Order("baseline", "a"), 1)], assessment)
    assert (both_sides.model_calls, both_sides.tokens, both_sides.cost) == (6, 2200, pytest.approx(0.22))
    partly = estimate(baselines, [(Order("baseline", each), 1) for each in "ab"], assessment)
    assert (partly.tokens, partly.cost, partly.sessions_without_cost) == (1010, None, 1)
