"""The report as one self-contained page."""

import math
import secrets
from collections import Counter
from dataclasses import dataclass

from pydantic import JsonValue

from tracegrad_pipeline.model.verdict import NOT_REPLAYED, SessionRow
from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.reports.pages import environment
from tracegrad_pipeline.reports.phrases import movement
from tracegrad_pipeline.text import printable

_GRID = 40


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    radius: float
    outcome: str
    count: int


@dataclass(frozen=True)
class Plot:
    low: float
    high: float
    dots: list[Dot]


def _plot(report: Report) -> Plot | None:
    """Sessions that land on one spot become one larger dot, so the plot's size does not grow with the cohort."""
    points = []
    for row in report.rows:
        pair = report.pair(row)
        if pair and pair.baseline.score is not None and pair.candidate.score is not None:
            points.append((pair.baseline.score, pair.candidate.score, row.outcome))
    if not points:
        return None
    scores = [score for point in points for score in point[:2]]
    low, high = min(0, *scores), max(1, *scores)

    def snap(score: float) -> float:
        # Halved, so that the range of the largest floats is one too.
        return round((score / 2 - low / 2) / (high / 2 - low / 2) * _GRID) / _GRID

    spots = Counter((snap(before), snap(after), outcome) for before, after, outcome in points)
    dots = [Dot(x, y, min(14, 3 + 1.5 * math.sqrt(n)), outcome, n) for (x, y, outcome), n in spots.most_common()]
    return Plot(low, high, dots)


def _printable(value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {name: _printable(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_printable, value))
    return printable(value) if isinstance(value, str) else value


def _filters(report: Report, row: SessionRow) -> list[str]:
    """The names under which the page's menu lists the session."""
    unscored = report.measure is None and row.kind == "NOT_SCORED"
    outcome = "not scored" if unscored else NOT_REPLAYED if row.detail == NOT_REPLAYED else row.outcome
    worse = "worse on any measure" if report.regressions(row) and report.result.measures[1:] else None
    compared = row.outcome not in ("diverged", "failed") and report.result.rule_helped_sessions
    answered = "assisted" if row.rule_helped else "exact" if compared else None
    return list(filter(None, [outcome, worse, report.label(row), answered, row.behaviour]))


def _row(report: Report, row: SessionRow) -> JsonValue:
    pair, excerpt, filters = report.pair(row), report.excerpts.get(row.session_id), _filters(report, row)
    shown = {
        "number": row.number,
        "outcome": filters[0],
        "filters": filters,
        "worse": bool(report.regressions(row)),
        "before": pair and pair.baseline.score,
        "after": pair and pair.candidate.score,
        "summary": report.describe(row),
        "behaviour": row.behaviour,
        "reason": row.detail,
        "measures": [f"{name}: {movement(each)}" for name, each in row.scores.items()],
        "assisted_calls": report.assisted_calls.get(row.session_id, []),
        "repeats": row.repeats,
        "control": row.control,
        "baseline_id": row.baseline_replay_id or row.session_id,
        "replay_id": row.result_session_id,
    }
    return _printable(shown | (excerpt.model_dump(exclude_defaults=True) if excerpt else {}))  # type: ignore[arg-type]


def render(report: Report) -> str:
    data = {"sessions_url": report.link(""), "rows": [_row(report, row) for row in report.rows]}
    counts = Counter(name for row in report.rows for name in _filters(report, row))
    steps = [step for step, _ in report.behaviour]
    menu = {
        "Outcome": list(report.counts),
        "Also": [name for name in counts if name not in report.counts and name not in steps],
        "Change in behaviour": steps,
    }
    page = environment().get_template("report.html")
    return page.render(
        report=report,
        result=report.result,
        plot=_plot(report),
        data=data,
        menu=menu,
        counts=counts,
        nonce=secrets.token_hex(16),
    )
