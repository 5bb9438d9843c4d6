"""From the outcome of each session to the verdict."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.assessment import CohortAssessment
from tracegrad_pipeline.model.catalog import Target
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.model.options import Options, Reading
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.session import Evaluation, Usage
from tracegrad_pipeline.model.trial import Evidence, Figures, Note
from tracegrad_pipeline.model.verdict import (
    ControlCounts,
    Divergence,
    Excerpts,
    Measure,
    Noise,
    Outcome,
    PerSession,
    Price,
    ReplayFailure,
    SessionRow,
    Steadiness,
    VerificationResult,
)
from tracegrad_pipeline.rules import cost, report_rows
from tracegrad_pipeline.rules.cohort import needed_sessions
from tracegrad_pipeline.rules.cohort_harm import changed_unseen, cohort_drop, lacking_a_fresh_baseline
from tracegrad_pipeline.rules.noise import CONFIRMING
from tracegrad_pipeline.rules.outcomes import Scorer
from tracegrad_pipeline.rules.plan import Order, Policy, retries
from tracegrad_pipeline.rules.scores import mean, paired
from tracegrad_pipeline.rules.session_outcome import SessionOutcome
from tracegrad_pipeline.rules.session_state import ReplayChecker, SessionState

_COMPARED = ("improved", "regressed", "unchanged")


@dataclass(frozen=True)
class Verdict:
    result: VerificationResult
    failure: Finding | None
    notices: list[Finding]
    sessions: list[SessionRow]
    excerpts: Excerpts


def stop_in_force(evidence: Evidence, states: Sequence[SessionState]) -> Finding | None:
    """Why the first pass was left unfinished. A cancellation that came too late to leave it so counts for nothing."""
    attempt = evidence.candidate.attempt
    if attempt is None:
        return None
    cancelled = not attempt.note.per_session and any(run.cancelled for run in attempt.runs[:1])
    stop = (
        attempt.note.stop.finding
        if attempt.note.stop
        else finding("cancelled", fix={"rerun": True})
        if cancelled
        else None
    )

    def unfinished(state: SessionState) -> bool:
        lines = [state.candidate, state.baseline] if state.baseline_is_replayed else [state.candidate]
        return any(
            all(settled.replay.status == "canceled" and settled.unscored for settled in line.settled_replays)
            for line in lines
        )

    wanted = [each for each in states if not each.excluded]
    if stop is None:
        unread = any(not each.candidate.replays or each.candidate.in_flight for each in wanted)
        return finding("unfinished") if unread else None
    return stop if any(map(unfinished, wanted)) else None


def _shortfall(outcomes: Sequence[SessionOutcome], needed: int, *, scored: bool) -> Finding | None:
    if not scored and any(each.state.comparable for each in outcomes):
        return finding("no_evaluator")
    compared = sum(each.shown.outcome in _COMPARED for each in outcomes)
    if compared >= needed:
        return None
    refused = [each.shown.detail for each in outcomes if each.shown.settled and each.shown.settled.replay.refused]
    if refused and compared + len(refused) >= needed:
        return finding("adapter_refused", quote=refused[0] or "")
    return finding("too_few", compared=compared, total=len(outcomes), needed=needed, fix={"rerun": True})


def _figures(scores: Sequence[Evaluation]) -> Figures:
    """As Kitaru defines them: each side by itself, diverged sessions included."""
    return Figures(
        count=len(scores),
        mean=mean([each.score for each in scores if each.score is not None and each.value is None]),
        pass_rate=mean([each.passed for each in scores if each.passed is not None]),
    )


def _headline(
    evidence: Evidence, outcomes: Sequence[SessionOutcome], measure: str, run_id: str | None
) -> tuple[Figures, Figures]:
    settled_replays = [each.shown.settled for each in outcomes if each.shown.settled]
    after = [settled.scores[measure] for settled in settled_replays if measure in settled.scores]
    before = [scores[measure] for each in outcomes if measure in (scores := each.state.reference_scores)]
    one_run = run_id and all(settled.replay.run_id == run_id for settled in settled_replays)
    groups = [
        (group.baseline, group.candidate)
        for group in evidence.aggregates
        if one_run and not outcomes[0].state.baseline_is_replayed
        if any((group.evaluator_version_id, group.name) == (each.evaluator_version_id, each.name) for each in after[:1])
        # Kitaru keeps a group for each data type, and knows nothing of scores that were given afterwards.
        if group.candidate.count == len(after)
    ]
    return groups[0] if groups else (_figures(before), _figures(after))


def _measure(name: str, reading: Reading, sessions: Sequence[SessionRow], *, decides: bool) -> Measure:
    pairs = {row.session_id: row.scores[name] for row in sessions if name in row.scores}
    figures, mean_count, pass_rate_count = paired(list(pairs.values()))
    crashes = [row.session_id for row in sessions if decides and row.outcome == "regressed" and not row.scores]
    return Measure(
        name=name,
        lower_is_better=reading.lower_is_better,
        tolerance=reading.tolerance,
        paired=figures,
        mean_count=mean_count,
        pass_rate_count=pass_rate_count,
        improved_sessions=[session for session, pair in pairs.items() if pair.change == "improved"],
        regressed_sessions=[session for session, pair in pairs.items() if pair.change == "regressed"] + crashes,
        relabelled_sessions=[
            session
            for session, pair in pairs.items()
            if pair.change is None and pair.baseline.value != pair.candidate.value
        ],
    )


def _per_session(usages: Sequence[Usage]) -> PerSession:
    def average(read: Callable[[Usage], float | None]) -> float | None:
        known = [value for usage in usages if (value := read(usage)) is not None]
        return mean(known) if len(known) == len(usages) else None

    return PerSession(
        tokens=average(lambda usage: usage.tokens),
        cost=average(lambda usage: usage.cost),
        tool_calls=average(lambda usage: usage.tool_calls),
        model_seconds=average(lambda usage: usage.model_seconds),
    )


def _noise(asked: Note, outcomes: Sequence[SessionOutcome], sessions: Sequence[SessionRow]) -> Noise | None:
    def having(wanted: Steadiness, outcome: Outcome | None = None) -> list[str]:
        return [row.session_id for row in sessions if row.steadiness == wanted and outcome in (None, row.outcome)]

    firsts = [each.controls[0] for each in outcomes if each.controls] if asked.control else []
    repeats = min(asked.repeat, max(len(each.repeats) for each in outcomes))
    if repeats <= 1 and not firsts and not asked.confirm:
        return None
    moves = Counter(each.outcome for each in firsts if each.deciding)
    run_ids = {each.settled.replay.run_id for each in firsts if each.settled}
    control = ControlCounts(
        experiment_run_id=run_ids.pop() if len(run_ids) == 1 else None,
        compared=moves.total(),
        improved=moves["improved"],
        regressed=moves["regressed"],
    )
    return Noise(
        repeats=max(1, repeats),
        control=control if firsts else None,
        steady_improved_sessions=having("steady", "improved"),
        steady_regressed_sessions=having("steady", "regressed"),
        flaky_sessions=[row.session_id for row in sessions if row.steadiness in ("flaky", "broken_by_replay")],
        unconfirmed_sessions=having("unconfirmed"),
        broken_by_replay_sessions=having("broken_by_replay"),
        confirmed=asked.confirm,
    )


def _notices(asked: Note, outcomes: Sequence[SessionOutcome], stop: Finding | None) -> list[Finding]:
    read = [each for each in outcomes if each.shown.outcome in _COMPARED]
    lacking = {
        "Repeats are": sum(len(each.repeats) < asked.repeat for each in read),
        "Control is": sum(not each.controls for each in read) * asked.control,
        "Confirmation is": sum(each.wanted is not None for each in outcomes),
        "The fresh pass of the baseline is": len(lacking_a_fresh_baseline(outcomes))
        * bool(asked.confirm and cohort_drop(outcomes)),
    }
    found = [finding("left_out", what=what, count=count) for what, count in lacking.items() if count]
    return [*found, *([stop.model_copy(update={"fix": {}})] if stop and found else [])]


class VerdictBuilder:
    """A verdict is a pure function of two trials and the reading rules. This holds what else names the question."""

    def __init__(
        self, run: Run, target: Target, options: Options, assessment: CohortAssessment, checker: ReplayChecker
    ) -> None:
        self._run, self._target, self._options, self._assessment, self._checker = (
            run,
            target,
            options,
            assessment,
            checker,
        )

    def _price(self, orders: Sequence[Order]) -> Price | None:
        expected = cost.estimate(self._checker.baselines, [(order, 1.0) for order in orders], self._assessment)
        return Price(replays=expected.replays, cost=expected.cost) if orders else None

    def verdict(
        self,
        evidence: Evidence,
        states: Sequence[SessionState],
        readings: Mapping[str, Reading],
        fingerprint: str,
        policy: Policy,
        stop: Finding | None,
    ) -> Verdict:
        """`stop` is a live tool, or what left the first pass unfinished. `policy` is that of a retry."""
        run, target, attempt = self._run, self._target, evidence.candidate.attempt
        asked = attempt.note if attempt else Note()
        states = sorted(states, key=lambda each: each.recording.number)
        outcomes = list(map(Scorer(readings, asked).read, states))
        builder = report_rows.RowBuilder(self._checker.expectations["candidate"], next(iter(readings), ""))
        sessions = list(map(builder.row, outcomes))
        needed = needed_sessions(self._assessment.concerned, self._options.min_comparable)
        failure = stop or _shortfall(outcomes, needed, scored=bool(target.evaluators))
        notices = [] if failure else _notices(asked, outcomes, asked.stop and asked.stop.finding)

        def having(outcome: Outcome) -> list[str]:
            return [row.session_id for row in sessions if row.outcome == outcome]

        measures = [
            _measure(name, reading, sessions, decides=not n) for n, (name, reading) in enumerate(readings.items())
        ]
        deciding = next(iter(readings), "")
        evaluators = [
            each for each in target.evaluators if each.name == deciding.rpartition("/")[0]
        ] or target.evaluators
        first_run = attempt.first_pass.id if attempt and attempt.first_pass else None
        before, after = _headline(evidence, outcomes, deciding, first_run)
        noise = _noise(asked, outcomes, sessions) if readings else None
        priced = [row for row in sessions if row.scores or (not readings and row.kind == "NOT_SCORED")]
        remedies = builder.remedies(outcomes)
        fixed = {Order("candidate", session) for remedy in remedies for session in remedy.sessions}
        moved = [] if noise else having("improved") + having("regressed")
        result = VerificationResult(
            status="failed" if failure else "partial" if having("failed") else "completed",
            verdict="INCONCLUSIVE" if failure else "REVIEW",
            reason=failure and word(failure, run_id=run.id),
            baseline_count=before.count,
            candidate_count=after.count,
            baseline_mean_score=before.mean,
            candidate_mean_score=after.mean,
            baseline_pass_rate=before.pass_rate,
            candidate_pass_rate=after.pass_rate,
            paired=measures[0].paired if measures else paired([])[0],
            improved_sessions=having("improved"),
            regressed_sessions=having("regressed"),
            unchanged_sessions=having("unchanged"),
            diverged_sessions=[
                Divergence(session_id=row.session_id, number=row.number, kind=row.kind, detail=row.detail or "")
                for row in sessions
                if row.kind
            ],
            replay_failures=[
                ReplayFailure(session_id=row.session_id, number=row.number, error=row.detail or "")
                for row in sessions
                if row.outcome == "failed"
            ],
            earlier_failures=[failed for each in outcomes for failed in report_rows.earlier_failures(each)],
            unseen_sessions=builder.unseen(outcomes),
            confirmed_unseen_sessions=[each.state.recording.session_id for each in changed_unseen(outcomes)],
            crashed_sessions=[
                each.state.recording.session_id for each in outcomes if any(replay.crashed for replay in each.repeats)
            ],
            cohort_drop=cohort_drop(outcomes) if asked.confirm else None,
            rule_helped_sessions=[row.session_id for row in sessions if row.rule_helped],
            assisted_calls=[call for each in outcomes for call in report_rows.assisted_calls(each)],
            borrowed_calls=sum(map(builder.borrowed_calls, outcomes)),
            behaviour_changes=builder.behaviour_changes(outcomes, sessions),
            remedies=remedies,
            retry_price=self._price(list(fixed | set(retries(states, policy)))),
            confirm_price=self._price([Order(side, session) for session in moved for side in CONFIRMING]),
            measures=measures,
            noise=noise,
            baseline_usage=_per_session([row.baseline_usage for row in priced]),
            candidate_usage=_per_session([row.candidate_usage for row in priced]),
            notes=[word(each) for each in notices],
            cohort_version_id=target.cohort.version_id,
            agent_version_id=target.agent_version_id or "",
            evaluator_version=evaluators[0].label if evaluators else None,
            candidate_model=run.model,
            candidate_agent_version_id=run.agent_version_id,
            baseline_side="replays" if self._assessment.baseline_is_replayed else "recording",
            baseline_prompt_hash=run.baseline_hash,
            candidate_prompt_hash=run.candidate_hash,
            verification_fingerprint=fingerprint,
            experiment_run_id=first_run,
        )
        excerpts = Excerpts(by_session={each.state.recording.session_id: builder.excerpt(each) for each in outcomes})
        return Verdict(result, failure, notices, sessions, excerpts)
