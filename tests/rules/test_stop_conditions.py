"""Replays are spelled as in testkit/cohort.py."""

import pytest

from testkit.cohort import Cohort, replay
from testkit.records import trace
from testkit.turns import BASELINE
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.model.session import Usage
from tracegrad_pipeline.rules.stop_conditions import (
    Tripwire,
    early_pace_warning,
    hopeful_sessions,
    recorded_pace_warning,
)

SESSIONS = [str(number) for number in range(20)]
COHORT = Cohort(*["G"] * 20)


def tripped(letters, hopeful=SESSIONS, passes=1):
    """O is a replay that ran under the old prompt."""
    tripwire = Tripwire(set(hopeful), None)
    for number, letter in enumerate(letters):
        name = f"{letters}{number}"
        made = replay(str(number), name, "G", BASELINE) if letter == "O" else replay(str(number), name, letter)
        tripwire.observe("candidate", number % passes, made, COHORT.context.checker.obstacle("candidate", made))
    return tripwire.stop()


CASES = {
    "ten crashes": ({"letters": "C" * 10}, "doomed", "boom"),
    "ten misses": ({"letters": "M" * 10}, "doomed", "TOOL_HISTORY_MISS"),
    "ten under the old prompt": ({"letters": "O" * 10}, "doomed", "the agent ignored the override"),
    "the commonest cause is named": ({"letters": "CCCCMMMMMM"}, "doomed", "TOOL_HISTORY_MISS"),
    "ten refusals cost nothing": ({"letters": "R" * 10}, "adapter_refused", "tracegrad_agent"),
    "nine are too few": ({"letters": "C" * 9}, None, None),
    "one that compares is enough": ({"letters": "C" * 12 + "G"}, None, None),
    "cancelled ones say nothing": ({"letters": "X" * 5 + "C" * 9}, None, None),
    "nor do sessions that were in doubt": ({"letters": "C" * 12, "hopeful": SESSIONS[3:]}, None, None),
    "each pass counts by itself": ({"letters": "C" * 18, "passes": 2}, None, None),
    "a good pass does not save a bad one": ({"letters": "GC" * 10, "passes": 2}, "doomed", "boom"),
}


@pytest.mark.parametrize(("given", "code", "cause"), CASES.values(), ids=CASES)
def test_a_doomed_pass(given, code, cause):
    found = tripped(**given)
    assert (found and found.code) == code
    assert found is None or cause in found.facts["quote"]


@pytest.mark.parametrize(
    ("budget", "costs", "code"),
    [(1.5, [1, 0.5], None), (1.5, [1, 1], "over_spend"), (100, [1, None], "spend_unknown"), (None, [9, None], None)],
)
def test_the_limit_on_cost(budget, costs, code):
    tripwire = Tripwire(set(), budget)
    for number, cost in [*enumerate(costs)] * 2:
        tripwire.charge(trace(str(number), BASELINE, usage=Usage(cost=cost)))
    found = tripwire.stop()
    assert (found and found.code) == code
    assert code != "spend_unknown" or "recorded no cost" in word(found)


@pytest.mark.parametrize(("needed", "expected"), [(1, {"safe"}), (2, {"safe", "risky"})])
def test_sessions_in_doubt_count_only_when_they_are_needed(needed, expected):
    doubts = {"excluded": {"out": "another_prompt"}, "at_risk": {"risky": "failed_tool"}}
    assessment = COHORT.context.assessment.model_copy(update=doubts)
    assert hopeful_sessions(["safe", "risky", "out"], assessment, needed) == expected


def test_a_run_too_slow_for_the_start_limit_is_foreseen():
    assert "at least 3 at a time" in word(recorded_pace_warning([trace("a", "p", seconds=3000)] * 3, 3600))
    assert recorded_pace_warning([trace("a", "p", seconds=3000)], 3600) is None
    assert "after 81 min" in word(early_pace_warning(finished=10, seconds=100, pending=477, age=100, start_limit=3600))
    assert early_pace_warning(finished=10, seconds=10, pending=477, age=10, start_limit=3600) is None
