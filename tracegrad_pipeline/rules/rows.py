"""One experiment run read against its baselines: exactly one outcome for each session."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tracegrad_pipeline.model.session import Evaluation, Trace, Usage
from tracegrad_pipeline.model.trial import Replay, RunEvidence
from tracegrad_pipeline.model.verdict import Divergence, DivergenceKind, Outcome, ScorePair, SessionRow
from tracegrad_pipeline.rules.comparability import Expectation, obstacle
from tracegrad_pipeline.rules.scoring import Reading, measure_name, score_pair

Evaluations = Mapping[str, Evaluation]


def evaluations_by_session(evidence: RunEvidence) -> defaultdict[str | None, dict[str, Evaluation]]:
    scored: defaultdict[str | None, dict[str, Evaluation]] = defaultdict(dict)
    for evaluation in evidence.evaluations:
        scored[evaluation.session_id][measure_name(evaluation)] = evaluation
    return scored


def _scored_alike(baseline: Evaluation, candidate: Evaluation) -> bool:
    same_version = baseline.evaluator_version_id == candidate.evaluator_version_id
    return same_version and baseline.params_hash == candidate.params_hash


def _why_unscored(measure: str, baseline: Evaluations, candidate: Evaluations) -> tuple[DivergenceKind, str]:
    for side, evaluations in (("baseline", baseline), ("replay", candidate)):
        if measure not in evaluations:
            return "NOT_SCORED", f"the {side} has no {measure} evaluation in this run"
    if not _scored_alike(baseline[measure], candidate[measure]):
        return "EVALUATOR_VERSION_MISMATCH", f"{measure} came from different evaluator versions or params"
    return "NOT_SCORED", f"{measure} gave no score or verdict on both sides; list its values under `order`"


def session_rows(
    baselines: Sequence[Trace],
    evidence: RunEvidence,
    expected: Expectation,
    deciding: str,
    readings: Mapping[str, Reading],
) -> list[SessionRow]:
    replays = {replay.baseline_id: replay for replay in evidence.replays}
    scored = evaluations_by_session(evidence)

    def row(baseline: Trace) -> SessionRow:
        replay = replays.get(baseline.session_id) or Replay(baseline_id=baseline.session_id, status="canceled")
        outcome: Outcome = "diverged"
        kind: DivergenceKind | None = None
        detail: str | None = None
        scores: dict[str, ScorePair] = {}
        found = obstacle(baseline, replay, expected)
        if isinstance(found, Divergence):
            kind, detail = found.kind, found.detail
        elif found:
            outcome, detail = "failed", found.error
        else:
            before, after = scored[baseline.session_id], scored[replay.result_id]
            pairs = {
                name: score_pair(before[name], after[name], reading)
                for name, reading in readings.items()
                if name in before and name in after and _scored_alike(before[name], after[name])
            }
            if deciding in pairs and (change := pairs[deciding].change):
                outcome, scores = change, pairs
            else:
                kind, detail = _why_unscored(deciding, before, after)
        return SessionRow(
            session_id=baseline.session_id,
            number=baseline.number,
            result_session_id=replay.result_id,
            outcome=outcome,
            kind=kind,
            detail=detail,
            scores=scores,
            baseline_usage=baseline.usage,
            candidate_usage=replay.result.usage if replay.result else Usage(),
        )

    return [row(baseline) for baseline in baselines]
