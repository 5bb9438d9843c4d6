"""Where each session stands: its replays on both sides, each with what keeps it from being compared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.session import Evaluation, Trace
from tracegrad_pipeline.model.trial import Attempt, Evidence, Replay, Side, Trial
from tracegrad_pipeline.rules.comparability import (
    Expectation,
    Obstacle,
    assisted_calls,
    exclusion,
    fixable,
    obstacle,
    unlike_baseline_replay,
)
from tracegrad_pipeline.rules.outage import is_outage
from tracegrad_pipeline.rules.tools.answers import ExpectedAnswer

Scores = Mapping[str, Evaluation]
"""By measure."""


@dataclass(frozen=True)
class SettledReplay:
    """A replay that has settled."""

    replay: Replay
    obstacle: Obstacle | None
    scores: Scores
    unscored: tuple[Evaluator, ...] = ()
    """The evaluators that have given nothing for an answer that could be compared."""
    assisted: Sequence[ExpectedAnswer] = ()
    """Its calls that a tool rule answered."""
    outdated: bool = False
    """It missed under other tool rules, where today's have an answer. So it says nothing of a move under these."""
    own: bool = True
    """Of the baseline's replays, false for one that was paid for under another candidate."""

    @property
    def comparable(self) -> bool:
        return self.obstacle is None and not self.unscored

    @property
    def failed(self) -> bool:
        return self.obstacle is not None and self.obstacle.kind is None and not self.replay.refused

    @property
    def crashed(self) -> bool:
        """The agent itself failed."""
        return self.failed and not is_outage(self.replay)


@dataclass(frozen=True)
class ReplayHistory:
    """One session's replays in one trial."""

    replays: Sequence[Replay]
    settled_replays: Sequence[SettledReplay]
    """Without those that were cancelled before they said anything."""

    @property
    def in_flight(self) -> int:
        return sum(not replay.settled for replay in self.replays)

    @property
    def first(self) -> SettledReplay | None:
        """The earliest that can be compared; or else the latest, which says best what is still wrong."""
        usable = (settled for settled in self.settled_replays if settled.obstacle is None)
        return (
            next((settled for settled in self.settled_replays if settled.comparable), None)
            or next(usable, None)
            or next(reversed(self.settled_replays), None)
        )


@dataclass(frozen=True)
class SessionState:
    recording: Trace
    excluded: Obstacle | None
    candidate: ReplayHistory
    baseline: ReplayHistory
    baseline_is_replayed: bool
    recorded_scores: Scores
    recording_unscored: tuple[Evaluator, ...]
    reference: SettledReplay | None = None
    """The replay that stands for the baseline, where the recording cannot."""

    def line(self, side: Side) -> ReplayHistory:
        return self.candidate if side == "candidate" else self.baseline

    @property
    def reference_scores(self) -> Scores:
        if not self.baseline_is_replayed:
            return self.recorded_scores
        return self.reference.scores if self.reference else {}

    @property
    def controls(self) -> Sequence[SettledReplay]:
        """The baseline's replays that show how far it moves by itself."""
        settled_replays, reference = self.baseline.settled_replays, self.reference
        later = (
            settled_replays[settled_replays.index(reference) + 1 :]
            if reference and reference.obstacle is None
            else settled_replays
        )
        return [settled for settled in later if not settled.outdated]

    @property
    def decided(self) -> bool:
        """Its first replays are in."""
        return bool(self.candidate.settled_replays and (self.baseline.settled_replays or not self.baseline_is_replayed))

    @property
    def comparable(self) -> bool:
        sides = [self.candidate.first, self.reference] if self.baseline_is_replayed else [self.candidate.first]
        return all(settled is not None and settled.comparable for settled in sides) and not self.recording_unscored


def _typical(baseline: ReplayHistory, candidate: Attempt | None) -> SettledReplay | None:
    """An applied prompt may have had a lapse that its later replays showed up, and that must not stand for it.

    Only replays from before the candidate's attempt have a say, so the choice never changes. A tie goes to the one that
    passes, which leaves a regression to be seen.
    """
    earlier = [
        settled
        for settled in baseline.settled_replays
        if settled.comparable
        and settled.replay.result
        and (not candidate or settled.replay.result.created < candidate.created)
    ]
    failures = [frozenset(name for name, each in settled.scores.items() if each.passed is False) for settled in earlier]
    commonest = max(failures, key=lambda each: (failures.count(each), -len(each)), default=None)
    return baseline.first if commonest is None else earlier[failures.index(commonest)]


def _wasted_runs(trial: Trial, *, keep_first: bool) -> set[str]:
    """Repeats and controls in which no replay completed. An outage says nothing, so they can be paid for again."""
    runs = trial.attempt.runs if trial.attempt else []
    return {run.id for run in runs[keep_first:] if not run.useful}


