"""The loop that follows the plan: it submits, watches each replay as its agent finishes, and stops when it must."""

import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, auto
from itertools import islice
from threading import Lock

from tracegrad_pipeline.errors import StoreError
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.trial import Evidence, Replay, RequestProgress, Side, Stop
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.rules import plan
from tracegrad_pipeline.rules.fail_on import sure_to_trip
from tracegrad_pipeline.rules.stop_conditions import Tripwire, early_pace_warning, hopeful_sessions
from tracegrad_pipeline.store.decisions import log_event
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify.cached_verdict import head_of
from tracegrad_pipeline.verify.outages import OutageWaiter
from tracegrad_pipeline.verify.replays.submit import Submitter
from tracegrad_pipeline.verify.replays.trials import Trials
from tracegrad_pipeline.verify.replays.wave_size import Pace

_NEARLY_DONE = 40
_SLOW_CHECK_SECONDS = 5
_OWNERS_HEAD_START_SECONDS = 2
_LABELS: dict[Side, str] = {"candidate": "Candidate", "baseline": "Baseline"}


class _Step(Enum):
    FIRST_PASS = auto()
    WATCH = auto()
    FOLLOW_UP = auto()


class ReplayLoop:
    def __init__(
        self,
        backend: VerificationBackend,
        store: Store,
        trials: Trials,
        observer: Observer,
        checked_at: float | None,
        earlier: RequestProgress | None,
        submitting: Lock,
    ) -> None:
        """`earlier` is from a step of the same request that another process ran."""
        self._backend, self._store, self._trials, self._observer = backend, store, trials, observer
        context = self._context = trials.context
        options = self._options = context.proposal.options
        self._submitter = Submitter(backend, store, trials, checked_at, submitting)
        self._waiter, self._pace = (
            OutageWaiter(options.patience_seconds, observer),
            Pace(context.cohort.baselines, options),
        )
        hopeful = set() if options.keep_going else hopeful_sessions(context.order, context.assessment, context.needed)
        self._tripwire = Tripwire(hopeful, options.max_cost)
        self._queue: deque[plan.Order] = deque()
        self._stop_at_start, self._halted = trials.note.stop, bool(earlier and earlier.halted)
        self._stops: list[Finding] = []
        trials.watched |= set(earlier.watched if earlier else ())
        self._settled, self._proven = 0, not context.assessment.adapter_unproven
        self._reused = sum(len(each.line(side).settled_replays) for each in trials.states() for side in trials.trackers)
        self._began = self._checked = time.monotonic()
        self._pace_from: tuple[float, int] | None = None
        self._may_trip, self._warned = options.fail_fast, False
        for side, tracker in trials.trackers.items():
            trials.watched |= {run.id for run in tracker.open_runs} | {each.id for each in tracker.open_replays}
            self._observe(
                [(side, each) for line in [*tracker.replays.values(), tracker.abandoned.values()] for each in line]
            )

    def first_pass(self) -> RequestProgress:
        """Returns once it is all ordered, or with `fail_fast` once its first wave is."""
        self._follow(_Step.FIRST_PASS)
        return self._progress()

    def results(self) -> Evidence:
        self._follow(_Step.WATCH)
        return self._trials.evidence(self._progress())

    def follow_ups(self) -> Evidence:
        self._follow(_Step.FOLLOW_UP)
        self._waiter.retrying(self._submitter.record_what_is_asked)
        head = self._waiter.retrying(lambda: head_of(self._backend, self._context.proposal))
        return self._trials.evidence(self._progress(), head)

    @property
    def spent(self) -> float:
        return self._tripwire.spent

    def _progress(self) -> RequestProgress:
        attempt = self._trials.trackers["candidate"].trial.attempt
        watched = sorted(self._trials.watched)
        return RequestProgress(
            watched=watched, bought=self._submitter.submitted, reused=self._reused, halted=self._halted, attempt=attempt
        )

    def _follow(self, step: _Step) -> None:
        self._submitter.step_begins()
        self._queue.clear()
        if self._trials.in_flight:
            log_event(self._store, self._context.proposal.run, None)
        while not self._waiter.retrying(lambda: self._advance(step)):
            self._waiter.until_moved(self._moved, self._worker_problems, pause=self._pause())

    def _advance(self, step: _Step) -> bool:
        """Act on what is known. Returns whether the step is over."""
        trials = self._trials
        self._react()
        while (
            step is not _Step.WATCH
            and not self._halted
            and not self._submitter.scoring_jobs
            and self._submit_next(step)
        ):
            self._react()
            if step is _Step.FIRST_PASS and self._options.fail_fast:
                return True
        if step is _Step.FIRST_PASS:
            return self._halted or not (self._queue or plan.first_pass(trials.states(), trials.policy()))
        if trials.in_flight or self._submitter.scoring_jobs or (self._queue and not self._halted):
            return False
        for tracker in trials.trackers.values():
            tracker.find_orphans()
        self._react()
        return True

    def _moved(self) -> bool:
        trials, submitter = self._trials, self._submitter
        before = [tracker.open_runs for tracker in trials.trackers.values()]
        slow_checks = time.monotonic() - self._checked > _SLOW_CHECK_SECONDS
        for tracker in trials.trackers.values():
            tracker.poll(promptly=True)
            if slow_checks:
                tracker.find_orphans()
                tracker.queued()
                self._checked = time.monotonic()
        self._show_progress()
        if submitter.scoring_jobs and not {"pending", "running"} & set(
            self._backend.job_states(list(submitter.scoring_jobs)).values()
        ):
            self._scored()
            return True
        has_news = trials.has_news or before != [tracker.open_runs for tracker in trials.trackers.values()]
        return has_news or not (trials.in_flight or submitter.scoring_jobs) or bool(self._queue and self._room())

    def _scored(self) -> None:
        trials = self._trials
        trials.read_scores_again(trials.tried_to_score)
        if left := plan.unscored(trials.states(), again=False):
            key = trials.unscored_key(left)
            trials.amend_note(lambda note: note.model_copy(update={"unscored": [*note.unscored[-9:], key]}))
        self._submitter.scoring_jobs.clear()

    def _observe(self, moved: list[tuple[Side, Replay]], *, news: bool = False) -> None:
        trials = self._trials
        for side, replay in (each for each in moved if each[1].status != "pending" and trials.is_ours(each[1])):
            if replay.result:
                self._tripwire.charge(replay.result)
                self._proven = True
            line = [each.id for each in trials.trackers[side].replays.get(replay.baseline_id, [])]
            if (
                replay.id in line
                and replay.result_id not in trials.trackers[side].abandoned
                and replay.id in trials.watched
            ):
                self._tripwire.observe(
                    side, line.index(replay.id), replay, self._context.checker.obstacle(side, replay)
                )
                self._settled += news and replay.settled

    def _react(self) -> None:
        """Take in what has moved, and stop if anything says so."""
        trials = self._trials
        moved = trials.absorb()
        self._observe(moved, news=True)
        if trials.live_tool:
            self._stop(trials.live_tool)
        for tracker in trials.trackers.values():
            runs, jobs = tracker.surplus
            self._cancel(runs, jobs)
        if self._agents_left and (found := self._tripwire.stop()):
            self._stop(found)
        settled = list(dict.fromkeys(replay.baseline_id for _, replay in moved if replay.settled))
        trials.read_scores(settled)
        ours = [
            replay
            for side, replay in moved
            if replay.id in trials.watched and replay in trials.trackers[side].replays.get(replay.baseline_id, [])
        ]
        if not self._proven and (
            blank := next((each for each in ours if each.settled and not each.void and not each.refused), None)
        ):
            self._stop(finding("adapter_missing", quote=blank.error or "no error", fix={"rerun": True}))
        if any(replay.status == "canceled" and replay.run_id is None for replay in ours):
            self._stop(finding("cancelled", fix={"rerun": True}), unless_stopped=True)
        # A run that was cancelled or gave nothing is not started again by the request that saw it so.
        attempts = [each.trial.attempt for each in trials.trackers.values()]
        spoilt = [run for each in attempts if each for run in each.runs if run.id in trials.watched and not run.useful]
        first = attempts[0] and attempts[0].runs[:1]
        self._halted |= any(run.cancelled or [run] != first for run in spoilt)
        if self._options.fail_fast and not self._halted:
            self._fail_fast(settled)

    def _fail_fast(self, settled: list[str]) -> None:
        trials = self._trials
        moved = trials.states(settled)
        if self._queue:
            self._queue.extendleft(
                order for order in plan.confirming(moved, trials.confirming_policy) if order not in self._queue
            )
        self._may_trip |= any(
            trials.outcome(each).shown.outcome not in ("improved", "unchanged")
            or len(trials.outcome(each).shown.pairs) > 1
            for each in moved
            if each.decided
        )
        if self._may_trip:
            self._may_trip = False
            wanted = [each for each in trials.states() if not each.excluded]
            decided = [trials.outcome(each) for each in wanted if each.decided]
            rule = sure_to_trip(self._options, decided, len(wanted)) if len(decided) < len(wanted) else None
            if rule:
                self._stop(finding("failed_fast", rule=rule.text))

    @property
    def _agents_left(self) -> int:
        return sum(tracker.agents_left for tracker in self._trials.trackers.values())

    def _cancel(self, runs: list[str], jobs: list[str]) -> None:
        for run_id in runs:
            self._backend.cancel_run(run_id)
        self._backend.cancel_jobs(jobs)

    def _stop(self, found: Finding, *, unless_stopped: bool = False) -> None:
        trials = self._trials
        if found is trials.live_tool:
            # The gate is shut first, so that it stays shut whatever becomes of us. Nothing may hold up the cancelling.
            with suppress(StoreError, OSError):
                log_event(self._store, self._context.proposal.run, None, reached_a_tool=True)
        runs = [run.id for each in trials.trackers.values() for run in each.open_runs if run.running]
        jobs = [replay.job_id or "" for each in trials.trackers.values() for replay in each.open_replays]
        if self._halted and found in self._stops and not runs:
            return
        self._cancel(runs, jobs)
        others = trials.fresh_note().stop not in (None, self._stop_at_start)
        if found is not trials.live_tool and not (unless_stopped and others):
            trials.amend_note(lambda note: note.model_copy(update={"stop": Stop(finding=found, at=datetime.now(UTC))}))
        if not self._halted and not unless_stopped and (runs or jobs or self._queue):
            self._observer.notice(found)
        self._halted = True
        self._stops.append(found)
        self._queue.clear()

    def _room(self) -> int:
        trials, trackers = self._trials, self._trials.trackers.values()
        flying = [replay for each in trackers for replay in each.open_replays]
        if not self._proven:
            return 0 if flying else 1
        attempt = trials.trackers["candidate"].attempt
        # Idempotency keys are an account's own, so between accounts the one that opened the attempt goes first.
        if attempt and attempt.owner_id != self._context.cohort.readiness.account_id:
            early = time.monotonic() - self._began < _OWNERS_HEAD_START_SECONDS
            if early or any(each.request != self._submitter.request for each in flying):
                return 0
        queued = sum(each.queued() for each in trackers if each.open_replays)
        return self._pace.room(
            queued=queued, in_flight=len(flying), settled=self._settled, cautious=self._tripwire.undecided
        )

    def _submit_next(self, step: _Step) -> bool:
        """One submission, if there is one to make now. Returns whether there was."""
        trials, whole = self._trials, False
        if any(tracker.open_runs for tracker in trials.trackers.values()):
            return False
        if not self._queue:
            wanted = plan.plan(trials.states(), trials.policy())
            if step is _Step.FIRST_PASS and not wanted.first_pass:
                return False
            if wanted.scores:
                self._submitter.spend(wanted, whole=False)
                return True
            side = wanted.replays[0].side if wanted.replays else None
            everyone = sum(order.side == side for order in wanted.replays) == self._context.assessment.usable
            whole = bool(side and wanted.whole_pass and everyone and not self._submitter.per_session(side))
            if whole and trials.in_flight:
                return False
            self._queue.extend(order for order in wanted.replays if not whole or order.side == side)
        room = self._queue and (len(self._queue) if whole else self._room())
        if not room:
            return False
        if found := self._tripwire.stop():
            self._stop(found)
        elif trials.fresh_note().stop not in (None, self._stop_at_start):
            self._stop(finding("cancelled", fix={"rerun": True}), unless_stopped=True)
        else:
            orders = list(islice(self._queue, room))
            try:
                self._submitter.spend(plan.Plan(orders), whole=whole)
            except BaseException:
                self._queue.clear()
                raise
            for _ in orders:
                self._queue.popleft()
        return True

    def _pause(self) -> float:
        """Short while a submission, a cancellation or the end may be near. Otherwise the workers need the server."""
        runs = [run.progress for each in self._trials.trackers.values() for run in each.open_runs]
        far = sum(each.pending + each.evaluating for each in runs) > _NEARLY_DONE
        return 0.5 if far and not self._tripwire.undecided else 0.1

    def _worker_problems(self) -> list[str]:
        """Kitaru ends a cancelled task by itself, so that needs no worker."""
        waiting = [side for side, tracker in self._trials.trackers.items() if tracker.agents_left]
        agent = self._context.cohort.readiness.agents[waiting[0]] if waiting else None
        return [] if self._stops else self._backend.worker_problems(agent, self._context.proposal.target.evaluators)

    def _show_progress(self) -> None:
        for side, tracker in self._trials.trackers.items():
            for run in tracker.open_runs:
                progress, label = run.progress, f"{_LABELS[side]}, run {run.number}"
                self._observer.progress(f"{label}: agents", progress.total - progress.pending, progress.total)
                self._observer.progress(
                    f"{label}: scores", progress.total - progress.pending - progress.evaluating, progress.total
                )
                self._warn_of_pace(progress.pending, run.created)
        flying = sum(len(tracker.open_replays) for tracker in self._trials.trackers.values())
        if flying:
            self._observer.progress("Replays", self._settled, self._settled + flying + len(self._queue))

    def _warn_of_pace(self, pending: int, created: datetime) -> None:
        started, pending_then = self._pace_from = self._pace_from or (time.monotonic(), pending)
        warning = early_pace_warning(
            finished=pending_then - pending,
            seconds=time.monotonic() - started,
            pending=pending,
            age=(datetime.now(UTC) - created).total_seconds(),
            start_limit=self._options.start_limit_seconds,
        )
        if warning and not self._warned:
            self._warned = True
            self._observer.notice(warning)
