"""The report in about one screen of plain text."""

from collections.abc import Sequence

from tracegrad_pipeline.model.assessment import Estimate
from tracegrad_pipeline.model.verdict import SessionRow
from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.reports.phrases import Line
from tracegrad_pipeline.text import dollars, one_line, printable

RULE = "─" * 32
_SHOWN = {"Regressions": 5, "Improvements": 2, "Unchanged and assisted": 2}
_SHOWN_OTHERWISE = 3
_SHOWN_GROUPS = 5


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _figures(report: Report) -> list[str]:
    def indented(title: str, lines: Sequence[Line]) -> list[Line]:
        return [("  " * bool(title) + name, before, after) for name, before, after in lines]

    tables = [
        (title, indented(title, lines)) for title, lines in [("", [("", "Baseline", "Candidate")]), *report.tables]
    ]
    width = max(16, *(len(name) + 1 for _, lines in tables for name, _, _ in lines))
    shown = []
    for title, lines in tables if report.tables else ():
        shown += [title] * bool(title) + [f"{name:<{width}}{before:>12} {after:>11}" for name, before, after in lines]
    return shown


def _listed(lines: Sequence[tuple[str, str]], noun: str) -> list[str]:
    more = [f"… and {len(lines) - _SHOWN_GROUPS} more {noun}"] if len(lines) > _SHOWN_GROUPS else []
    return [f"{one_line(name)}: {text}" for name, text in lines[:_SHOWN_GROUPS]] + more


def _session(report: Report, row: SessionRow) -> list[str]:
    lines = [f"#{row.number:<5} {one_line(report.describe(row), 300)}   {report.link(row.session_id)}"]
    calls = report.assisted_calls.get(row.session_id, [])
    lines += [f"       {one_line(call, 500)}" for call in calls[:_SHOWN_OTHERWISE]]
    lines += [f"       … and {len(calls) - _SHOWN_OTHERWISE} more"] * (len(calls) > _SHOWN_OTHERWISE)
    excerpt = report.excerpts.get(row.session_id) if report.measure is None and row.kind == "NOT_SCORED" else None
    if excerpt:
        lines += [
            f"       before: {one_line(excerpt.baseline_answer, 160)}",
            f"       after:  {one_line(excerpt.candidate_answer, 160)}",
        ]
    return lines


def render(report: Report, *, with_next_step: bool = True) -> str:
    result = report.result
    blocks = [
        [
            "tracegrad verification",
            RULE,
            ": ".join(report.change),
            f"Cohort: {report.verification.target.cohort.label}",
            f"Sessions: {result.session_count}",
            f"Evaluation: {report.evaluation}",
        ],
        report.concerns,
        [report.held] if report.held else [],
        _figures(report),
        [
            f"{name.capitalize():<16}{count:>12}{report.assisted(name)}"
            for name, count in report.counts.items()
            if count or name != "failed"
        ],
        report.remarks + _listed(report.other_measures, "measures"),
        ["Changes in behaviour", *_listed(report.behaviour, "changes")] if report.behaviour else [],
    ]
    unmoved = [row for row in report.rows if row.rule_helped and row.outcome == "unchanged"]
    for title, rows in (report.sections | ({"Unchanged and assisted": unmoved} if unmoved else {})).items():
        shown = rows[: _SHOWN.get(title, _SHOWN_OTHERWISE)]
        heading = title + (f" ({len(shown)} of {len(rows)})" if len(shown) < len(rows) else "")
        blocks.append([heading, *(line for row in shown for line in _session(report, row))])
    blocks += [
        ["These rules would answer the calls that history missed. No rule runs a tool.", "", report.remedies]
        if report.remedies
        else [],
        [report.retry_advice] if report.retry_advice else [],
        [
            f"Every session: tracegrad report --run {report.run.id} --format html --output report.html",
            *([f"To write it: {report.apply_command}"] if report.apply_command and with_next_step else []),
            *([f"Experiment run: {result.experiment_run_id}", f"Kitaru: {report.url}"] if report.url else []),
            *([report.reason] if report.reason else []),
            f"Verdict: {report.verdict}",
        ],
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block)) + "\n"


def render_estimate(estimate: Estimate) -> str:
    unpriced = estimate.sessions_without_cost if estimate.cost is None else 0
    rows = [
        ("Sessions", f"{estimate.sessions:,}"),
        (
            "Replays to buy",
            f"{estimate.replays:,}"
            + (f" ({estimate.baseline_replays:,} of the baseline)" if estimate.baseline_replays else ""),
        ),
        ("Model calls", f"{estimate.model_calls:,}"),
        ("Tokens", "unknown" if estimate.tokens is None else f"{estimate.tokens:,}"),
        (
            "Cost",
            dollars(estimate.cost) + (f" ({unpriced:,} of the sessions recorded none)" if unpriced else ""),
        ),
    ]
    guess = "Confirming is counted as half a pass. It takes six replays for each session that really moves."
    notes = [*[guess] * estimate.guessed, "Evaluators' own model calls are not included."]
    return "\n".join(["tracegrad estimate", RULE, *aligned(rows), "", *notes, ""])
