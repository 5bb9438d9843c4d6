"""Both trials of a verification as Kitaru has them now, with their scores and where each session stands."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.model.trial import RESUMABLE, Aggregate, Evidence, Note, Purchases, Replay, Side
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules import plan
from tracegrad_pipeline.rules.attempts import with_asked
from tracegrad_pipeline.rules.outcomes import Scorer, SessionOutcome
from tracegrad_pipeline.rules.scoring import counted_scores
from tracegrad_pipeline.rules.standing import Standing
from tracegrad_pipeline.rules.stopping import SIDES, live_tool
from tracegrad_pipeline.rules.verdict import stop_in_force
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.verify.following import Follower
from tracegrad_pipeline.verify.question import Question


class Trials:
    def __init__(self, backend: VerificationBackend, question: Question) -> None:
        self._backend, self.question, self._proposal = backend, question, question.proposal
        self.followers = {side: self._follower(side) for side in SIDES}
        self.live_tools: dict[Side, Finding] = {}
        self.watched: set[str] = set()
        self.tried_to_score: set[str] = set()
        self.scores: dict[str, list[Evaluation]] = {}
        self._found: dict[str, list[Evaluation]] = {}
        self._unread: set[str] = set()
        self._looked_up: set[str] = set()
        self._aggregates: list[Aggregate] = []
        self._standings: dict[str, Standing] = {}
        self._stale: set[str] = set(question.order)
        self._outcomes: dict[str, SessionOutcome] = {}
        self._scorer: Scorer | None = None
        self._news: list[tuple[Side, Replay]] = []
        self._measures: set[str] = set()

    def _follower(self, side: Side) -> Follower:
        question, proposal = self.question, self._proposal
        return Follower(
            self._backend, question.traces, proposal.address(side), question.judge.baselines, proposal.run.id
        )

    def start_afresh(self, side: Side, number: int) -> None:
        self.followers[side] = self._follower(side)
        self.followers[side].number = number
        self.live_tools.pop(side, None)
        self._stale |= set(self.question.order)

    @property
    def note(self) -> Note:
        attempt = self.followers["candidate"].attempt
        return attempt.note if attempt else Note()

    def set_note(self, side: Side, note: Note) -> None:
        follower = self.followers[side]
        follower.attempt = follower.attempt and follower.attempt.model_copy(update={"note": note})

    def fresh_note(self, side: Side = "candidate") -> Note:
        attempt = self.followers[side].attempt
        if attempt is None:
            return Note()
        stored = self._backend.note(attempt.id)
        # What has been worked out about an experiment of 0.1.0 holds until somebody writes it down.
        self.set_note(side, attempt.note if stored == Note() else stored)
        return attempt.note if stored == Note() else stored

    def amend_note(self, change: Callable[[Note], Note], side: Side = "candidate") -> None:
        if attempt := self.followers[side].attempt:
            self.set_note(side, note := change(self.fresh_note(side)))
            self._backend.save_note(attempt.id, note)

    @property
    def live_tool(self) -> Finding | None:
        return self.live_tools.get("candidate") or self.live_tools.get("baseline")

    @property
    def in_flight(self) -> bool:
        return any(each.open_runs or each.open_replays for each in self.followers.values())

    def is_ours(self, replay: Replay) -> bool:
        requests = (self._proposal.request_id, self._proposal.resumes)
        return replay.id in self.watched or (replay.request is not None and replay.request in requests)

    def reached_a_tool(self) -> bool:
        """In any replay of either trial that has been read so far."""
        for side, follower in self.followers.items():
            changed, follower.changed = follower.changed, []
            for replay in changed:
                self._news.append((side, replay))
                self._stale.add(replay.baseline_id)
                if found := live_tool(replay, side, self.question.judge.baselines[replay.baseline_id].number):
                    self.live_tools.setdefault(side, found)
        return bool(self.live_tools)

    @property
    def has_news(self) -> bool:
        return bool(self._news) or any(follower.changed for follower in self.followers.values())

    def absorb(self) -> list[tuple[Side, Replay]]:
        """The replays that have moved since the last call. It asks Kitaru nothing."""
        self.reached_a_tool()
        news, self._news = self._news, []
        return news

    def _add_scores(self, evaluations: Iterable[Evaluation]) -> None:
        attempt, touched = self.followers["candidate"].attempt, set()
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
        self._unread |= set(self.question.order if sessions is None else sessions)
        for side, follower in self.followers.items():
            while follower.ended_runs:
                first = side == "candidate" and follower.trial.attempt and follower.trial.attempt.first_pass
                is_first = bool(first and first.id == follower.ended_runs[0].id)
                evaluations, aggregates = self._backend.run_scores(follower.ended_runs[0].id, with_aggregates=is_first)
                self._add_scores(evaluations)
                self._aggregates = aggregates if is_first else self._aggregates
                follower.ended_runs.pop(0)
                self._stale |= set(self.question.order)
                self._unread |= set(self.question.order)
        lacking: dict[str, str] = {}
        for session in self._unread:
            settled = [
                each
                for follower in self.followers.values()
                for each in follower.replays.get(session, [])
                if each.settled
            ]
            recording = [session] if settled and not self.question.prospects.baseline_is_replayed else []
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

    def evidence(self, purchases: Purchases | None = None, head: str = "") -> Evidence:
        return Evidence.model_construct(
            **{side: follower.trial for side, follower in self.followers.items()},  # type: ignore[arg-type]
            scores=self.scores,
            aggregates=self._aggregates,
            purchases=purchases or Purchases(),
            head=head,
        )

    def standings(self, sessions: Iterable[str] | None = None) -> list[Standing]:
        if self._stale:
            for standing in self.question.judge.standings(self.evidence(), list(self._stale)):
                self._standings[standing.recording.session_id] = standing
            self._stale = set()
        return [self._standings[session] for session in (self.question.order if sessions is None else sessions)]

    def outcome(self, standing: Standing) -> SessionOutcome:
        if self._scorer is None:
            self._scorer = Scorer(self.question.readings(self.scores), with_asked(self.note, self._proposal.options))
            self._outcomes = {}
        known = self._outcomes.get(session := standing.recording.session_id)
        if known is None or known.standing is not standing:
            known = self._outcomes[session] = self._scorer.read(standing)
        return known

    def _tried_to_score(self, sessions: Sequence[str], *, again: bool) -> bool:
        return self.tried_to_score >= set(sessions) or (not again and self.unscored_key(sessions) in self.note.unscored)

    def unscored_key(self, sessions: Sequence[str]) -> str:
        connections = [each.connection_id for each in self._proposal.target.evaluators]
        return digest([self._proposal.target.grading, connections, sorted(sessions)], 12)

    @property
    def confirming_policy(self) -> plan.Policy:
        """Enough to say which replay a confirmation wants, without a look at the whole cohort."""
        return plan.Policy(self._proposal.options, self.question.needed, outcome=self.outcome)

    def policy(self) -> plan.Policy:
        options, standings, needed = self._proposal.options, self.standings(), self.question.needed
        stop = stop_in_force(self.evidence(), standings)
        refused = sum(bool(each.candidate.first and each.candidate.first.replay.refused) for each in standings)
        # What Kitaru's own adapter refused cost nothing, so once the import is changed it is simply asked for again.
        resuming = bool(stop and stop.code in RESUMABLE and stop.code != "unfinished") or bool(
            refused and plan.hopeless(standings, needed)
        )
        return plan.Policy(
            options=options,
            needed=needed,
            stopped=bool(stop and stop.code not in RESUMABLE),
            resuming=resuming,
            is_ours=self.is_ours,
            mendable=self.question.mendable,
            outcome=self.outcome,
            tried_to_score=lambda sessions: self._tried_to_score(sessions, again=options.retry or resuming),
        )
