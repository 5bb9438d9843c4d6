"""What the verification assets show in the Dagster UI."""

from collections.abc import Mapping, Sequence

import dagster as dg

from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.model.proposal import Proposal, Readiness, ValidatedCohort
from tracegrad_pipeline.model.trial import Evidence, RequestProgress
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.reports import markdown
from tracegrad_pipeline.reports.model import Report, experiment_url, prompt_diff
from tracegrad_pipeline.rules.cohort import announcements
from tracegrad_pipeline.text import dollars, one_line, printable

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
    shown: Metadata = {
        "change": printable(run.name),
        "cohort": proposal.target.cohort.label,
        "evaluators": ", ".join(evaluator.label for evaluator in proposal.target.evaluators) or "none",
    }
    if run.edits_a_prompt:
        shown["prompt_file"], shown["candidate_prompt_hash"] = printable(run.prompt_file), run.candidate_hash
        shown["diff"] = dg.MetadataValue.md(markdown.code_block(prompt_diff(run), "diff"))
    return shown


def of_readiness(readiness: Readiness) -> Metadata:
    return {
        "kitaru": dg.MetadataValue.url(readiness.dashboard_url),
        "agent_version": readiness.agents["candidate"].label,
    }


def of_cohort(cohort: ValidatedCohort) -> Metadata:
    assessment, estimate = cohort.assessment, cohort.estimate
    shown: Metadata = {
        "sessions": assessment.total,
        "cannot_be_compared": len(assessment.excluded),
        "at_risk": len(assessment.at_risk),
        "findings": " ".join(printable(word(each, "dagster")) for each in announcements(assessment)) or "none",
    }
    if estimate:
        shown |= {"replays_to_pay_for": estimate.replays, "estimated_model_calls": estimate.model_calls}
        shown["estimated_tokens"] = "unknown" if estimate.tokens is None else estimate.tokens
        shown["estimated_cost"] = dollars(estimate.cost)
    return shown


def of_progress(cohort: ValidatedCohort, progress: RequestProgress) -> Metadata:
    shown: Metadata = {"replays_bought": progress.bought, "replays_reused": progress.reused}
    if run := progress.attempt and progress.attempt.first_pass:
        shown["kitaru"] = dg.MetadataValue.url(
            experiment_url(cohort.readiness.dashboard_url, run.experiment_id, run.number)
        )
        shown["experiment_run_id"] = run.id
    return shown


def of_evidence(cohort: ValidatedCohort, evidence: Evidence) -> Metadata:
    rows: list[dict[str, Cell]] = []
    for side, trial in (("candidate", evidence.candidate), ("baseline", evidence.baseline)):
        statuses = [replay.status for line in trial.replays.values() for replay in line]
        rows += [{"side": side} | {name: statuses.count(name) for name in ("completed", "failed", "canceled")}] * bool(
            statuses
        )
    return of_progress(cohort, evidence.purchases) | {"replays": table(rows)}


def of_comparison(report: Report) -> Metadata:
    moved = [row for row in report.rows if row.outcome != "unchanged"][:_TABLE_ROWS]
    lines = [
        f"- [#{row.number}](<{report.link(row.session_id)}>) **{row.outcome}** {markdown.code(report.describe(row))}"
        for row in moved
    ]
    split = {"exact": sum(report.result.exact_counts.values()), "assisted": sum(report.result.assisted_counts.values())}
    return {**report.result.counts, **split, "sessions": dg.MetadataValue.md("\n".join(lines) or "None moved.")}


def of_verification(verification: Verification, opens_the_gate: bool) -> Metadata:
    return {
        "verdict": verification.result.verdict,
        "status": verification.result.status,
        "opens_the_gate": opens_the_gate,
        "file": dg.MetadataValue.path(f".tracegrad/verification/{verification.id}.json"),
    }


def of_report(report: Report) -> Metadata:
    shown: Metadata = {
        "verdict": report.result.verdict,
        "kitaru": dg.MetadataValue.url(report.url or report.verification.dashboard_url),
    }
    if command := report.apply_command:
        shown["to_apply"] = command
    return shown | {"report": dg.MetadataValue.md(markdown.render(report))}
