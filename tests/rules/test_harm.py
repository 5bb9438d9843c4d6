"""What trips `regression` besides a confirmed session. Sessions are spelled as in testkit/cohort.py."""

import random
from math import comb

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.cohort import Cohort, confirmed, replay
from tracegrad_pipeline.rules.cohort_harm import many_more
from tracegrad_pipeline.rules.concerns import concerns
from tracegrad_pipeline.rules.outage import is_outage
from tracegrad_pipeline.rules.plan import plan

STEADY = ["G G/G"] * 6
GOT_WORSE = "regression: the cohort got worse: {} sessions fell or crashed, and 0 rose"
UNSEEN = "regression: found {0}, of which {0} cannot be compared under the candidate alone"
CASES = {
    "many fall, and each alone is noise": (["G BG/G"] * 5 + STEADY, GOT_WORSE.format(5)),
    "four are too few": (["G BG/G"] * 4 + STEADY, None),
    "as many rise": (["G BG/G"] * 5 + ["B GB/B"] * 5, None),
    "the baseline falls as well": (["G B/B"] * 5 + STEADY, None),
    "crashes are falls": (["G CG/G"] * 3 + ["G BG/G"] * 2 + STEADY, GOT_WORSE.format(5)),
    "outages are not": (["G OG/G"] * 5 + STEADY, None),
    "an outage of the baseline's pass excuses nothing": (["G BG/OG"] * 5 + ["G G/O"] * 6, GOT_WORSE.format(5)),
    "another candidate's pass excuses nothing": (["G BG/bG"] * 5 + STEADY, GOT_WORSE.format(5)),
    "a session leaves its recording under the candidate alone": (["G MMMM/GGG", *STEADY], UNSEEN.format(1)),
    "under the baseline too": (["G M/M", *STEADY], None),
    "only now and then": (["G MG/G", *STEADY], None),
    "it used to fail": (["B MMMM/BBB", *STEADY], None),
    "one among sessions that wander": (["G MMMM/GGG", "G MG/G", *STEADY], None),
    "two among few that wander": (["G MMMM/GGG"] * 2 + ["G MG/G", *STEADY], UNSEEN.format(2)),
    "a lapse that another candidate drew": (["G BBBB/bGGG", *STEADY], "regression: found 1"),
}


@pytest.mark.parametrize(("sessions", "said"), CASES.values(), ids=CASES)
def test_what_trips(sessions, said):
    assert Cohort(*sessions, confirm=True).tripped == ([said] if said else [])


@pytest.mark.parametrize(
    ("sessions", "wanted"),
    [
        (["G BG/G"] * 5 + ["G G"], "b5"),
        (["G BG/G"] * 4 + ["G G"], ""),
        (["G BG/G"] * 4 + ["G BBBB/GGG", "G G"], ""),
        (["G BG/G"] * 5 + ["G B/P", "G G"], ""),
        (["G B/b", "G G"], "b0"),
        (["G B/B", "G G"], ""),
        (["G B/ggg", "G G"], "c0"),
    ],
)
def test_the_baseline_is_replayed_only_where_the_counts_call_for_it(sessions, wanted):
    cohort = Cohort(*sessions, confirm=True)
    assert " ".join(each.side[0] + each.session for each in plan(cohort.states, cohort.policy()).replays) == wanted


def test_a_crash_stays_in_sight_when_a_later_replay_survives():
    result = Cohort("G CG/G", *STEADY, confirm=True).result
    assert (result.regressed_sessions, result.noise.flaky_sessions) == (["0"], ["0"])
    assert concerns(result) == ["1 session crashed under the candidate"]
    assert Cohort("G CG", *STEADY, retry=True).tripped == ["regression: found 1"]


def test_confirming_a_fall_to_60_percent_ends_and_trips():
    chance = random.Random(1).random
    cohort, passes = confirmed(20, lambda n, side: "B" if side == "candidate" and chance() < 0.4 else "G")
    assert cohort.result.cohort_got_worse.status == "confirmed"
    assert 2 < passes < 4


@given(st.integers(0, 60), st.integers(0, 60))
def test_many_more_is_a_sign_test(fell, rose):
    as_uneven = sum(comb(fell + rose, rises) for rises in range(rose + 1))
    assert many_more(fell, rose) == (as_uneven * 20 <= 2 ** (fell + rose))


@pytest.mark.parametrize(
    ("error", "outage"),
    [
        ("ModelHTTPError: status_code: 529, body: overloaded", True),
        ("Error code: 429 - slow down", True),
        ("APIConnectionError: Connection error.", True),
        ("Error code: 400 - context_length_exceeded", False),
        ("KeyError: 'order 503'", False),
        ("KeyError: 'api_key'", False),
        ("UnexpectedModelBehavior: Exceeded maximum retries (1) for output validation", False),
    ],
)
def test_the_providers_outage_is_no_crash(error, outage):
    crashed = replay("0", "r", "C")
    assert (
        is_outage(crashed.model_copy(update={"result": crashed.result.model_copy(update={"error": error})})) == outage
    )


@pytest.mark.parametrize(
    ("error", "outage"),
    [
        ("Agent process exited with code -9.", False),
        ("Task timed out after 600 seconds.", False),
        ("Task timed out after 600 seconds. Retrying after RateLimitError", True),
        ("Task stopped reporting after 3 attempts and was abandoned", True),
    ],
)
def test_an_agent_that_dies_has_crashed_and_a_lost_worker_has_not(error, outage):
    assert is_outage(replay("0", "r", "C", finished=False).model_copy(update={"error": error})) == outage
