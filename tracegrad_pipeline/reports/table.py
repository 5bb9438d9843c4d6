"""One row a session, as a DataFrame and as CSV."""

import csv

import pandas as pd

from tracegrad_pipeline.model.verdict import SessionRow
from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.text import printable

_FORMULA_STARTS = tuple("=+-@＝＋－＠")  # noqa: RUF001


def _record(report: Report, row: SessionRow) -> dict[str, object]:
    record: dict[str, object] = row.model_dump(
        include={
            "session_id",
            "number",
            "result_session_id",
            "outcome",
            "kind",
            "detail",
            "steadiness",
            "control",
        }
    )
    record["repeats"] = " ".join(row.repeats) or None
    for measure in report.result.measures:
        pair = row.scores.get(measure.name)
        prefix = "" if measure is report.measure else f"{measure.name}:"
        for side, score in (("baseline", pair and pair.baseline), ("candidate", pair and pair.candidate)):
            values = score.model_dump() if score else dict.fromkeys(("score", "passed", "value"))
            record |= {f"{prefix}{side}_{field}": value for field, value in values.items()}
        if prefix:
            record[f"{prefix}change"] = pair and pair.change
    for side, usage in (("baseline", row.baseline_usage), ("candidate", row.candidate_usage)):
        values = usage.model_dump(include={"tokens", "cost", "tool_calls", "model_seconds"})
        record |= {f"{side}_{field}": value for field, value in values.items()}
    excerpt = report.excerpts.get(row.session_id)
    record |= excerpt.model_dump(exclude={"baseline_path", "candidate_path", "other_replays"}) if excerpt else {}
    record |= {"url": report.link(row.session_id), "label": report.label(row)}
    record |= row.model_dump(include={"behaviour", "rule_helped", "earlier_failures"})
    return record | {"assisted_calls": "\n".join(report.assisted_calls.get(row.session_id, [])) or None}


def sessions_frame(report: Report) -> pd.DataFrame:
    return pd.DataFrame([_record(report, row) for row in report.rows])


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith("\t") else text


def render(report: Report) -> str:
    # Text is always quoted, so a spreadsheet that splits on semicolons cannot start a cell inside it.
    return sessions_frame(report).map(_inert).to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
