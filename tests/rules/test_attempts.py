import pytest
from hypothesis import given
from hypothesis import strategies as st

from testkit.records import AGENT, TARGET
from testkit.records import experiment_run as run
from tracegrad_pipeline.model.run import Experiment
from tracegrad_pipeline.rules.attempts import Attempt, reconcile, renew, split_twins


def numbers(attempt):
    return [each.number for each in attempt.runs]


@pytest.mark.parametrize(
    ("attempt", "on_server", "wanted", "expected"),
    [
        (Attempt(), [run(1), run(2)], 1, [2]),
        (Attempt(), [run(1), run(2), run(3)], 3, [3, 2, 1]),
        (Attempt(), [run(1), run(2, "canceled", start=11)], 1, [1]),
        (Attempt(), [run(1), run(2, "canceled")], 2, [2]),
        (Attempt(), [run(1, "canceling"), run(2, "running")], 1, [2]),
        (Attempt(runs=[run(1), run(2)]), [run(1), run(2)], 1, [1, 2]),
        (Attempt(runs=[run(1)]), [run(1), run(2)], 1, [2]),
        (Attempt(runs=[run(1)], awaiting_repeat=True), [run(1), run(2)], 1, [1, 2]),
        (Attempt(runs=[run(2)]), [run(1), run(2)], 2, [2, 1]),
        (Attempt(superseded=["run1"]), [run(1)], 1, []),
    ],
)
def test_what_is_adopted(attempt, on_server, wanted, expected):
    assert numbers(reconcile(attempt, on_server, wanted)) == expected


def test_a_deleted_run_is_not_silently_paid_for_again():
    attempt = reconcile(Attempt(runs=[run(1, "running")]), [], 1)
    assert (attempt.runs[0].status, attempt.missing(1)) == ("deleted", 0)
    assert renew(attempt, [], "request").missing(1) == 1


@pytest.mark.parametrize(
    ("attempt", "pays"),
    [
        (Attempt(runs=[run(1)], concluded=True), True),
        (Attempt(runs=[run(1)], concluded=True, rerun_request="this"), False),
        (Attempt(runs=[run(1)], concluded=False, rerun_request="an interrupted one"), False),
        (Attempt(runs=[run(1, "canceled")], rerun_request="an interrupted one"), True),
        (Attempt(runs=[run(1, "running")]), False),
    ],
)
def test_rerun_pays_only_when_there_is_nothing_to_resume(attempt, pays):
    assert renew(attempt, attempt.runs, "this").missing(1) == pays


histories = st.lists(
    st.tuples(st.sampled_from(["completed", "failed", "canceled", "running"]), st.integers(1, 9)), max_size=6
)


@given(histories, st.integers(1, 4))
def test_reconciling_is_stable_and_never_takes_a_twin(history, wanted):
    on_server = [run(n, status, start=sum(gap for _, gap in history[:n])) for n, (status, _) in enumerate(history, 1)]
    attempt = reconcile(Attempt(), on_server, wanted)
    assert reconcile(attempt, on_server, wanted) == attempt
    assert not [each for each in attempt.runs if each in split_twins(on_server)[1]]
    assert bool(attempt.runs) == bool(on_server)


def test_the_fingerprint_covers_what_is_paid_for_and_nothing_else():
    (evaluator,) = TARGET.evaluators

    def fingerprint(prompt="p", agent=None, cohort=None, **scoring):
        changes = {
            "evaluators": [evaluator.model_copy(update=scoring)],
            "cohort": TARGET.cohort.model_copy(update=cohort),
        }
        return Experiment(
            prompt=prompt, target=TARGET.model_copy(update=changes), agent=AGENT.model_copy(update=agent)
        ).fingerprint

    different = [
        fingerprint(),
        fingerprint("p "),
        fingerprint(agent={"id": "v2"}),
        fingerprint(agent={"run_spec_hash": "edited"}),
        fingerprint(cohort={"version_id": "c2"}),
        fingerprint(version_id="e2"),
        fingerprint(params={"strict": True}),
    ]
    assert len(set(different)) == len(different)
    assert fingerprint(cohort={"name": "renamed"}) == fingerprint()
