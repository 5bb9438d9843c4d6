"""Sessions are spelled as in testkit/cohort.py."""

import pytest

from testkit.cohort import Cohort
from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.rules.plan import forecast, plan

STUB = {"tools": {"get_order": ToolRule(stub="ok")}}
RETRY, CONFIRM = {"retry": True}, {"confirm": True}
# The sessions, the options, what is known of earlier requests, and the next step: c0 is session 0 under the candidate.
CASES = {
    "the first pass": (["G", "G"], {}, {}, "c0 c1"),
    "only what is missing of it": (["G G", "G", "G P"], {}, {}, "c1"),
    "nothing once it is done": (["G G", "G B"], {}, {}, ""),
    "nothing after a stop": (["G G", "G"], {}, {"stopped": True}, ""),
    "a retry takes a stop up": (["G G", "G"], RETRY, {"stopped": True}, "c1"),
    "a cancelled replay stays cancelled": (["G G", "G X"], {}, {}, ""),
    "unless the request is resumed": (["G G", "G X"], {}, {"resuming": True}, "c1"),
    "a refusal cost nothing, so it is asked again": (["G R"], {}, {"resuming": True}, "c0"),
    "but not by the request that was refused": (["G R"], {}, {"resuming": True, "is_ours": bool}, ""),
    "a paid replay is scored, not run again": (["G U"], {}, {}, "score 0-0-0"),
    "and so is its recording": (["U G", "G G"], {}, {}, "score 0"),
    "but only once": (["G U"], {}, {"tried_to_score": bool}, ""),
    "a crash waits for a retry": (["G C", "G G"], {}, {}, ""),
    "a retry takes only what failed": (["G C", "G G", "G B"], RETRY, {}, "c0"),
    "and gives up on the fourth failure": (["G CCC", "G CCCC"], RETRY, {}, "c0"),
    "and tries once in a request": (["G CC"], RETRY, {"is_ours": bool}, ""),
    "a miss is not retried in vain": (["G M", "G G"], RETRY, {}, ""),
    "a new rule makes it worth a retry": (["G M", "G MMMM"], RETRY | STUB, {}, "c0 c1"),
    "repeats come before the control": (["G G", "G G"], {"repeat": 2, "control": True}, {}, "c0 c1"),
    "then the control": (["G GG", "G GG"], {"repeat": 2, "control": True}, {}, "b0 b1"),
    "one pass at a time": (["G GP", "G G"], {"repeat": 3}, {}, ""),
    "no repeats of a hopeless pass": (["G C", "G C", "G G"], {"repeat": 2}, {}, ""),
    "confirming takes only what moved": (["G B", "G G", "B G"], CONFIRM, {}, "b0 b2"),
    "the sides take turns": (["G B/G", "G BB/G"], CONFIRM, {}, "c0 b1"),
    "noise is dropped at once": (["G B/B", "G BG/G"], CONFIRM, {}, ""),
    "a move is confirmed after three on each side": (["G BBBB/GGG"], CONFIRM, {}, ""),
    "confirming waits for the first pass": (["G B", "G"], CONFIRM, {}, "c1"),
    "unless it is to fail fast": (["G B", "G"], CONFIRM | {"fail_fast": True}, {}, "b0 c1"),
    "four misses of the baseline end it": (["G B/MMMM"], CONFIRM, {}, ""),
    "unless a new rule would answer them": (["G B/MM"], CONFIRM | STUB, {}, "b0"),
}


@pytest.mark.parametrize(("sessions", "options", "earlier", "expected"), CASES.values(), ids=CASES)
def test_the_next_step(sessions, options, earlier, expected):
    cohort = Cohort(*sessions, **options)
    step = plan(cohort.states, cohort.policy(**earlier))
    said = [each.side[0] + each.session for each in step.replays] + [f"score {each}" for each in step.scores]
    assert " ".join(said) == expected


@pytest.mark.parametrize(
    ("sessions", "options", "replays"),
    [
        (["G", "G G"], {}, 1),
        (["G", "G"], {"repeat": 3, "control": True}, 8),
        (["G", "G"], CONFIRM, 3),
        (["G B", "G G"], CONFIRM, 6),
        (["G C", "G C"], {"repeat": 3}, 0),
    ],
)
def test_the_forecast(sessions, options, replays):
    cohort = Cohort(*sessions, **options)
    assert sum(times for _, times in forecast(cohort.states, cohort.policy())) == replays
