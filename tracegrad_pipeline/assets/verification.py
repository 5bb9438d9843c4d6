"""The nine assets of a verification, from `proposal` to `report`."""

from collections.abc import Iterator
from functools import partial

import dagster as dg

from tracegrad_pipeline.assets import metadata
from tracegrad_pipeline.assets.config import run_config
from tracegrad_pipeline.assets.execution import Execution
from tracegrad_pipeline.assets.wiring import RUNS, Project
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.proposal import Proposal, Readiness, ValidatedCohort
from tracegrad_pipeline.model.trial import Evidence, RequestProgress
from tracegrad_pipeline.model.verdict import Conclusion, Verification
from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.resources.failures import VerdictStandsOut, explained
from tracegrad_pipeline.rules.fail_on import tripped_rules
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import parse_options
from tracegrad_pipeline.text import printable
from tracegrad_pipeline.verify.comparison import mark_answered, publish
from tracegrad_pipeline.verify.steps import VerificationSteps

Steps = dg.ResourceParam[VerificationSteps]

ProposalConfig = run_config("ProposalConfig", Options)
asset = partial(dg.asset, group_name="verification", partitions_def=dg.DynamicPartitionsDefinition(name=RUNS))


@asset(kinds={"python"})
@explained()
def proposal(
    context: dg.AssetExecutionContext,
    config: ProposalConfig,  # type: ignore[valid-type]
    steps: Steps,
) -> dg.Output[Proposal]:
    """The run, and what is asked of it. The config makes the run, or corrects one that has spent nothing."""
    request_id = context.run.root_run_id or context.run.run_id
    proposed = steps.propose(context.partition_key, parse_options(dict(config)), request_id)
    return dg.Output(proposed, metadata=metadata.of_proposal(proposed))


@asset(kinds={"kitaru"})
@explained()
def preflight(proposal: Proposal, steps: Steps) -> dg.Output[Readiness]:
    """The server, the versions and the workers are ready. Creates nothing."""
    readiness = steps.preflight(proposal)
    return dg.Output(readiness, metadata=metadata.of_readiness(readiness))


@asset(kinds={"kitaru"})
@explained()
def validated_cohort(preflight: Readiness, steps: Steps) -> dg.Output[ValidatedCohort]:
    """Each baseline, read once: how many can be compared, and what is left to pay for."""
    cohort = steps.validate(preflight)
    return dg.Output(cohort, metadata=metadata.of_cohort(cohort))


@asset(kinds={"kitaru"})
def experiment_run(validated_cohort: ValidatedCohort, steps: Steps) -> dg.Output[RequestProgress]:
    """Runs what Kitaru lacks of the first pass; with fail_fast, only its first wave."""
    with explained(steps.terminate):
        progress = steps.first_pass(validated_cohort)
        return dg.Output(progress, metadata=metadata.of_progress(validated_cohort, progress))


@asset(kinds={"kitaru"})
def replay_results(
    experiment_run: RequestProgress, validated_cohort: ValidatedCohort, steps: Steps
) -> dg.Output[Evidence]:
    """Every replay, read as its agent finishes. Cancels at a live tool, at the budget, and when the run is doomed."""
    with explained(steps.terminate):
        evidence = steps.results(validated_cohort, experiment_run)
        return dg.Output(evidence, metadata=metadata.of_evidence(validated_cohort, evidence))


@asset(kinds={"kitaru"})
def follow_ups(replay_results: Evidence, validated_cohort: ValidatedCohort, steps: Steps) -> dg.Output[Evidence]:
    """Runs whatever else the plan asks for: scores, retries, repeats, the control, confirmations and later waves."""
    with explained(steps.terminate):
        evidence = steps.follow_ups(validated_cohort, replay_results)
        return dg.Output(evidence, metadata=metadata.of_evidence(validated_cohort, evidence))


@asset(kinds={"python"})
@explained()
def comparison(follow_ups: Evidence, validated_cohort: ValidatedCohort, steps: Steps) -> dg.Output[Conclusion]:
    """Each session as improved, regressed, unchanged, diverged or failed."""
    conclusion = steps.conclude(validated_cohort, follow_ups)
    draft = Report(conclusion.verification, validated_cohort.proposal.run, steps.store, "dagster")
    return dg.Output(conclusion, metadata=metadata.of_comparison(draft))


@asset(kinds={"json"}, check_specs=[dg.AssetCheckSpec("conclusive", asset="verification")])
def verification(
    comparison: Conclusion, proposal: Proposal, store: Project
) -> Iterator[dg.Output[Verification] | dg.AssetCheckResult]:
    """The record that the gate reads. A failed one is stored too. The check is the gate's own answer."""
    with explained():
        publish(store, proposal, comparison)
        shut = Report(comparison.verification, proposal.run, store, "dagster").gate_shut
    yield dg.Output(
        comparison.verification,
        metadata=metadata.of_verification(comparison.verification, proposal.run.edits_a_prompt and not shut),
    )
    yield dg.AssetCheckResult(passed=not shut, description=shut and printable(shut))


@asset(kinds={"markdown"}, check_specs=[dg.AssetCheckSpec("fail_on_rules", asset="report")], dagster_type=dg.Nothing)
def report(verification: Verification, proposal: Proposal, store: Project) -> Iterator[dg.MaterializeResult[None]]:
    """What people decide on. The run then fails if the verdict is INCONCLUSIVE or a rule has tripped."""
    with explained():
        shown = Report(verification, proposal.run, store, "dagster")
        tripped = tripped_rules(proposal.options.rules, verification.result)
        rules = dg.AssetCheckResult(
            passed=not tripped, description="; ".join(tripped or shown.blind(proposal.options.rules)) or None
        )
        materialised = dg.MaterializeResult[None](metadata=metadata.of_report(shown), check_results=[rules])
        mark_answered(store, proposal)
    yield materialised
    if problems := [
        *filter(None, [shown.reason and f"INCONCLUSIVE. {shown.reason}"]),
        *(f"fail_on {each}" for each in tripped),
    ]:
        raise VerdictStandsOut("\n".join([*problems, "The report is materialised."]))


definitions = dg.Definitions(
    assets=[
        proposal,
        preflight,
        validated_cohort,
        experiment_run,
        replay_results,
        follow_ups,
        comparison,
        verification,
        report,
    ],
    jobs=[
        dg.define_asset_job("verify", dg.AssetSelection.groups("verification"), description="Verify one run's change.")
    ],
)


def verification_execution(store: Store, proposed: Proposal, asked: Options) -> Execution:
    config = {"proposal": asked.model_dump(exclude_unset=True)}
    return Execution(store, definitions, "verify", RUNS, proposed.run.id, config, proposed.request_id)
