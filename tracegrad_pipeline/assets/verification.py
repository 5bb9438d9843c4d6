"""The eight assets of a verification, from `proposal` to `report`."""

from collections.abc import Iterator, Mapping
from functools import partial

import dagster as dg

from tracegrad_pipeline.assets import metadata
from tracegrad_pipeline.assets.config import run_config
from tracegrad_pipeline.assets.execution import Execution
from tracegrad_pipeline.assets.wiring import RUNS, Project, Watcher
from tracegrad_pipeline.model.trial import ExperimentRun, ReplayResults
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.resources.failures import RETRY_WHILE_UNAVAILABLE, explained
from tracegrad_pipeline.rules.fail_on import tripped_rules
from tracegrad_pipeline.store.attempt_log import AttemptLog
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import Options
from tracegrad_pipeline.text import printable
from tracegrad_pipeline.verify.concluding import Conclusion, compare_replays
from tracegrad_pipeline.verify.preflight import Plan, check
from tracegrad_pipeline.verify.proposing import Proposal, propose
from tracegrad_pipeline.verify.replaying import collect_replays, launch
from tracegrad_pipeline.verify.validation import ValidatedCohort, validate_cohort

Backend = dg.ResourceParam[VerificationBackend]

ProposalConfig = run_config("ProposalConfig", Options)
asset = partial(dg.asset, group_name="verification", partitions_def=dg.DynamicPartitionsDefinition(name=RUNS))


@asset(kinds={"python"}, retry_policy=RETRY_WHILE_UNAVAILABLE)
@explained()
def proposal(
    context: dg.AssetExecutionContext,
    config: ProposalConfig,  # type: ignore[valid-type]
    kitaru: Backend,
    store: Project,
    observer: Watcher,
) -> dg.Output[Proposal]:
    """The run, and what is asked of it. On a new partition, the config makes the run."""
    request_id = context.run.root_run_id or context.run.run_id
    proposed = propose(kitaru, store, context.partition_key, dict(config), request_id, observer)
    return dg.Output(proposed, metadata=metadata.of_proposal(proposed))


@asset(kinds={"kitaru"}, retry_policy=RETRY_WHILE_UNAVAILABLE)
@explained()
def preflight(proposal: Proposal, kitaru: Backend, store: Project) -> dg.Output[Plan]:
    """The server, the versions and the workers are ready. Creates nothing."""
    plan = check(kitaru, store, proposal)
    return dg.Output(plan, metadata=metadata.of_plan(plan))


@asset(kinds={"kitaru"}, retry_policy=RETRY_WHILE_UNAVAILABLE)
@explained()
def validated_cohort(preflight: Plan, kitaru: Backend, store: Project, observer: Watcher) -> dg.Output[ValidatedCohort]:
    """Each baseline, read once: how many can be compared, and what replaying them will cost."""
    cohort = validate_cohort(kitaru, store, preflight, observer)
    return dg.Output(cohort, metadata=metadata.of_cohort(cohort))


@asset(kinds={"kitaru"}, retry_policy=RETRY_WHILE_UNAVAILABLE)
@explained()
def experiment_run(validated_cohort: ValidatedCohort, kitaru: Backend, store: Project) -> dg.Output[ExperimentRun]:
    """The paid run in Kitaru: adopted if it exists, otherwise checked for again and started."""
    run = launch(kitaru, store, validated_cohort)
    return dg.Output(run, metadata=metadata.of_run(validated_cohort.plan, run))


@asset(kinds={"kitaru"})
@explained()
def replay_results(
    experiment_run: ExperimentRun,
    validated_cohort: ValidatedCohort,
    kitaru: Backend,
    store: Project,
    observer: Watcher,
) -> dg.Output[ReplayResults]:
    """Every replay, read as its agent finishes; then any repeats and the control. Cancels a doomed run."""
    results = collect_replays(kitaru, store, validated_cohort, experiment_run, observer)
    return dg.Output(results, metadata=metadata.of_replays(validated_cohort.plan, results))


@asset(kinds={"python"})
@explained()
def comparison(
    replay_results: ReplayResults, validated_cohort: ValidatedCohort, store: Project
) -> dg.Output[Conclusion]:
    """Each session as improved, regressed, unchanged, diverged or failed."""
    conclusion = compare_replays(store, validated_cohort, replay_results)
    draft = Report(conclusion.verification, validated_cohort.plan.proposal.run, store)
    return dg.Output(conclusion, metadata=metadata.of_comparison(draft))


@asset(kinds={"json"}, check_specs=[dg.AssetCheckSpec("conclusive", asset="verification")])
def verification(comparison: Conclusion, store: Project) -> Iterator[dg.Output[Verification] | dg.AssetCheckResult]:
    """The record that the apply gate reads. A failed one is stored too, and fails its check."""
    record = comparison.verification
    with explained():
        store.save_excerpts(record.id, comparison.excerpts)
    yield dg.Output(record, metadata=metadata.of_verification(record))
    yield dg.AssetCheckResult(passed=record.opens_gate, description=printable(record.result.reason or "") or None)


@asset(kinds={"markdown"}, check_specs=[dg.AssetCheckSpec("fail_on_rules", asset="report")], dagster_type=dg.Nothing)
def report(verification: Verification, proposal: Proposal, store: Project) -> Iterator[dg.MaterializeResult[None]]:
    """What people decide on. `tracegrad report` gives the other formats."""
    with explained():
        tripped = tripped_rules(proposal.options.fail_on, verification.result)
    rules = dg.AssetCheckResult(passed=not tripped, description="; ".join(tripped) or None)
    yield dg.MaterializeResult(
        metadata=metadata.of_report(Report(verification, proposal.run, store)), check_results=[rules]
    )
    AttemptLog(store, verification.result.verification_fingerprint).conclude(verification.result.experiment_run_id)


definitions = dg.Definitions(
    assets=[
        proposal,
        preflight,
        validated_cohort,
        experiment_run,
        replay_results,
        comparison,
        verification,
        report,
    ],
    jobs=[
        dg.define_asset_job(
            "verify", dg.AssetSelection.groups("verification"), description="Verify one run's candidate."
        )
    ],
)


def verification_execution(store: Store, run_id: str, given: Mapping[str, object]) -> Execution:
    config = {name: value for name, value in given.items() if value is not None}
    before_spending = ["proposal", "preflight", "validated_cohort"]
    return Execution(
        store,
        definitions,
        "verify",
        RUNS,
        run_id,
        {"proposal": config},
        before_spending if config.get("estimate") else None,
    )
