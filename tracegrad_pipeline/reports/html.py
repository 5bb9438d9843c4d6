"""The report as one self-contained page."""

import math
import secrets
from collections import Counter
from dataclasses import dataclass

from tracegrad_pipeline.model.verdict import SessionRow
from tracegrad_pipeline.reports.model import Report, movement
from tracegrad_pipeline.reports.pages import environment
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
        pair = row.scores.get(report.measure.name)
        if pair and pair.baseline.score is not None and pair.candidate.score is not None:
            points.append((pair.baseline.score, pair.candidate.score, row.outcome))
    if not points:
        return None
    scores = [score for point in points for score in point[:2]]
    low, high = min(0, *scores), max(1, *scores)

    def snap(score: float) -> float:
        return round((score - low) / (high - low) * _GRID) / _GRID

    spots = Counter((snap(before), snap(after), outcome) for before, after, outcome in points)
    dots = [Dot(x, y, min(14, 3 + 1.5 * math.sqrt(n)), outcome, n) for (x, y, outcome), n in spots.most_common()]
    return Plot(low, high, dots)


def _row(report: Report, row: SessionRow) -> dict[str, object]:
    pair, excerpt = row.scores.get(report.measure.name), report.excerpts.get(row.session_id)
    texts = excerpt.model_dump() if excerpt else {}
    return {
        "number": row.number,
        "outcome": row.outcome,
        "worse": bool(report.regressions(row)),
        "flaky": row.steadiness == "flaky",
        "before": pair and pair.baseline.score,
        "after": pair and pair.candidate.score,
        "summary": printable(report.describe(row)),
        "measures": [printable(f"{name}: {movement(each)}") for name, each in row.scores.items()],
        "repeats": row.repeats,
        "control": row.control,
        "baseline_id": row.session_id,
        "replay_id": row.result_session_id,
    } | {name: printable(text or "") for name, text in texts.items()}


def render(report: Report) -> str:
    data = {"sessions_url": report.link(""), "rows": [_row(report, row) for row in report.rows]}
    page = environment().get_template("report.html")
    return page.render(report=report, result=report.result, plot=_plot(report), data=data, nonce=secrets.token_hex(16))
