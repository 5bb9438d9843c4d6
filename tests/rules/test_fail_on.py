import pytest

from testkit.records import run, store_verification
from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.options import parse_rule
from tracegrad_pipeline.rules.fail_on import tripped_rules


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
