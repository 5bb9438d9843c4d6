"""The report in about one screen of plain text."""

from collections.abc import Sequence

from tracegrad_pipeline.reports.model import Line, Report
from tracegrad_pipeline.rules.cost import Estimate, dollars
from tracegrad_pipeline.text import counted, one_line, printable

RULE = "─" * 32
_SHOWN = {"Regressions": 5, "Improvements": 2}
_SHOWN_OTHERWISE = 3


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _table(lines: Sequence[Line], title: str = "") -> list[str]:
    heading = [title] if title and lines else []
    return heading + [f"{'  ' * bool(title) + name:<16}{before:>12}{after:>12}" for name, before, after in lines]


def render(report: Report) -> str:
    result, others = report.result, report.other_measures
    scored = f"above: {counted(result.baseline_count, 'baseline')}, {counted(result.candidate_count, 'replay')}"
    blocks = [
        [
            "tracegrad verification",
            RULE,
            f"Cohort: {report.verification.target.cohort.label}",
            f"Sessions: {result.session_count}",
            f"Evaluation: {report.measure.name}" + (" (lower is better)" if report.measure.lower_is_better else ""),
        ],
        _table([("", "Baseline", "Candidate"), *report.headline])
        + _table(report.paired, f"Paired: {counted(result.paired.count, 'comparable session')} ({scored})")
        + _table(report.usage, "Per paired session"),
        [f"{name.capitalize():<16}{count:>12}" for name, count in result.counts.items() if count or name != "failed"],
        report.remarks
        + [f"{name}: {summary}" for name, summary in others[:5]]
        + ([f"… and {len(others) - 5} more measures"] if len(others) > 5 else []),
    ]
    for title, rows in report.sections.items():
        shown = rows[: _SHOWN.get(title, _SHOWN_OTHERWISE)]
        lines = [
            f"#{row.number:<5} {one_line(report.describe(row), 240)}   {report.link(row.session_id)}" for row in shown
        ]
        blocks.append([title + (f" ({len(shown)} of {len(rows)})" if len(shown) < len(rows) else ""), *lines])
    blocks.append(
        [
            f"Every session: tracegrad report --run {report.run.id} --format html --output report.html",
            f"Experiment run: {result.experiment_run_id}",
            f"Kitaru: {report.url}",
            *([result.reason] if result.reason else []),
            f"Verdict: {result.verdict}" + (" (partial: some replays failed)" if result.status == "partial" else ""),
        ]
    )
    return printable("\n\n".join("\n".join(block) for block in blocks if block)) + "\n"


def render_estimate(estimate: Estimate) -> str:
    unpriced = estimate.sessions_without_cost if estimate.cost is None else 0
    rows = [
        ("Sessions", f"{estimate.sessions:,}"),
        ("Runs to pay for", f"{estimate.runs}"),
        ("Model calls", f"{estimate.model_calls:,}"),
        ("Tokens", "unknown" if estimate.tokens is None else f"{estimate.tokens:,}"),
        (
            "Cost",
            dollars(estimate.cost) + (f" ({unpriced:,} of the sessions recorded none)" if unpriced else ""),
        ),
    ]
    return "\n".join(
        ["tracegrad estimate", RULE, *aligned(rows), "", "Evaluators' own model calls are not included.", ""]
    )
