"""Sessions are spelled as in testkit/cohort.py."""

import pytest

from testkit.cohort import Cohort

CONFIRM, REPEAT, CONTROL = {"confirm": True}, {"repeat": 3}, {"control": True}
CASES = {
    "seen once": ("G B", {}, "regressed", None),
    "confirmed": ("G BBBB/GGG", CONFIRM, "regressed", "steady"),
    "an improvement too": ("B GGGG/BBB", CONFIRM, "improved", "steady"),
    "still being confirmed": ("G BB/G", CONFIRM, "regressed", "unconfirmed"),
    "the candidate did not repeat it": ("G BG/G", CONFIRM, "regressed", "flaky"),
    "a late lapse": ("G BBBG/GGG", CONFIRM, "regressed", "flaky"),
    "the baseline made it too": ("G B/B", CONFIRM, "regressed", "broken_by_replay"),
    "one outage of the baseline is passed over": ("G BBBB/OGGG", CONFIRM, "regressed", "steady"),
    "a crash of the baseline is a fall": ("G B/C", CONFIRM, "regressed", "flaky"),
    "and so are three misses": ("G BMBBB/MGMGG", CONFIRM, "regressed", "steady"),
    "four are not": ("G B/MMMM", CONFIRM, "regressed", "unconfirmed"),
    "a crash under the candidate alone": ("G CCCC/GGG", CONFIRM, "regressed", "steady"),
    "a crash under both": ("G C/C", CONFIRM, "failed", "broken_by_replay"),
    "every repeat agrees": ("G BBB", REPEAT, "regressed", "steady"),
    "two of three are too few": ("G BBG", REPEAT, "regressed", "flaky"),
    "one lapse shows a session that flips": ("G GGB", REPEAT, "unchanged", "flaky"),
    "a repeat is missing": ("G BB", REPEAT, "regressed", "unconfirmed"),
    "it never moved": ("G GGG", REPEAT, "unchanged", None),
    "the control stayed put": ("G B/G", CONTROL, "regressed", "steady"),
    "the control moved": ("B G/G", CONTROL, "improved", "flaky"),
}


@pytest.mark.parametrize(("session", "options", "outcome", "steadiness"), CASES.values(), ids=CASES)
def test_noise_is_told_from_effect(session, options, outcome, steadiness):
    cohort = Cohort(session, **options)
    read = cohort.outcome(cohort.states[0])
    assert (read.shown.outcome, read.steadiness) == (outcome, steadiness)
