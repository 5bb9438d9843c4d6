"""How two scores compare, and which evaluation decides."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.model.verdict import Change, Paired, Score, ScorePair
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.text import listing


class Reading(Record):
    """How one measure is read. Outside the fingerprint, so changing it is free."""

    lower_is_better: bool = False
    tolerance: float = 0.0
    order: list[str] = []
    """Categorical values from lowest to highest; a value's position is its score."""


def measure_name(evaluation: Evaluation) -> str:
    return f"{evaluation.evaluator}/{evaluation.name}"


def find_measure(name: str, measures: Collection[str]) -> str:
    """Resolve EVALUATION or EVALUATOR/EVALUATION."""
    matches = [measure for measure in measures if measure == name or measure.endswith(f"/{name}")]
    if len(matches) != 1:
        problem = "Several evaluations are" if matches else "No evaluation is"
        raise Refusal(f"{problem} named '{name}'. Choose one of: {listing(matches or measures)}.")
    return matches[0]


def deciding_measure(named: str | None, evaluator: str, measures: Collection[str]) -> str:
    if not measures:
        return f"{evaluator}/{named or evaluator}"
    if named:
        return find_measure(named, measures)
    own = [measure for measure in measures if measure.rpartition("/")[0] == evaluator]
    if len(own) > 1:
        raise Refusal(
            f"Evaluator '{evaluator}' yields several evaluations: {listing(own)}. "
            "Name the one that decides with --evaluation NAME; choosing costs nothing."
        )
    return own[0] if own else f"{evaluator}/{evaluator}"


def _score(evaluation: Evaluation, reading: Reading) -> Score:
    ranked = reading.order.index(evaluation.value) if evaluation.value in reading.order else evaluation.score
    return Score(score=ranked, passed=evaluation.passed, value=evaluation.value)


def exceeds(amount: float, limit: float) -> bool:
    """0.8 - 0.7 does not exceed 0.1, whatever floating point makes of it."""
    return amount > limit and not math.isclose(amount, limit, abs_tol=1e-12)


def change(baseline: Score, candidate: Score, reading: Reading) -> Change | None:
    """A changed verdict decides first, then the score. None when the sides share neither."""
    judged = baseline.passed is not None and candidate.passed is not None
    if judged and baseline.passed != candidate.passed:
        return "improved" if candidate.passed else "regressed"
    if baseline.score is None or candidate.score is None:
        return "unchanged" if judged else None
    gain = (candidate.score - baseline.score) * (-1 if reading.lower_is_better else 1)
    if not exceeds(abs(gain), reading.tolerance):
        return "unchanged"
    return "improved" if gain > 0 else "regressed"


def score_pair(baseline: Evaluation, candidate: Evaluation, reading: Reading) -> ScorePair:
    before, after = _score(baseline, reading), _score(candidate, reading)
    return ScorePair(baseline=before, candidate=after, change=change(before, after, reading))


def paired_means(pairs: Sequence[tuple[float | None, float | None]]) -> tuple[float | None, float | None]:
    both = [(before, after) for before, after in pairs if before is not None and after is not None]
    if not both:
        return None, None
    return fmean(before for before, _ in both), fmean(after for _, after in both)


def paired(pairs: Sequence[ScorePair]) -> Paired:
    means = paired_means([(pair.baseline.score, pair.candidate.score) for pair in pairs])
    rates = paired_means([(pair.baseline.passed, pair.candidate.passed) for pair in pairs])
    return Paired(
        count=len(pairs),
        baseline_mean_score=means[0],
        candidate_mean_score=means[1],
        baseline_pass_rate=rates[0],
        candidate_pass_rate=rates[1],
    )
