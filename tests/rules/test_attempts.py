import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.records import AGENT, TARGET, context, evidence, trace
from testkit.records import experiment_run as bought
from testkit.records import run as made
from testkit.turns import BASELINE, CANDIDATE
from tracegrad_pipeline.rules.attempts import counted_runs, run_spec_edits, split_twins
from tracegrad_pipeline.verify.replays.first_release import first_of_last_attempt

histories = st.lists(
    st.tuples(st.sampled_from(["completed", "failed", "canceled", "running"]), st.integers(1, 9)), max_size=6
)


def attempt(**note):
    return evidence(context(made(), [trace("b", BASELINE)]), [], [], **note).candidate.attempt


@given(histories, st.randoms(use_true_random=False))
def test_every_checkout_finds_the_same_twins_and_no_two_survivors_overlap(history, random):
    runs = [bought(n, status, start=sum(gap for _, gap in history[:n])) for n, (status, _) in enumerate(history, 1)]
    survivors, twins = split_twins(random.sample(runs, len(runs)))
    assert (survivors, twins) == split_twins(runs)
    assert survivors[:1] == runs[:1]
    assert split_twins(survivors) == (survivors, [])


def test_a_deleted_first_run_is_noticed():
    assert counted_runs(attempt(first_run="run1")) == [bought(1)]
    assert counted_runs(attempt(first_run="gone")) is None


@pytest.mark.parametrize(
    ("runs", "live", "first"),
    [
        ([bought(1), bought(2), bought(3)], [], 0),
        ([bought(1, "canceled"), bought(2), bought(3)], [], 1),
        ([bought(1), bought(2), bought(3)], ["run2"], 2),
        ([bought(1), bought(2)], ["run2"], 0),
    ],
)
def test_in_an_experiment_of_the_first_release_a_rerun_is_told_from_a_repeat(runs, live, first):
    assert first_of_last_attempt(runs, live.__contains__, lambda run_id: False) == first


def test_an_edit_of_the_run_spec_is_named():
    edited = AGENT.model_copy(update={"run_spec": {"command": "a", "env.KEY": "c", "timeout_seconds": "d"}})
    assert run_spec_edits(attempt(run_spec={"command": "a", "env.KEY": "b"}), edited) == ["env.KEY", "timeout_seconds"]


def test_the_key_of_a_trial_covers_what_agent_runs_are_paid_for_and_nothing_else():
    def key(target=None, **fields):
        asked = context(made(target=TARGET.model_copy(update=target), **fields), [trace("b", BASELINE)])
        return asked.proposal.address("candidate").key

    different = [
        key(),
        key(candidate=CANDIDATE + "More."),
        key({"agent_version_id": "v2"}),
        key({"cohort": TARGET.cohort.model_copy(update={"version_id": "c2"})}),
        key(model="small"),
        key(agent_version_id="v2"),
    ]
    assert len(set(different)) == len(different)
    renamed = {"cohort": TARGET.cohort.model_copy(update={"name": "renamed"})}
    assert (
        key() == key(renamed) == key({"evaluators": []}) == key(candidate=CANDIDATE + "\n", candidate_file="other.md")
    )
