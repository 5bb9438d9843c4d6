"""What the verification assets show in the Dagster UI."""

from collections.abc import Mapping, Sequence

import dagster as dg

from tracegrad_pipeline.model.trial import ExperimentRun, ReplayResults
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.reports import markdown
from tracegrad_pipeline.reports.model import Report, experiment_run_url
from tracegrad_pipeline.rules.cost import dollars
from tracegrad_pipeline.text import one_line, printable, unified_diff
from tracegrad_pipeline.verify.preflight import Plan
from tracegrad_pipeline.verify.proposing import Proposal
from tracegrad_pipeline.verify.validation import ValidatedCohort

Cell = str | int | float | bool | None
Metadata = dict[
    str, dg.MarkdownMetadataValue | dg.TableMetadataValue | dg.UrlMetadataValue | dg.PathMetadataValue | Cell
]
_TABLE_ROWS = 100


def table(rows: Sequence[Mapping[str, Cell]]) -> dg.TableMetadataValue | str:
    def shown(cell: Cell) -> str:
        return "" if cell is None else printable(one_line(str(cell)))

    records = [dg.TableRecord({name: shown(cell) for name, cell in row.items()}) for row in rows[:_TABLE_ROWS]]
    return dg.MetadataValue.table(records) if records else "none"


def of_proposal(proposal: Proposal) -> Metadata:
    run = proposal.run
    diff = unified_diff(run.baseline, run.candidate, "baseline", "candidate")
    return {
        "prompt_file": printable(run.prompt_file),
        "cohort": proposal.target.cohort.label,
        "evaluators": ", ".join(evaluator.label for evaluator in proposal.target.evaluators),
        "candidate_prompt_hash": run.candidate_hash,
        "diff": dg.MetadataValue.md(markdown.code_block(diff, "diff")),
    }


def of_plan(plan: Plan) -> Metadata:
    return {
        "kitaru": dg.MetadataValue.url(plan.dashboard_url),
        "agent_version": plan.candidate.experiment.agent.label,
        "fingerprint": plan.candidate.experiment.fingerprint,
        "runs_to_pay_for": plan.missing_candidate_runs + plan.missing_control_runs,
    }


def of_cohort(cohort: ValidatedCohort) -> Metadata:
    outlook, estimate = cohort.outlook, cohort.estimate
    return {
        "sessions": outlook.total,
        "cannot_be_compared": len(outlook.incomparable),
        "at_risk": len(outlook.at_risk),
        "findings": table([{"finding": finding} for finding in outlook.findings]),
        "estimated_model_calls": estimate.model_calls,
        "estimated_tokens": "unknown" if estimate.tokens is None else estimate.tokens,
        "estimated_cost": dollars(estimate.cost),
    }


def of_run(plan: Plan, run: ExperimentRun) -> Metadata:
    return {
        "kitaru": dg.MetadataValue.url(experiment_run_url(plan.dashboard_url, run.experiment_id, run.number)),
        "experiment_run_id": run.id,
        "status": run.status,
    }


def of_replays(plan: Plan, results: ReplayResults) -> Metadata:
    runs = [("candidate", results.primary), *(("repeat", each) for each in results.repeats)]
    runs += [("control", results.control)] if results.control else []
    rows = [{"run": role, "status": each.run.status, **each.run.progress.model_dump()} for role, each in runs]
    return of_run(plan, results.primary.run) | {"replays": len(results.primary.replays), "runs": table(rows)}


def of_comparison(report: Report) -> Metadata:
    moved = [row for row in report.rows if row.outcome != "unchanged"][:_TABLE_ROWS]
    rows: list[dict[str, Cell]] = [
        {
            "session": row.number,
            "outcome": row.outcome,
            "detail": report.describe(row),
            "url": report.link(row.session_id),
        }
        for row in moved
    ]
    return {**report.result.counts, "sessions": table(rows)}


def of_verification(verification: Verification) -> Metadata:
    return {
        "verdict": verification.result.verdict,
        "status": verification.result.status,
        "opens_the_gate": verification.opens_gate,
        "file": dg.MetadataValue.path(f".tracegrad/verification/{verification.id}.json"),
    }


def of_report(report: Report) -> Metadata:
    return {
        "verdict": report.result.verdict,
        "kitaru": dg.MetadataValue.url(report.url),
        "report": dg.MetadataValue.md(markdown.render(report)),
    }
