"""Which scores count, how two compare, and which evaluation decides."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import Refused
from tracegrad_pipeline.model.options import EvaluatorTable, Reading, ReadingTable
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.model.verdict import Move, Paired, Score, ScorePair
from tracegrad_pipeline.text import listing

# Kitaru's built-in evaluators give costs, times and counts of faults. These few count what is good.
_BUILT_IN = "kitaru/"
_BUILT_IN_MERITS = ("terminality", "node_order", "output_availability", "exact_output", "workflow_match")


def counted_scores(
    found: Iterable[Evaluation], evaluators: Sequence[Evaluator], since: datetime
) -> dict[str, list[Evaluation]]:
    """By session, one invocation of each evaluator: the latest when the attempt began, or else the first after.

    That is the one which Kitaru links to a replay, and scoring a session again never moves it.
    """
    ours = {evaluator.identity for evaluator in evaluators}
    invocations: dict[tuple[str, str], dict[str | None, dict[str, Evaluation]]] = {}
    for each in sorted(found, key=lambda each: each.created or since):
        if (each.evaluator_version_id, each.params_hash) in ours:
            tasks = invocations.setdefault((each.session_id, each.evaluator_version_id), {})
            tasks.setdefault(each.task_id, {})[each.name] = each
    scores: dict[str, list[Evaluation]] = {}
    for (session, _), tasks in invocations.items():
        ordered = [list(results.values()) for results in tasks.values()]
        earlier = [results for results in ordered if (results[0].created or since) <= since]
        scores.setdefault(session, []).extend(earlier[-1] if earlier else ordered[0])
    return scores


def reading_of(measure: str, tables: Mapping[str, EvaluatorTable]) -> Reading:
    evaluator, _, evaluation = measure.rpartition("/")
    table = tables.get(evaluator, EvaluatorTable())
    merit = evaluation in _BUILT_IN_MERITS or evaluation.endswith("_coverage")
    values: dict[str, object] = {"lower_is_better": evaluator.startswith(_BUILT_IN) and not merit}
    for each in (table, table.evaluations.get(evaluation, ReadingTable())):
        values |= each.model_dump(include=set(ReadingTable.model_fields), exclude_defaults=False, exclude_unset=True)
    return Reading.model_validate(values)


def find_measure(name: str, measures: Collection[str]) -> str:
    """Resolve EVALUATION or EVALUATOR/EVALUATION."""
    matches = [measure for measure in measures if measure == name or measure.endswith(f"/{name}")]
    if len(matches) != 1:
        code = "measure_ambiguous" if matches else "measure_unknown"
        raise Refused([finding(code, name=name, choices=listing(matches or measures))], before_spending=False)
    return matches[0]


def deciding_measure(named: str | None, evaluator: str, measures: Collection[str]) -> str:
    if not measures:
        return f"{evaluator}/{named or evaluator}"
    if named:
        return find_measure(named, measures)
    own = [measure for measure in measures if measure.rpartition("/")[0] == evaluator]
    if len(own) > 1:
        raise Refused([finding("several_measures", evaluator=evaluator, choices=listing(own))], before_spending=False)
    return own[0] if own else f"{evaluator}/{evaluator}"


def unranked_label(evaluation: Evaluation, reading: Reading) -> str | None:
    return evaluation.value if reading.order and evaluation.value not in (None, *reading.order) else None


def exceeds(amount: float, limit: float) -> bool:
    """0.8 - 0.7 does not exceed 0.1, whatever floating point makes of it."""
    return amount > limit and not math.isclose(amount, limit, abs_tol=1e-12)


def move(baseline: Score, candidate: Score, reading: Reading) -> Move | None:
    """A changed verdict decides first, then the score. None when the sides share neither."""
    comparisons = baseline.passed is not None and candidate.passed is not None
    if comparisons and baseline.passed != candidate.passed:
        return "improved" if candidate.passed else "regressed"
    if baseline.score is None or candidate.score is None:
        return "unchanged" if comparisons else None
    gain = (candidate.score - baseline.score) * (-1 if reading.lower_is_better else 1)
    if not exceeds(abs(gain), reading.tolerance):
        return "unchanged"
    return "improved" if gain > 0 else "regressed"


def score_pair(baseline: Evaluation, candidate: Evaluation, reading: Reading) -> ScorePair:
    """With an order, a label's rank is its score. A rank is never set beside a score of another kind."""
    sides = (baseline, candidate)
    ranked = bool(reading.order) and any(each.value is not None for each in sides)
    ranks = [reading.order.index(each.value) if each.value in reading.order else None for each in sides]
    before, after = (
        Score(score=rank if ranked else each.score, passed=each.passed, value=each.value)
        for each, rank in zip(sides, ranks, strict=True)
    )
    pair = ScorePair(baseline=before, candidate=after, change=move(before, after, reading))
    unknown = ranked and None in ranks and not pair.flipped
    return pair.model_copy(update={"change": None}) if unknown else pair


def mean(values: Collection[float]) -> float | None:
    if not values:
        return None
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return math.fsum(value / len(values) for value in values)


def both_known(pairs: Iterable[tuple[float | None, float | None]]) -> tuple[list[float], list[float]]:
    both = [(before, after) for before, after in pairs if before is not None and after is not None]
    return [before for before, _ in both], [after for _, after in both]


def paired(pairs: Sequence[ScorePair]) -> tuple[Paired, int, int]:
    """The figures, and how many pairs the means and the pass rates rest on."""
    scores = both_known((pair.baseline.score, pair.candidate.score) for pair in pairs)
    passes = both_known((pair.baseline.passed, pair.candidate.passed) for pair in pairs)
    figures = Paired(
        count=len(pairs),
        baseline_mean_score=mean(scores[0]),
        candidate_mean_score=mean(scores[1]),
        baseline_pass_rate=mean(passes[0]),
        candidate_pass_rate=mean(passes[1]),
    )
    return figures, len(scores[0]), len(passes[0])
