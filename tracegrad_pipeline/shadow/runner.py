"""Replaying a batch's samples, three at a time and none twice."""

from contextlib import suppress
from functools import partial

from tracegrad_pipeline.errors import NotFound, Refusal, TracegradError
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.trial import Replay
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.shadow.answers import answer
from tracegrad_pipeline.shadow.batch import IN_FLIGHT, Batch, Effort, Sample, SampleResult
from tracegrad_pipeline.shadow.batch_plan import require_ready, require_still_safe
from tracegrad_pipeline.shadow.grader import Grader
from tracegrad_pipeline.shadow.marks import queue_answers
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.progress import batch_lock, taken_up
from tracegrad_pipeline.shadow.sample_replay import SampleReplay
from tracegrad_pipeline.shadow.stop import (
    NoWorker,
    Stop,
    failure,
    halt,
    read_stop,
    record_stop,
    starting,
    withdraw_queued,
)
from tracegrad_pipeline.shadow.storage import load_batch, save_batch
from tracegrad_pipeline.shadow.templates import variables
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import load_settings
from tracegrad_pipeline.verify.outages import OutageWaiter

_DROPPED = Stop(
    reason="cancelled", detail="One of its replays was cancelled in Kitaru, or expired there, before it ran."
)


def waiter(store: Store, observer: Observer) -> OutageWaiter:
    return OutageWaiter(load_settings(store.root).options(Options()).patience_seconds, observer)


