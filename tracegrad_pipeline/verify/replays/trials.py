"""Both trials of a verification as Kitaru has them now, with their scores and where each session stands."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.model.trial import RESUMABLE, Aggregate, Attempt, Evidence, Note, Replay, RequestProgress, Side
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules import plan
from tracegrad_pipeline.rules.attempts import with_asked
from tracegrad_pipeline.rules.outcomes import Scorer
from tracegrad_pipeline.rules.scores import counted_scores
from tracegrad_pipeline.rules.session_outcome import SessionOutcome
from tracegrad_pipeline.rules.session_state import SessionState
from tracegrad_pipeline.rules.stop_conditions import SIDES, live_tool
from tracegrad_pipeline.rules.verdict import stop_in_force
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.verify.context import VerificationContext
from tracegrad_pipeline.verify.replays.tracker import TrialTracker


class Trials:
    def __init__(self, backend: VerificationBackend, context: VerificationContext) -> None:
        self._backend, self.context, self._proposal = backend, context, context.proposal
        self.trackers = {side: self._tracker(side) for side in SIDES}
        self.live_tools: dict[Side, Finding] = {}
        self.watched: set[str] = set()
        self.tried_to_score: set[str] = set()
        self.scores: dict[str, list[Evaluation]] = {}
        self._found: dict[str, list[Evaluation]] = {}
        self._unread: set[str] = set()
        self._looked_up: set[str] = set()
        self._aggregates: list[Aggregate] = []
        self._states: dict[str, SessionState] = {}
        self._stale: set[str] = set(context.order)
        self._outcomes: dict[str, SessionOutcome] = {}
        self._scorer: Scorer | None = None
        self._news: list[tuple[Side, Replay]] = []
        self._measures: set[str] = set()

    def _tracker(self, side: Side) -> TrialTracker:
        context, proposal = self.context, self._proposal
        return TrialTracker(
            self._backend, context.traces, proposal.address(side), context.checker.baselines, proposal.run.id
        )

    def read(self, side: Side, attempt: Attempt) -> None:
        tracker = self.trackers[side]
        tracker.adopt(attempt)
        tracker.poll()
        tracker.find_orphans()
        self.absorb()

    def start_afresh(self, side: Side, number: int) -> None:
        self.trackers[side] = self._tracker(side)
        self.trackers[side].number = number
        self.live_tools.pop(side, None)
        self._stale |= set(self.context.order)

    @property
    def note(self) -> Note:
        attempt = self.trackers["candidate"].attempt
        return attempt.note if attempt else Note()

    def set_note(self, side: Side, note: Note) -> None:
        tracker = self.trackers[side]
        tracker.attempt = tracker.attempt and tracker.attempt.model_copy(update={"note": note, "note_is_stored": True})

    def fresh_note(self, side: Side = "candidate") -> Note:
        attempt = self.trackers[side].attempt
        if attempt is None:
            return Note()
        if stored := self._backend.note(attempt.id):
            self.set_note(side, stored)
        return stored or attempt.note

    def amend_note(self, change: Callable[[Note], Note], side: Side = "candidate") -> None:
        if attempt := self.trackers[side].attempt:
            self._backend.save_note(attempt.id, note := change(self.fresh_note(side)))
            self.set_note(side, note)

    @property
    def live_tool(self) -> Finding | None:
        return self.live_tools.get("candidate") or self.live_tools.get("baseline")

    @property
    def in_flight(self) -> bool:
        return any(each.open_runs or each.open_replays for each in self.trackers.values())

    def is_ours(self, replay: Replay) -> bool:
        requests = (self._proposal.request_id, self._proposal.resumes)
        return replay.id in self.watched or (replay.request is not None and replay.request in requests)

    def reached_a_tool(self) -> bool:
        """In any replay of either trial that has been read so far."""
        for side, tracker in self.trackers.items():
            changed, tracker.changed = tracker.changed, []
            for replay in changed:
                self._news.append((side, replay))
                self._stale.add(replay.baseline_id)
                if found := live_tool(replay, side, self.context.checker.baselines[replay.baseline_id].number):
                    self.live_tools.setdefault(side, found)
        return bool(self.live_tools)

    @property
    def has_news(self) -> bool:
        return bool(self._news) or any(tracker.changed for tracker in self.trackers.values())

    def absorb(self) -> list[tuple[Side, Replay]]:
        """The replays that have moved since the last call. It asks Kitaru nothing."""
        self.reached_a_tool()
        news, self._news = self._news, []
        return news

    def _add_scores(self, evaluations: Iterable[Evaluation]) -> None:
        attempt, touched = self.trackers["candidate"].attempt, set()
        for each in evaluations:
            self._found.setdefault(each.session_id, []).append(each)
            touched.add(each.session_id)
        found = (each for session in touched for each in self._found[session])
        counted = counted_scores(
            found, self._proposal.target.evaluators, attempt.created if attempt else datetime.now(UTC)
        )
        self.scores |= counted
        if measures := {each.measure for scores in counted.values() for each in scores} - self._measures:
            self._measures |= measures
            self._scorer = None

    def read_scores(self, sessions: Iterable[str] | None = None) -> None:
        """Of runs that have ended, and then of each settled replay and recording that still lacks one."""
        # Kept until they are read, since the server may fail in between.
        self._unread |= set(self.context.order if sessions is None else sessions)
        for side, tracker in self.trackers.items():
            while tracker.ended_runs:
                first = side == "candidate" and tracker.trial.attempt and tracker.trial.attempt.first_pass
                is_first = bool(first and first.id == tracker.ended_runs[0].id)
                evaluations, aggregates = self._backend.run_scores(tracker.ended_runs[0].id, with_aggregates=is_first)
                self._add_scores(evaluations)
                self._aggregates = aggregates if is_first else self._aggregates
                tracker.ended_runs.pop(0)
                self._stale |= set(self.context.order)
                self._unread |= set(self.context.order)
        lacking: dict[str, str] = {}
        for session in self._unread:
            settled = [
                each for tracker in self.trackers.values() for each in tracker.replays.get(session, []) if each.settled
            ]
            recording = [session] if settled and not self.context.assessment.baseline_is_replayed else []
            for scored in [*recording, *(each.result_id or "" for each in settled if each.answered)]:
                given = {each.evaluator_version_id for each in self.scores.get(scored, [])}
                if len(given) < len(self._proposal.target.evaluators) and scored not in self._looked_up:
                    lacking[scored] = session
        self._add_scores(self._backend.stored_evaluations(list(lacking)))
        self._looked_up |= lacking.keys()
        self._unread = set()
        self._stale |= set(lacking.values())

    def read_scores_again(self, sessions: Iterable[str]) -> None:
        self._looked_up -= set(sessions)
        self.read_scores()

    def evidence(self, progress: RequestProgress | None = None, head: str = "") -> Evidence:
        return Evidence.model_construct(
            **{side: tracker.trial for side, tracker in self.trackers.items()},  # type: ignore[arg-type]
            scores=self.scores,
            aggregates=self._aggregates,
            purchases=progress or RequestProgress(),
            head=head,
        )

    def states(self, sessions: Iterable[str] | None = None) -> list[SessionState]:
        if self._stale:
            for state in self.context.checker.states(self.evidence(), list(self._stale)):
                self._states[state.recording.session_id] = state
            self._stale = set()
        return [self._states[session] for session in (self.context.order if sessions is None else sessions)]

    def outcome(self, state: SessionState) -> SessionOutcome:
        if self._scorer is None:
            self._scorer = Scorer(self.context.readings(self.scores), with_asked(self.note, self._proposal.options))
            self._outcomes = {}
        known = self._outcomes.get(session := state.recording.session_id)
        if known is None or known.state is not state:
            known = self._outcomes[session] = self._scorer.read(state)
        return known

    def _tried_to_score(self, sessions: Sequence[str], *, again: bool) -> bool:
        return self.tried_to_score >= set(sessions) or (not again and self.unscored_key(sessions) in self.note.unscored)

    def unscored_key(self, sessions: Sequence[str]) -> str:
        connections = [each.connection_id for each in self._proposal.target.evaluators]
        return digest([self._proposal.target.grading, connections, sorted(sessions)], 12)

    @property
    def confirming_policy(self) -> plan.Policy:
        """Enough to say which replay a confirmation wants, without a look at the whole cohort."""
        return plan.Policy(self._proposal.options, self.context.needed, outcome=self.outcome)

    def policy(self) -> plan.Policy:
        options, states, needed = self._proposal.options, self.states(), self.context.needed
        stop = stop_in_force(self.evidence(), states)
        refused = sum(bool(each.candidate.first and each.candidate.first.replay.refused) for each in states)
        # What Kitaru's own adapter refused cost nothing, so once the import is changed it is simply asked for again.
        resuming = bool(stop and stop.code in RESUMABLE and stop.code != "unfinished") or bool(
            refused and plan.hopeless(states, needed)
        )
        return plan.Policy(
            options=options,
            needed=needed,
            stopped=bool(stop and stop.code not in RESUMABLE),
            resuming=resuming,
            is_ours=self.is_ours,
            fixable=self.context.fixable,
            outcome=self.outcome,
            tried_to_score=lambda sessions: self._tried_to_score(sessions, again=options.retry or resuming),
        )
