from hypothesis import given
from hypothesis import strategies as st

from tracegrad_pipeline.rules.noise import confirm

REPLAYS = st.lists(st.sampled_from([True, True, True, False, None]), min_size=7, max_size=7)


def run_one_at_a_time(outcomes):
    replayed = {"candidate": [], "baseline": []}
    while (so_far := confirm(replayed)).wanted:
        replayed[so_far.wanted].append(outcomes[so_far.wanted][len(replayed[so_far.wanted])])
    return so_far, [*replayed["candidate"], *replayed["baseline"]]


@given(REPLAYS, REPLAYS)
def test_confirming_is_bounded_and_stops_at_the_first_replay_against(candidate, baseline):
    confirmation, replayed = run_one_at_a_time({"candidate": candidate, "baseline": baseline})
    assert len(replayed) <= 9
    assert replayed.count(False) <= 1
    assert confirmation.held == (replayed.count(True) == 6)


@given(REPLAYS, REPLAYS)
def test_replays_that_others_paid_for_beyond_those_needed_change_nothing(candidate, baseline):
    outcomes = {"candidate": candidate, "baseline": baseline}
    assert confirm(outcomes) == run_one_at_a_time(outcomes)[0]