class _Runner:
    def __init__(self, backend: ShadowBackend, store: Store, batch: Batch, observer: Observer) -> None:
        settings = load_settings(store.root)
        self._backend, self._store, self._observer = backend, store, observer
        self.batch = batch
        self._grader = Grader(backend, settings, batch.request.step, store.root, batch.evaluators)
        self._waiter = waiter(store, observer)

    def _open(self, *, started: bool) -> list[Sample]:
        return [each for each in self.batch.samples if each.outcome is None and each.started == started]

    @property
    def _left(self) -> int:
        return sum(each.outcome is None for each in self.batch.samples)

    def _record(self, sample: Sample, **changes: object) -> None:
        self.batch = self.batch.with_sample(sample.session_id, **changes)
        save_batch(self._store, self.batch)

    @property
    def _stop(self) -> Stop | None:
        return read_stop(self._store, self.batch.id)

    def _replays(self, samples: list[Sample]) -> dict[str, Replay]:
        return self._backend.batch_replays(self.batch, [each.session_id for each in samples])

    def _sending(self, sample: Sample) -> SampleReplay:
        recording = next(self._backend.recordings([sample.session_id]), None)
        if recording is None or sample.prompt is None:
            raise NotFound("its session was deleted in Kitaru")
        return SampleReplay(self.batch, sample.prompt, recording)

    def _start(self, sample: Sample) -> None:
        require_still_safe(self._store, self.batch)
        try:
            if not self._replays([sample]):
                dispatch = self._sending(sample).dispatch
                with starting(self._store, self.batch.id):
                    if self._stop:
                        return
                    self._backend.start_replay(self.batch, sample, dispatch)
        except NotFound as error:
            self._record(sample, outcome=SampleResult(grade="unreplayable", reason=str(error)))
        else:
            self._record(sample, started=True)

    def _put_back(self, sample: Sample, replay: Replay) -> bool:
        """A sample may start again only if Kitaru shows that no worker ever had its replay."""
        if not replay.job_id or not replay.settled or replay.result_id:
            return False
        task = self._backend.agent_tasks([replay.job_id]).get(replay.job_id)
        if task is None or not task.withdrawn:
            return False
        self._record(sample, started=False, withdrawn=[*sample.withdrawn, replay.id])
        return True

    def _outcome(self, sample: Sample, replay: Replay | None) -> SampleResult:
        wanted = [sample.session_id, *filter(None, [replay.result_id])] if replay else []
        read = {each.trace.session_id: each for each in self._backend.recordings(wanted)}
        if replay is None or sample.prompt is None or sample.session_id not in read:
            return SampleResult(grade="execution_failed", reason="its replay was deleted in Kitaru")
        sending, result = (
            SampleReplay(self.batch, sample.prompt, read[sample.session_id]),
            read.get(replay.result_id or ""),
        )
        effort = Effort.of(result.trace) if result else Effort()
        failed = SampleResult(grade="execution_failed", result_session_id=replay.result_id, effort=effort)
        if result is None or result.trace.error or not result.trace.finished or replay.status == "canceled":
            reason = (result and result.trace.error) or replay.error or "it was cancelled, or expired"
            refusal = sending.refusal(replay.model_copy(update={"result": result and result.trace}))
            return failed.model_copy(update={"reason": refusal or reason})
        if doubt := sending.unconfirmed(result):
            return failed.model_copy(update={"reason": doubt})
        grader = self._grader
        evaluations = self._backend.stored_evaluations([result.trace.session_id]) if grader.evaluators else []
        recorded = self._backend.executions([sample.session_id]) if grader.step.checks else []
        fault = grader.candidate_failure(result, variables(recorded[0]) if recorded else {}, evaluations)
        return SampleResult(
            grade="deterministic_failed" if fault else "completed",
            reason=fault and " ".join(filter(None, [fault, replay.error])),
            result_session_id=replay.result_id,
            answer=answer(result.output, grader.step),
            checks_passed=not fault if grader.step.checks else None,
            effort=effort,
        )

    def _advance(self) -> bool:
        """Returns False if there is nothing to do but wait."""
        left = self._left
        if self._stop:
            withdraw_queued(self._backend, self.batch)
        else:
            for sample in self._open(started=False)[: max(0, IN_FLIGHT - len(self._open(started=True)))]:
                self._start(sample)
        flying = self._open(started=True)
        replays = self._replays(flying)
        for sample in flying:
            replay = replays.get(sample.session_id)
            if replay and self._put_back(sample, replay):
                # Unless the batch withdrew it, somebody else did, and would not want it ordered again at once.
                record_stop(self._store, self.batch.id, _DROPPED)
            elif replay is None or replay.settled:
                self._record(sample, outcome=self._outcome(sample, replay))
        return self._left < left or not self._open(started=True)

    def _catch_up(self) -> None:
        """With the replays that an earlier process ordered, or withdrew, and did not live to record."""
        unsettled = [each for each in self.batch.samples if each.outcome is None]
        replays = self._replays(unsettled)
        for sample in unsettled:
            if (replay := replays.get(sample.session_id)) and not self._put_back(sample, replay):
                self._record(sample, started=True)
        if self._open(started=False) and not self._stop:
            self._grader.require_commands()
            require_ready(self._backend, self._backend.agent_version(self.batch.agent.id), self.batch.evaluators)
            self._backend.prepare()

    def run(self) -> None:
        self._waiter.retrying(self._catch_up)
        total = len(self.batch.samples)
        while self._left:
            if (stop := self._stop) and not self._open(started=True):
                raise stop.error(self.batch.id)
            self._observer.progress("Samples", total - self._left, total)
            if not self._waiter.retrying(self._advance):
                self._wait()

    def _wait(self) -> None:
        workers = partial(self._backend.worker_problems, self.batch.agent, self.batch.evaluators)
        try:
            self._waiter.until_moved(self._advance, workers, pause=0.1)
        except Refusal as error:
            if type(error) is Refusal:  # Patience's own, for the workers that it gave up on.
                raise NoWorker(str(error)) from error
            raise


def replay_samples(backend: ShadowBackend, store: Store, batch_id: str, observer: Observer) -> Batch:
    with taken_up(store, batch_id):
        batch = load_batch(store, batch_id)
        try:
            require_still_safe(store, batch)
            runner = _Runner(backend, store, batch, observer)
            runner.run()
        except TracegradError as error:
            # Or a worker would run what is queued, hours later and with nobody watching.
            with suppress(TracegradError):
                halt(backend, store, batch_id, failure(error))
            raise
        return runner.batch


def open_queue(backend: ShadowBackend, store: Store, batch_id: str) -> Batch:
    """An investigation's members are fixed, so it is made once every sample has been attempted."""
    with batch_lock(store, batch_id):
        batch = load_batch(store, batch_id)
        if any(sample.outcome is None for sample in batch.samples):
            raise Refusal(f"{batch_id} has samples left to replay. Materialise batch_replays first.")
        queue_id = queue_answers(backend, store, batch) if batch.markable else None
        batch = batch.model_copy(update={"queue_id": queue_id, "finished": True})
        save_batch(store, batch)
    return batch
