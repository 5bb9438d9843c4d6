"""Following one experiment run: reading each replay as its agent finishes, and cancelling when we must."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

from tracegrad_pipeline.errors import NotFound, Refusal, StoreError
from tracegrad_pipeline.model.run import Experiment
from tracegrad_pipeline.model.session import SessionRef
from tracegrad_pipeline.model.trial import ExperimentRun, Replay, RunEvidence
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.rules.stopping import (
    DOOM_SAMPLE,
    Sentry,
    early_pace_warning,
    expected_comparable,
)
from tracegrad_pipeline.store.attempt_log import AttemptLog
from tracegrad_pipeline.store.cache import Cache
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify.traces import read_traces
from tracegrad_pipeline.verify.validation import ValidatedCohort
from tracegrad_pipeline.verify.waiting import Patience

_WINDOW = 100
_NEARLY_DONE = 40


class Watch:
    def __init__(
        self,
        backend: VerificationBackend,
        store: Store,
        cohort: ValidatedCohort,
        experiment: Experiment,
        run: ExperimentRun,
        *,
        label: str,
        budget: float | None,
        observer: Observer,
    ) -> None:
        self._backend, self._store, self._observer = backend, store, observer
        self._experiment, self._run, self._label = experiment, run, label
        self._proposal = cohort.plan.proposal
        options, baselines = self._proposal.options, cohort.baselines
        self._log = AttemptLog(store, experiment.fingerprint)
        self._patience = Patience(options.patience_seconds, observer)
        self._sentry = Sentry(
            baselines,
            cohort.expectation(experiment.prompt),
            hopeful=set()
            if options.keep_going
            else expected_comparable(baselines, cohort.outlook, options.min_comparable),
            budget=budget,
        )
        self._unseen = dict.fromkeys(baseline.session_id for baseline in baselines)
        self._replays: dict[str, Replay] = {}
        self._stop = self._log.read().stops.get(run.id)
        self._pace_from: tuple[float, int] | None = None
        self._warned = False

    def evidence(self) -> RunEvidence:
        """Returns once the run has ended or been cancelled."""
        cache = Cache(self._store, RunEvidence)
        evidence = cache.get(self._run.id)
        if evidence is None:
            try:
                evidence = self._follow()
            except NotFound as error:
                self._remember(self._run.model_copy(update={"status": "deleted"}))
                raise Refusal(
                    f"Experiment run {self._run.id} was deleted in Kitaru. To pay for a fresh attempt: "
                    f"tracegrad verify --run {self._proposal.run.id} --rerun"
                ) from error
            if evidence.run.ended:
                cache.put(evidence.run.id, evidence)
        self._remember(evidence.run)
        if stop := evidence.stop:
            self._log.record_stop(evidence.run.id, stop)
        return evidence

    def _remember(self, run: ExperimentRun) -> None:
        self._log.update(lambda attempt: {"runs": [run if each.id == run.id else each for each in attempt.runs]})

    def _follow(self) -> RunEvidence:
        while True:
            before = self._run.progress
            self._patience.retrying(self._poll)
            if not self._run.running:
                break
            if self._run.progress != before:
                self._patience.progressed()
            self._warn_of_pace()
            self._patience.require_workers(self._worker_problems)
            time.sleep(self._pause())
        return self._patience.retrying(self._collect)

    def _pause(self) -> float:
        """Short while a cancellation or the end may be near; otherwise the server's time is the workers'."""
        progress = self._run.progress
        urgent = self._sentry.undecided or progress.pending + progress.evaluating <= _NEARLY_DONE
        return min(2.0, max(0.1 if urgent else 0.5, self._patience.idle_seconds / 20))

    def _worker_problems(self) -> list[str]:
        agent = self._experiment.agent if self._run.progress.pending else None
        return self._backend.worker_problems(agent, self._experiment.target.evaluators)

    def _poll(self) -> None:
        self._run = self._backend.experiment_run(self._run.id)
        progress = self._run.progress
        self._observer.progress(f"{self._label}: agents", progress.total - progress.pending, progress.total)
        self._observer.progress(
            f"{self._label}: scores", progress.total - progress.pending - progress.evaluating, progress.total
        )
        # Replays start in order, so those that are done are nearly always in the first window.
        skipped = 0
        while len(self._replays) < progress.total - progress.pending:
            window = list(islice(self._unseen, skipped, skipped + _WINDOW))
            if not window:
                break
            found = self._backend.replays(self._run.id, "past_agent", window)
            self._read(found)
            skipped += len(window) - len(found)
            self._cancel_if_needed()
        known_bad = sum(replay.status in ("failed", "canceled") for replay in self._replays.values())
        # A replay can fail after we have read it, when its evaluator crashes. Early on, that may doom the run.
        if known_bad < progress.failed + progress.canceled and (known_bad < 2 * DOOM_SAMPLE or not self._run.running):
            self._read(self._backend.replays(self._run.id, "unsuccessful"))
        self._cancel_if_needed()

    def _read(self, replays: list[Replay]) -> None:
        replays = [each for each in replays if each.baseline_id in self._unseen or each.baseline_id in self._replays]
        sessions = [SessionRef(id=replay.result_id, changeable=False) for replay in replays if replay.result_id]
        traces = read_traces(self._backend, self._store, sessions)
        for replay in replays:
            traced = replay.model_copy(update={"result": traces.get(replay.result_id or "")})
            self._unseen.pop(replay.baseline_id, None)
            self._replays[replay.baseline_id] = traced
            self._sentry.inspect(traced)

    def _cancel_if_needed(self) -> None:
        stop = self._sentry.verdict(agents_left=self._run.progress.pending) if self._run.running else None
        if stop is None:
            return
        self._stop = stop
        # Recorded first, so that a crash keeps the reason; but nothing may hold up the cancellation.
        with suppress(StoreError, OSError):
            self._log.record_stop(self._run.id, stop)
        self._backend.cancel_run(self._run.id)
        self._observer.notice(stop.message)
        self._poll()

    def _warn_of_pace(self) -> None:
        pending = self._run.progress.pending
        started, pending_then = self._pace_from = self._pace_from or (time.monotonic(), pending)
        warning = early_pace_warning(
            finished=pending_then - pending,
            seconds=time.monotonic() - started,
            pending=pending,
            age=(datetime.now(UTC) - self._run.created).total_seconds(),
            start_limit=self._proposal.options.start_limit_seconds,
        )
        if warning and not self._warned:
            self._warned = True
            self._observer.notice(warning)

    def _collect(self) -> RunEvidence:
        evaluations, aggregates = self._backend.scores(self._run.id)
        scored = {evaluation.session_id for evaluation in evaluations}

        def settled(replay: Replay) -> Replay:
            if replay.status != "evaluating":
                return replay
            done = self._run.ended is not None or replay.result_id in scored
            return replay.model_copy(update={"status": "completed" if done else "canceled"})

        replays = [settled(replay) for replay in self._replays.values()]
        return RunEvidence(
            fingerprint=self._experiment.fingerprint,
            run=self._run,
            replays=replays,
            evaluations=evaluations,
            aggregates=aggregates,
            stop=self._sentry.verdict(agents_left=0) or self._stop,
        )
