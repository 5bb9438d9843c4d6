"""Several changes side by side, on the sessions that all of them could compare."""

from collections.abc import Sequence

from tracegrad_pipeline.model.session import known_total
from tracegrad_pipeline.model.verdict import Status, VerificationResult
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.reports.model import Report
from tracegrad_pipeline.reports.terminal import aligned
from tracegrad_pipeline.rules.scores import paired
from tracegrad_pipeline.text import counted, decimal, dollars, percent, with_assisted


class Place(Record):
    run_id: str
    name: str
    status: Status
    gains: int
    losses: int
    """Those that held, where anything was replayed to tell."""
    got_worse: bool
    """The cohort did, or behaviour changed unseen, whatever single sessions confirm."""
    assisted_gains: int
    assisted_losses: int
    baseline_mean_score: float | None
    mean_score: float | None
    pass_rate: float | None
    cost_per_session: float | None


class Ranking(Record):
    sessions: int
    held: bool
    ranking: list[Place]
    results: dict[str, VerificationResult]
    """By run."""


def _place(report: Report, shared: set[str]) -> Place:
    rows = [row for row in report.rows if row.session_id in shared]
    counted_rows = [row for row in rows if row.steadiness == "steady" or not report.result.noise]
    moves, assisted = [row.outcome for row in counted_rows], [row.outcome for row in counted_rows if row.rule_helped]
    figures = paired([pair for row in rows if (pair := report.pair(row))])[0]
    cost = known_total(row.candidate_usage.cost for row in rows)
    return Place(
        run_id=report.run.id,
        name=report.run.name,
        status=report.result.status,
        gains=moves.count("improved"),
        losses=moves.count("regressed"),
        got_worse=bool(report.result.cohort_got_worse or report.result.confirmed_unseen_sessions),
        assisted_gains=assisted.count("improved"),
        assisted_losses=assisted.count("regressed"),
        baseline_mean_score=figures.baseline_mean_score,
        mean_score=figures.candidate_mean_score,
        pass_rate=figures.candidate_pass_rate,
        cost_per_session=None if cost is None else cost / len(rows),
    )


def rank(reports: Sequence[Report]) -> Ranking:
    """A verification that failed comes last and has no figures, so that it takes no sessions from the others."""
    compared = [
        {row.session_id for row in each.rows if row.outcome not in ("diverged", "failed")}
        for each in reports
        if each.verification.opens_gate
    ]
    shared = set.intersection(*compared) if compared else set()
    places = [_place(each, shared if each.verification.opens_gate else set()) for each in reports]
    sign = 1 if reports[0].measure and reports[0].measure.lower_is_better else -1
    places.sort(
        key=lambda each: (
            each.status == "failed",
            each.got_worse,
            each.losses - each.gains,
            each.losses,
            sign * (each.mean_score or 0),
            each.cost_per_session or 0,
        )
    )
    held = all(each.result.noise for each in reports if each.verification.opens_gate)
    return Ranking(
        sessions=len(shared), held=held, ranking=places, results={each.run.id: each.result for each in reports}
    )


def _cells(place: Place) -> list[str]:
    if place.status == "failed":
        return ["INCONCLUSIVE", *[""] * 4]
    score = f"{decimal(place.baseline_mean_score)} → {decimal(place.mean_score)}"
    gains, losses = (
        with_assisted(place.gains, "", place.assisted_gains),
        with_assisted(place.losses, "", place.assisted_losses),
    )
    return [
        f"+{gains}",
        f"−{losses}" + " (worse overall)" * place.got_worse,
        score,
        percent(place.pass_rate),
        dollars(place.cost_per_session),
    ]


def render(ranking: Ranking) -> str:
    moves = ["Held gains", "Held losses"] if ranking.held else ["Gains", "Losses"]
    header = ["Run", "Change", *moves, "Paired score", "Pass rate", "Cost a session"]
    title = f"Ranked by gains less losses, on the {counted(ranking.sessions, 'session')} that all could compare"
    return "\n".join(
        [title, *aligned([header, *([each.run_id, each.name, *_cells(each)] for each in ranking.ranking)])]
    )