def _was_run_for(replay: Replay, candidate: Attempt | None) -> bool:
    """A replay of an experiment run has no label to say so, and then its time does."""
    if candidate is None or replay.for_candidate:
        return candidate is not None and replay.for_candidate == candidate.id
    return replay.created is None or replay.created >= candidate.created


class ReplayChecker:
    """Works out each session's state. It remembers what it found of each replay, so asking again is quick."""

    def __init__(
        self,
        baselines: Sequence[Trace],
        expectations: Mapping[Side, Expectation],
        evaluators: Sequence[Evaluator],
        *,
        baseline_is_replayed: bool,
    ) -> None:
        self.baselines = {baseline.session_id: baseline for baseline in baselines}
        self.expectations, self._baseline_is_replayed = expectations, baseline_is_replayed
        self._evaluators = [(evaluator, evaluator.version_id) for evaluator in evaluators]
        self._obstacles: dict[tuple[str, str | None, bool], Obstacle | None] = {}
        self._assisted: dict[str | None, Sequence[ExpectedAnswer]] = {}

    def obstacle(self, side: Side, replay: Replay) -> Obstacle | None:
        key = (side + replay.id + replay.baseline_id, replay.result_id, replay.answered or replay.settled)
        if key not in self._obstacles:
            self._obstacles[key] = obstacle(self.baselines[replay.baseline_id], replay, self.expectations[side])
        return self._obstacles[key]

    def _assisted_calls(self, side: Side, replay: Replay, found: Obstacle | None) -> Sequence[ExpectedAnswer]:
        if found and found.kind:
            return ()
        if replay.result_id not in self._assisted:
            calls = assisted_calls(self.baselines[replay.baseline_id], replay, self.expectations[side])
            self._assisted[replay.result_id] = tuple(calls)
        return self._assisted[replay.result_id]

    def _is_outdated(self, side: Side, replay: Replay, found: Obstacle | None) -> bool:
        expected = self.expectations[side]
        if found is None or found.kind != "TOOL_HISTORY_MISS" or replay.rules == expected.answer_rules.rules_hash:
            return False
        return fixable(self.baselines[replay.baseline_id], replay, found, expected)

    def _scores(self, evidence: Evidence, session: str | None) -> tuple[Scores, tuple[Evaluator, ...]]:
        found = evidence.scores.get(session or "", [])
        given = {each.evaluator_version_id for each in found}
        return {each.measure: each for each in found}, tuple(each for each, key in self._evaluators if key not in given)

    def _line(
        self, evidence: Evidence, side: Side, session: str, wasted: set[str], against: SettledReplay | None
    ) -> ReplayHistory:
        replays, settled_replays = evidence.trial(side).replays.get(session, []), []
        for replay in replays:
            if replay.settled and not replay.void and (replay.answered or replay.run_id not in wasted):
                found = self.obstacle(side, replay)
                if found is None and against and against.obstacle is None and against.replay.result and replay.result:
                    found = unlike_baseline_replay(against.replay.result, replay.result, self.expectations[side])
                scores, unscored = self._scores(evidence, replay.result_id)
                assisted, outdated = self._assisted_calls(side, replay, found), self._is_outdated(side, replay, found)
                own = _was_run_for(replay, evidence.candidate.attempt)
                settled_replays.append(
                    SettledReplay(replay, found, scores, () if found else unscored, assisted, outdated, own)
                )
        # What Kitaru's own adapter refused cost nothing, and matters only until a replay gets through.
        return ReplayHistory(
            replays, [settled for settled in settled_replays if not settled.replay.refused] or settled_replays
        )

    def states(self, evidence: Evidence, sessions: Sequence[str] | None = None) -> list[SessionState]:
        replayed = self._baseline_is_replayed
        wasted = _wasted_runs(evidence.candidate, keep_first=True) | _wasted_runs(
            evidence.baseline, keep_first=replayed
        )

        def state(recording: Trace) -> SessionState:
            session = recording.session_id
            cause = self.expectations["candidate"].excluded.get(session)
            baseline = self._line(evidence, "baseline", session, wasted, None)
            scores, unscored = self._scores(evidence, session)
            return SessionState(
                recording=recording,
                excluded=cause and exclusion(recording, cause),
                candidate=self._line(
                    evidence, "candidate", session, wasted, baseline.first if recording.imported else None
                ),
                baseline=baseline,
                baseline_is_replayed=replayed,
                recorded_scores=scores,
                recording_unscored=() if replayed else unscored,
                reference=_typical(baseline, evidence.candidate.attempt) if replayed else None,
            )

        return [state(self.baselines[session]) for session in (self.baselines if sessions is None else sessions)]
