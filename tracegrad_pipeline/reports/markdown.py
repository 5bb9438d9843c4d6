"""The report as a pull-request comment, under GitHub's 65,536 characters at any cohort size."""

import re
from collections.abc import Sequence

from tracegrad_pipeline.reports.model import Line, Report
from tracegrad_pipeline.text import one_line, printable, shorten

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


def _rows(lines: Sequence[Line], suffix: str = "") -> list[str]:
    return [f"| {name}{suffix} | {before} | {after} |" for name, before, after in lines]


def render(report: Report) -> str:
    result = report.result
    blocks = [
        f"### tracegrad verification: {result.verdict}",
        f"{code(report.verification.target.cohort.label)}, {result.session_count:,} sessions, scored by "
        f"{code(report.measure.name)}: {result.status}. [Open the run in Kitaru](<{report.url}>).",
        code(result.reason or "", 1000),
        " · ".join(f"**{count:,}** {name}" for name, count in result.counts.items()),
        "\n".join(
            [
                "| | Baseline | Candidate |",
                "| --- | ---: | ---: |",
                *_rows(report.headline),
                *_rows(report.paired, f", {result.paired.count:,} paired"),
                *_rows(report.usage, " per session"),
            ]
        ),
        "\n".join(
            [f"- {code(remark, 500) if remark in result.notes else remark}" for remark in report.remarks]
            + [f"- {code(name)}: {summary}" for name, summary in report.other_measures[:_ROWS]]
        ),
    ]
    for title, rows in report.sections.items():
        items = [
            f"- [#{row.number}](<{report.link(row.session_id)}>) {code(report.describe(row))}" for row in rows[:_ROWS]
        ]
        more = [f"- and {len(rows) - _ROWS:,} more in the HTML report"] if len(rows) > _ROWS else []
        blocks += [f"#### {title} ({len(rows):,})", "\n".join(items + more)]
    blocks += ["<details><summary>Prompt diff</summary>", code_block(report.diff, "diff"), "</details>"]
    return "\n\n".join(filter(None, blocks)) + "\n"
