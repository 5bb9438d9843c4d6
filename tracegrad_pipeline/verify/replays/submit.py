"""The only place that spends."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from threading import Lock

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.messages import plain, refusal, refuse_if_any
from tracegrad_pipeline.model.session import ToolCall
from tracegrad_pipeline.model.trial import Attempt, Dispatch, Label, Note, ReplayRequest, Side
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules.attempts import with_asked
from tracegrad_pipeline.rules.comparability import Pair, missed_calls
from tracegrad_pipeline.rules.plan import Order, Plan
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.store.decisions import log_event
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.latest import Request, save_request
from tracegrad_pipeline.verify import preflight
from tracegrad_pipeline.verify.replays.trials import Trials
from tracegrad_pipeline.verify.validated_cohort import run_spec_problems

# How often one replay is asked for before we give up. Kitaru may answer with one that has since been deleted.
_TRIES = 3
# No plan asks for more of one session and side: ten repeats, a confirmation and a retry.
_MOST_REPLAYS = 20
_SCORED_AT_ONCE = 100
_CHECKS_HOLD_SECONDS = 60


class Submitter:
    def __init__(
        self, backend: VerificationBackend, store: Store, trials: Trials, checked_at: float | None, submitting: Lock
    ) -> None:
        """`checked_at` is when this process made sure of the workers, if it has. Whoever holds the lock stops us."""
        self._submitting = submitting
        self._backend, self._store, self._trials, self._checked_at = backend, store, trials, checked_at
        self._context, self._proposal = trials.context, trials.context.proposal
        self._readiness = trials.context.cohort.readiness
        self._tries: Counter[tuple[Side, str, int]] = Counter()
        self._orders: Counter[Order] = Counter()
        self._ready: set[Side] = set()
        self.scoring_jobs: set[str] = set()
        self.submitted = 0

    def spend(self, plan: Plan, *, whole: bool) -> None:
        """Submit the plan's replays, as one experiment run if `whole`, and its scores. It is safe to repeat."""
        trials = self._trials
        if self._proposal.options.estimate:
            raise refusal("only_an_estimate")
        for tracker in trials.trackers.values():
            tracker.find_orphans()
        if trials.reached_a_tool():
            return
        sides = list(dict.fromkeys(order.side for order in plan.replays))
        self._make_sure(sides)
        save_request(self._store, self._proposal.run.id, Request(id=self.request, kind=self._proposal.kind))
        log_event(self._store, self._proposal.run, None)
        planned_on = {side: trials.trackers[side].run_ids for side in sides}
        for side in sides:
            with self._store.locked(trials.trackers[side].address.key), self._submitting:
                attempt = self._attempt(side)
                sessions = [order.session for order in plan.replays if order.side == side]
                if whole:
                    self._start_run(side, attempt, planned_on[side])
                else:
                    self._start_replays(side, attempt, sessions)
        if plan.scores:
            with self._store.locked(trials.trackers["candidate"].address.key), self._submitting:
                self._start_scoring(plan.scores)

    @property
    def request(self) -> str:
        return self._proposal.resumes or self._proposal.request_id

    def _make_sure(self, sides: Sequence[Side]) -> None:
        """Dagster lets anyone run one asset on its own, days after the checks before it."""
        proposal, evaluators = self._proposal, self._proposal.target.evaluators
        if not sides:
            return refuse_if_any(list(map(plain, self._backend.worker_problems(None, evaluators))))
        if not self._ready and (self._checked_at is None or time.monotonic() - self._checked_at > _CHECKS_HOLD_SECONDS):
            now, then = preflight.check(self._backend, proposal, spending=True), self._readiness
            self._readiness, self._checked_at = now, time.monotonic()
            if any(now.agents[side].run_spec != then.agents[side].run_spec for side in now.agents):
                raise Refusal("The agent version's run spec was edited after preflight. Verify again from the start.")
            refuse_if_any(run_spec_problems(self._trials, now, submitting=True), proposal.run.id)
        agents = self._readiness.agents
        if "baseline" in set(sides) - self._ready and agents["baseline"].id != agents["candidate"].id:
            refuse_if_any(list(map(plain, self._backend.worker_problems(agents["baseline"], evaluators))))
        if not self._ready and not evaluators:
            self._backend.prepare()
        self._ready |= set(sides)
        return None

    def step_begins(self) -> None:
        self._ready = set()

    def per_session(self, side: Side) -> bool:
        """Whether this trial's passes are run a session at a time."""
        assessment, attempt = self._context.assessment, self._trials.trackers[side].attempt
        dispatch = self._context.dispatchers[side].for_a_run
        if (
            dispatch is None
            or assessment.own_history
            or assessment.adapter_unproven
            or self._proposal.options.fail_fast
        ):
            return True
        if attempt is None:
            return False
        scored_alike = all(each.among(attempt.scorings) for each in self._proposal.target.evaluators)
        surplus = len(attempt.scorings) > max(1, len(self._proposal.target.evaluators))
        return attempt.note.per_session or surplus or not scored_alike or attempt.sends != self._backend.sends(dispatch)

    def _open(self, side: Side) -> Attempt:
        tracker = self._trials.trackers[side]
        if tracker.attempt is None:
            note = Note(run_spec=self._readiness.agents[side].run_spec, per_session=self.per_session(side))
            note = self._asked(note) if side == "candidate" else note
            # An experiment that no run fits must fail for anyone who starts one by hand.
            dispatch = self._context.dispatchers[side].for_a_run or Dispatch(needs_extension=True)
            self._backend.open_attempt(
                tracker.address, tracker.number, note, dispatch, self._proposal.target.evaluators
            )
            self._catch_up(side, with_replays=False)
        if tracker.attempt is None:
            raise Refusal("The experiment was deleted as it was made. Run the command again.")
        return tracker.attempt

    def _catch_up(self, side: Side, *, with_replays: bool) -> None:
        tracker = self._trials.trackers[side]
        for listed in self._backend.attempts(tracker.address):
            known = tracker.attempt
            if listed.id == known.id if known else listed.number == tracker.number:
                moved = {"runs": listed.runs} | ({"note": listed.note} if listed.note_is_stored else {})
                tracker.adopt(known.model_copy(update=moved) if known else listed, with_replays=with_replays)

    def _asked(self, note: Note) -> Note:
        proposal, control = self._proposal, self._trials.trackers["baseline"].attempt
        requests = [*note.requests, *([self.request, proposal.request_id] if proposal.options.rerun else [])]
        controls = note.baseline_attempts | ({proposal.address("baseline").key: control.id} if control else {})
        changes = {"requests": list(dict.fromkeys(requests)), "baseline_attempts": controls}
        return with_asked(note, proposal.options).model_copy(update=changes)

    def record_what_is_asked(self) -> None:
        """In Kitaru, so that every checkout reads the attempt with the same repeats and the same control."""
        trials = self._trials
        attempt = trials.trackers["candidate"].attempt
        if attempt and (self._asked(trials.note) != trials.note or not attempt.note_is_stored):
            trials.amend_note(self._asked)

    def _attempt(self, side: Side) -> Attempt:
        attempt = self._open(side)
        self._open("candidate")
        self.record_what_is_asked()
        return attempt

    def _start_run(self, side: Side, attempt: Attempt, known: list[str]) -> None:
        """`known` are the runs that the plan was made on. One that has appeared since is the one that it asks for."""
        tracker, scored = self._trials.trackers[side], self._scores_recordings
        # Whoever saw the same runs sends the same key, so one account's racing requests become one run.
        key = digest(sorted(known))
        self._catch_up(side, with_replays=False)
        for _ in range(_TRIES):
            if tracker.run_ids != known or self.per_session(side):
                break
            started = self._backend.start_run(attempt, tracker.address, score_baselines=scored, key=key)
            self._catch_up(side, with_replays=False)
            self.submitted += started.progress.total * (started.id in tracker.run_ids)
            key = digest([key, started.id])
        else:
            if tracker.run_ids == known:
                raise Refusal("Kitaru keeps answering with an experiment run that it does not list. Try again later.")
        self._trials.watched |= set(tracker.run_ids) - set(known)
        if tracker.run_ids and tracker.attempt and tracker.attempt.note.first_run is None:
            self._trials.amend_note(
                lambda note: note.model_copy(update={"first_run": note.first_run or tracker.run_ids[0]}), side
            )

    @property
    def _scores_recordings(self) -> bool:
        return bool(self._proposal.target.evaluators) and not self._context.assessment.baseline_is_replayed

    def _missed_before(self, side: Side, session: str) -> list[ToolCall]:
        baseline, expected = self._context.checker.baselines[session], self._context.checker.expectations[side]
        earlier = [each for each in self._trials.trackers[side].replays.get(session, []) if each.result]
        pairs = (Pair(baseline, each.result, expected, each.run_id is None) for each in earlier if each.result)
        return [call for pair in pairs for call in missed_calls(pair)]

    def _requests(self, side: Side, attempt: Attempt, sessions: Sequence[str]) -> Iterator[ReplayRequest]:
        dispatcher, baselines = self._context.dispatchers[side], self._context.checker.baselines
        candidate = self._trials.trackers["candidate"].attempt
        missed = {session: self._missed_before(side, session) for session in sessions}
        wanted = [each for each in sessions if dispatcher.needs_recording(baselines[each], again=bool(missed[each]))]
        recordings = {each.trace.session_id: each for each in self._backend.recordings(wanted)}
        for session in sessions:
            line = self._trials.trackers[side].replays.get(session, [])
            ordinal = max([len(line), *((each.ordinal or 0) + 1 for each in line)])
            if self._tries[side, session, ordinal] >= _TRIES or self._orders[Order(side, session)] >= _MOST_REPLAYS:
                raise Refusal(
                    f"Kitaru does not list the replay that was asked for of session {session}. Try again later."
                )
            yield ReplayRequest(
                session=session,
                label=Label(
                    attempt=attempt.id,
                    ordinal=ordinal,
                    request=self.request,
                    rules=dispatcher.answer_rules.rules_hash,
                    for_candidate=candidate.id if candidate and side == "baseline" else None,
                ),
                dispatch=dispatcher.for_session(baselines[session], recordings.get(session), missed[session]),
                score_baseline=self._scores_recordings and side == "candidate" and all(each.void for each in line),
                tries=self._tries[side, session, ordinal],
            )

    def _start_replays(self, side: Side, attempt: Attempt, sessions: Sequence[str]) -> None:
        trials, tracker = self._trials, self._trials.trackers[side]
        if not attempt.note.per_session:
            self._catch_up(side, with_replays=False)
        taken = {each.baseline_id for each in tracker.discover(sessions)}
        if tracker.open_runs or trials.reached_a_tool():
            return
        free = [
            each
            for each in sessions
            if each not in taken and all(replay.settled for replay in tracker.replays.get(each, []))
        ]
        requests = list(self._requests(side, attempt, free))
        started = self._backend.start_replays(
            requests, tracker.address.agent_version_id, self._proposal.target.evaluators
        )
        self._tries.update((side, each.session, each.label.ordinal) for each in requests)
        self._orders.update(Order(side, each.baseline_id) for each in started)
        self.submitted += len(started)
        trials.watched |= {each.id for each in started}
        tracker.take(started)
        # Another account may have submitted the same, or our own request may have arrived twice.
        tracker.discover(free)

    def _start_scoring(self, sessions: Sequence[str]) -> None:
        trials = self._trials
        underway = {each.version_id: self._backend.being_scored(each) for each in self._proposal.target.evaluators}
        trials.read_scores_again(sessions)
        for evaluator in self._proposal.target.evaluators:
            lacking = [each for each in sessions if not any(map(evaluator.gave, trials.scores.get(each, [])))]
            jobs = underway[evaluator.version_id]
            self.scoring_jobs |= {jobs[each] for each in lacking if each in jobs}
            lacking = [each for each in lacking if each not in jobs]
            for start in range(0, len(lacking), _SCORED_AT_ONCE):
                self.scoring_jobs.add(self._backend.start_scoring(lacking[start : start + _SCORED_AT_ONCE], evaluator))
        trials.tried_to_score |= set(sessions)
