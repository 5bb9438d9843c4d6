"""Comparing the evidence, and making the record that the gate reads."""

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.run import TOOL_POLICY, verification_id
from tracegrad_pipeline.model.trial import ReplayResults
from tracegrad_pipeline.model.verdict import Excerpts, Verification, VerificationSummary
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.rules.comparison import compare
from tracegrad_pipeline.rules.scoring import Reading, deciding_measure, measure_name
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.gate import newest_verification
from tracegrad_pipeline.store.settings import EvaluatorTable
from tracegrad_pipeline.verify.naming import require_known_measures, scored_measures
from tracegrad_pipeline.verify.proposing import Proposal
from tracegrad_pipeline.verify.validation import ValidatedCohort


class Conclusion(StoredRecord):
    verification: Verification
    excerpts: Excerpts


def _readings(store: Store, proposal: Proposal, results: ReplayResults) -> dict[str, Reading]:
    measures = set(map(measure_name, results.primary.evaluations))
    require_known_measures(
        proposal.options, proposal.evaluators, scored_measures(proposal.target.evaluators, results.primary.evaluations)
    )
    evaluator, named = proposal.target.evaluators[0].name, proposal.options.evaluation
    if named is None and sum(measure.startswith(f"{evaluator}/") for measure in measures) > 1:
        earlier = newest_verification(store, proposal.run, proposal.run.candidate_hash, VerificationSummary)
        if earlier and earlier.run_id == proposal.run.id and earlier.result.paired.count:
            named = earlier.result.measures[0].name
        elif not results.primary.run.useful or results.primary.reached_a_tool:
            named = min(measures)  # It has failed whichever decides, and saying so comes first.
    deciding = deciding_measure(named, evaluator, measures)

    def reading(measure: str) -> Reading:
        owner, _, evaluation = measure.rpartition("/")
        return proposal.evaluators.get(owner, EvaluatorTable()).reading(evaluation)

    return {measure: reading(measure) for measure in [deciding, *sorted(measures)]}


def compare_replays(store: Store, cohort: ValidatedCohort, results: ReplayResults) -> Conclusion:
    plan, proposal = cohort.plan, cohort.plan.proposal
    if results.primary.fingerprint != plan.candidate.experiment.fingerprint:
        raise Refusal("These replay results belong to another experiment. Materialise experiment_run onwards again.")
    comparison = compare(
        proposal.run,
        plan.candidate.experiment,
        sorted(cohort.baselines, key=lambda baseline: baseline.number),
        results,
        _readings(store, proposal, results),
        proposal.options.min_comparable,
    )
    first, extras = results.primary.run, [*results.repeats, *filter(None, [results.control])]
    verification = Verification(
        id=verification_id(proposal.run, comparison.result.verification_fingerprint, first.id),
        run_id=proposal.run.id,
        target=proposal.target,
        tool_policy=TOOL_POLICY,
        experiment_id=first.experiment_id,
        attempt=first.number,
        attempted_at=first.created,
        extra_experiment_run_ids=[evidence.run.id for evidence in extras],
        dashboard_url=plan.dashboard_url,
        result=comparison.result,
        sessions=comparison.sessions,
    )
    return Conclusion(verification=verification, excerpts=comparison.excerpts)
