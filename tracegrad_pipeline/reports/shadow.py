"""A shadow report as plain text."""

from collections.abc import Sequence

from tracegrad_pipeline.reports.terminal import RULE, aligned
from tracegrad_pipeline.shadow.labels import VALUES, ProductionSession
from tracegrad_pipeline.shadow.report import Row, ShadowReport
from tracegrad_pipeline.text import as_text, counted, dollars, one_line, percent, printable

LABEL_NAMES = {value: name for name, value in VALUES.items()}
_SHOWN = 20


def candidate_line(report: ShadowReport) -> str:
    candidate = report.candidate
    template = candidate.prompt_hash and f"template {candidate.prompt_hash[:19]}"
    return ", ".join(filter(None, [f"{candidate.agent}@{candidate.agent_version}", candidate.model, template]))


def duration(seconds: float | None) -> str:
    return "unknown" if seconds is None else f"{seconds:,.{1 if seconds >= 1 else 2}f} s"


def standing(row: Row) -> str:
    if row.candidate_label is not None:
        return f"{LABEL_NAMES[row.candidate_label]} ({'marked' if row.mark_outcome else 'check failed'})"
    return "awaits a mark" if row.awaits_mark else row.status.replace("_", " ")


def render(report: ShadowReport) -> str:
    graded = report.candidate_graded_n
    spread = ", ".join(f"{count} {name}" for name, count in report.recorded_distribution.items())
    rows = [
        [
            f"#{row.number}",
            LABEL_NAMES[row.recorded_label],
            standing(row),
            one_line(row.reason or row.candidate_summary or "", 110),
        ]
        for row in report.rows[:_SHOWN]
    ]
    lines = [
        f"tracegrad shadow replay {report.run_id}  [TESTING] [REPLAY]"
        + ("" if report.status == "completed" else f"  unfinished ({report.state})"),
        RULE,
        f"Step: {report.step_name} ({report.mode}, {report.tools} tools)",
        f"Recorded: {report.source_bucket}",
        f"Candidate: {candidate_line(report)}",
        "",
        f"Recorded accuracy: {percent(report.recorded_accuracy)} over {counted(len(report.rows), 'sample')} ({spread})",
        f"Candidates graded: {graded} of {report.candidate_total_n}; {report.awaiting_mark_count} awaiting a mark, "
        f"{report.execution_failed_count} failed to run, {report.unreplayable_count} unreplayable",
    ]
    if graded:
        lines.append(
            f"On the {graded} graded so far: recorded {percent(report.recorded_accuracy_on_graded)}, "
            f"candidate {percent(report.candidate_accuracy_so_far)}"
        )
    recorded, candidate = report.recorded_effort, report.candidate_effort
    if candidate.cost is not None:
        lines.append(
            f"Mean cost: recorded {dollars(recorded.cost)}, candidate {dollars(candidate.cost)}; "
            f"the whole batch {dollars(report.total_cost)}"
        )
    if candidate.seconds is not None:
        lines.append(f"Median latency: recorded {duration(recorded.seconds)}, candidate {duration(candidate.seconds)}")
    lines += ["", *aligned([["Session", "Recorded", "Candidate", ""], *rows])]
    if len(report.rows) > _SHOWN:
        lines.append(f"… and {len(report.rows) - _SHOWN} more: use --json, or `tracegrad serve`")
    if report.queue_url:
        lines += ["", f"Marking queue: {report.queue_url}"]
    return printable("\n".join(lines)) + "\n"


def _to_mark(number: int, session_id: str | None, question: str, answer: str) -> str:
    return (
        f"#{number}  {one_line(question)}\n"
        f"  Answer: {one_line(answer, 400)}\n"
        f"  tracegrad shadow mark {session_id} correct|partial|incorrect"
    )


def render_queue(report: ShadowReport) -> str:
    waiting = [row for row in report.rows if row.awaits_mark]
    entries = [_to_mark(row.number, row.candidate_step_id, row.input, row.candidate_summary or "") for row in waiting]
    link = [f"In Kitaru: {report.queue_url}"] if report.queue_url else []
    return "\n\n".join([f"{report.run_id} [REPLAY]: {len(waiting)} awaiting a mark", *entries, *link])


def render_production_queue(url: str, executions: Sequence[ProductionSession]) -> str:
    entries = [
        _to_mark(each.number, each.session.id, as_text(each.inputs), as_text(each.output)) for each in executions
    ]
    return "\n\n".join([f"Queued {counted(len(executions), 'production session')}", *entries, f"In Kitaru: {url}"])
