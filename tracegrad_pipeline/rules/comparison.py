"""From the evidence of every run to the result."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from tracegrad_pipeline.model.run import Experiment, Run
from tracegrad_pipeline.model.session import Trace, Usage
from tracegrad_pipeline.model.trial import Figures, ReplayResults, RunEvidence
from tracegrad_pipeline.model.verdict import (
    Comparison,
    Divergence,
    Excerpt,
    Excerpts,
    Measure,
    Outcome,
    PerSession,
    ReplayFailure,
    SessionRow,
    VerificationResult,
)
from tracegrad_pipeline.rules.cohort import needed_sessions
from tracegrad_pipeline.rules.comparability import Expectation
from tracegrad_pipeline.rules.history import borrowed_calls, conflicting_calls
from tracegrad_pipeline.rules.noise import summarise_noise, with_steadiness
from tracegrad_pipeline.rules.rows import evaluations_by_session, session_rows
from tracegrad_pipeline.rules.scoring import Reading, paired
from tracegrad_pipeline.rules.stopping import live_tool_message
from tracegrad_pipeline.text import trimmed_hash


def compare(
    run: Run,
    experiment: Experiment,
    baselines: Sequence[Trace],
    results: ReplayResults,
    readings: Mapping[str, Reading],
    min_comparable: float,
) -> Comparison:
    """`readings` holds every measure, with the one that decides first."""
    deciding = next(iter(readings))
    conflicts = conflicting_calls(baselines)

    def read(evidence: RunEvidence, sent: str) -> list[SessionRow]:
        expected = Expectation(trimmed_hash(run.baseline), trimmed_hash(sent), conflicts)
        return session_rows(baselines, evidence, expected, deciding, readings)

    primary, control = results.primary, results.control
    rows = read(primary, run.candidate)
    repeat_rows = [read(repeat, run.candidate) for repeat in results.repeats]
    control_rows = read(control, run.baseline) if control else None
    noise = None
    if repeat_rows or control_rows:
        rows = with_steadiness(rows, repeat_rows, control_rows, deciding)
        noise = summarise_noise(rows, control.run.id if control else None)

    def having(outcome: Outcome) -> list[str]:
        return [row.session_id for row in rows if row.outcome == outcome]

    compared = [row for row in rows if row.scores]
    every_row = [row for each in (rows, *repeat_rows, control_rows or []) for row in each]
    reason = _failure_reason(results, every_row, len(compared), len(rows), min_comparable)
    if reason:
        reason += f" To pay for a fresh attempt, once any cause is mended: tracegrad verify --run {run.id} --rerun"
    measures = [_measure(name, reading, compared) for name, reading in readings.items()]
    evaluator_name, _, evaluation = deciding.rpartition("/")
    evaluators = experiment.target.evaluators
    evaluator = next((each for each in evaluators if each.name == evaluator_name), evaluators[0])
    before, after = _headline(primary, evaluator.version_id, evaluation)
    replayed = {replay.baseline_id: replay.result for replay in primary.replays if replay.result}
    result = VerificationResult(
        status="failed" if reason else "partial" if having("failed") else "completed",
        verdict="INCONCLUSIVE" if reason else "REVIEW",
        reason=reason,
        baseline_count=before.count,
        candidate_count=after.count,
        baseline_mean_score=before.mean,
        candidate_mean_score=after.mean,
        baseline_pass_rate=before.pass_rate,
        candidate_pass_rate=after.pass_rate,
        paired=measures[0].paired,
        improved_sessions=having("improved"),
        regressed_sessions=having("regressed"),
        unchanged_sessions=having("unchanged"),
        diverged_sessions=[
            Divergence(session_id=row.session_id, number=row.number, kind=row.kind, detail=row.detail or "")
            for row in rows
            if row.kind
        ],
        replay_failures=[
            ReplayFailure(session_id=row.session_id, number=row.number, error=row.detail or "")
            for row in rows
            if row.outcome == "failed"
        ],
        borrowed_calls=sum(
            borrowed_calls(baseline, replayed[row.session_id])
            for baseline, row in zip(baselines, rows, strict=True)
            if row.scores
        ),
        measures=measures,
        noise=noise,
        baseline_usage=_per_session([row.baseline_usage for row in compared]),
        candidate_usage=_per_session([row.candidate_usage for row in compared]),
        notes=results.notes,
        cohort_version_id=experiment.target.cohort.version_id,
        agent_version_id=experiment.agent.id,
        evaluator_version=evaluator.label,
        baseline_prompt_hash=run.baseline_hash,
        candidate_prompt_hash=run.candidate_hash,
        verification_fingerprint=experiment.fingerprint,
        experiment_run_id=primary.run.id,
    )
    return Comparison(result=result, sessions=rows, excerpts=_excerpts(baselines, replayed, primary, deciding))


def _failure_reason(
    results: ReplayResults, every_row: Sequence[SessionRow], compared: int, total: int, min_comparable: float
) -> str | None:
    if stop := next(iter(results.live_tool_stops), results.primary.stop):
        return stop.message
    if live := next((row for row in every_row if row.kind == "LIVE_TOOL_CALL"), None):
        return live_tool_message(live.number, live.detail)
    if results.primary.run.abandoned:
        return "The experiment run was cancelled."
    needed = needed_sessions(total, min_comparable)
    if compared < needed:
        return f"Only {compared} of {total} sessions could be compared; min_comparable asks for {needed}."
    return None


def _headline(evidence: RunEvidence, evaluator_version_id: str, evaluation: str) -> tuple[Figures, Figures]:
    groups = [
        (group.baseline, group.candidate)
        for group in evidence.aggregates
        if (group.evaluator_version_id, group.name) == (evaluator_version_id, evaluation)
    ]
    # Kitaru keeps one group for each data type that an evaluation has had.
    return max(groups, key=lambda sides: sides[0].count + sides[1].count, default=(Figures(), Figures()))


def _measure(name: str, reading: Reading, compared: Sequence[SessionRow]) -> Measure:
    pairs = {row.session_id: row.scores[name] for row in compared if name in row.scores}
    return Measure(
        name=name,
        lower_is_better=reading.lower_is_better,
        tolerance=reading.tolerance,
        paired=paired(list(pairs.values())),
        improved_sessions=[session for session, pair in pairs.items() if pair.change == "improved"],
        regressed_sessions=[session for session, pair in pairs.items() if pair.change == "regressed"],
        relabelled_sessions=[
            session
            for session, pair in pairs.items()
            if pair.change is None and pair.baseline.value != pair.candidate.value
        ],
    )


def _per_session(usages: Sequence[Usage]) -> PerSession:
    def mean(read: Callable[[Usage], float | None]) -> float | None:
        known = [value for usage in usages if (value := read(usage)) is not None]
        return fmean(known) if known and len(known) == len(usages) else None

    return PerSession(
        tokens=mean(lambda usage: usage.tokens),
        cost=mean(lambda usage: usage.cost),
        tool_calls=mean(lambda usage: usage.tool_calls),
        model_seconds=mean(lambda usage: usage.model_seconds),
    )


def _excerpts(
    baselines: Sequence[Trace], replayed: Mapping[str, Trace], evidence: RunEvidence, measure: str
) -> Excerpts:
    scored = evaluations_by_session(evidence)

    def explanation(trace: Trace | None) -> str | None:
        evaluation = scored[trace.session_id].get(measure) if trace else None
        return evaluation.explanation if evaluation else None

    def excerpt(baseline: Trace, result: Trace | None) -> Excerpt:
        return Excerpt(
            question=baseline.question,
            baseline_answer=baseline.answer,
            candidate_answer=result.answer if result else "",
            baseline_explanation=explanation(baseline),
            candidate_explanation=explanation(result),
        )

    return Excerpts(by_session={each.session_id: excerpt(each, replayed.get(each.session_id)) for each in baselines})
