"""The report as a pull-request comment, under GitHub's 65,536 characters at any cohort size."""

import re
from collections.abc import Sequence
from dataclasses import replace

from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.reports.tool_tables import remedy_table
from tracegrad_pipeline.text import counted, one_line, printable, shorten

_ROWS = 15
_DIFF_LENGTH = 10_000


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str, limit: int = 200) -> str:
    """Inside a code span, text cannot become a link, an image, a mention or HTML."""
    line = one_line(printable(text), limit).replace("`", "'")
    return f"`{line}`" if line else ""


def code_block(text: str, language: str = "", limit: int = _DIFF_LENGTH) -> str:
    shown = shorten(printable(text), limit)
    fence = _fence(shown, 3)
    return f"{fence}{language}\n{shown}\n{fence}"


def _figures(report: Report) -> str:
    lines = ["| | Baseline | Candidate |", "| --- | ---: | ---: |"]
    for title, figures in report.tables:
        lines += [f"| **{title}** | | |"] * bool(title) + [
            f"| {name} | {before} | {after} |" for name, before, after in figures
        ]
    return "\n".join(lines) if report.tables else ""


def _items(items: Sequence[str], total: int) -> str:
    more = [f"and {total - _ROWS:,} more in the HTML report"] if total > _ROWS else []
    return "\n".join(f"- {item}" for item in [*items[:_ROWS], *more])


def render(report: Report) -> str:
    # A pull request is read by more people than may read the sessions. Dagster's UI is the team's own.
    report = report if report.door == "dagster" else replace(report, quoting=False)
    result, (kind, name) = report.result, report.change
    blocks = [
        f"### tracegrad verification: {report.verdict}",
        *(f"**{each}**" for each in report.concerns),
        f"**{report.held}**" if report.held else "",
        f"{kind} {code(name)} on {code(report.verification.target.cohort.label)}, "
        f"{counted(result.session_count, 'session')}, "
        f"scored by {code(report.evaluation)}: {result.status}."
        + (f" [Open the run in Kitaru](<{report.url}>)." if report.url else ""),
        code(report.reason or "", 1000),
        " · ".join(f"**{count:,}** {name}{report.assisted(name)}" for name, count in report.counts.items()),
        _figures(report),
        _items([code(remark, 500) if remark in result.notes else remark for remark in report.remarks], 0),
        _items([f"{code(name)}: {summary}" for name, summary in report.other_measures], len(report.other_measures)),
    ]
    if changes := report.behaviour:
        blocks += [
            "#### Changes in behaviour",
            _items([f"{code(step)}: {count}" for step, count in changes], len(changes)),
        ]
    for title, rows in report.sections.items():
        items = [
            f"[#{row.number}](<{report.link(row.session_id)}>) {code(report.describe(row))}" for row in rows[:_ROWS]
        ]
        blocks += [f"#### {title} ({len(rows):,})", _items(items, len(rows))]
    if report.door == "dagster":
        tables = "\n\n".join(map(remedy_table, report.result.remedies))
        blocks += [tables and code_block(tables, "toml"), report.retry_advice or ""]
        blocks.append(f"To write it: {code(report.apply_command)}" if report.apply_command else "")
    if report.diff:
        blocks += ["<details><summary>Prompt diff</summary>", code_block(report.diff, "diff"), "</details>"]
    return "\n\n".join(filter(None, blocks)) + "\n"
