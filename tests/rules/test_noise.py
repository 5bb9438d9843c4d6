from hypothesis import given
from hypothesis import strategies as st

from tracegrad_pipeline.rules.noise import confirm

DRAWS = st.lists(st.sampled_from([True, True, True, False, None]), min_size=5, max_size=5)


def bought_one_at_a_time(outcomes):
    drawn = {"candidate": [], "baseline": []}
    while (so_far := confirm(drawn)).wanted:
        drawn[so_far.wanted].append(outcomes[so_far.wanted][len(drawn[so_far.wanted])])
    return so_far, [*drawn["candidate"], *drawn["baseline"]]


@given(DRAWS, DRAWS)
def test_confirming_is_bounded_and_stops_at_the_first_draw_against(candidate, baseline):
    confirmation, drawn = bought_one_at_a_time({"candidate": candidate, "baseline": baseline})
    assert len(drawn) <= 7
    assert drawn.count(False) <= 1
    assert confirmation.held == (drawn.count(True) == 6)


@given(DRAWS, DRAWS)
def test_draws_that_others_bought_beyond_those_needed_change_nothing(candidate, baseline):
    outcomes = {"candidate": candidate, "baseline": baseline}
    assert confirm(outcomes) == bought_one_at_a_time(outcomes)[0]
