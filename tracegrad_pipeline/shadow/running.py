"""Replaying a batch's samples, three at a time and none twice."""

from tracegrad_pipeline.errors import NotFound, Refusal
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.trial import Replay
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.shadow.batch import IN_FLIGHT, Batch, Outcome, Sample
from tracegrad_pipeline.shadow.candidate import answer, unconfirmed
from tracegrad_pipeline.shadow.grading import Grader
from tracegrad_pipeline.shadow.marking import queue_answers
from tracegrad_pipeline.shadow.planning import require_ready, require_still_safe
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.rendering import variables
from tracegrad_pipeline.shadow.storage import load_batch, save_batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import load_settings
from tracegrad_pipeline.verify.waiting import Patience


class _Runner:
    def __init__(self, backend: ShadowBackend, store: Store, batch: Batch, observer: Observer) -> None:
        settings = load_settings(store.root)
        self._backend, self._store, self._observer = backend, store, observer
        self.batch = batch
        self._grader = Grader(backend, settings, batch.request.step, store.root, batch.evaluators)
        self._patience = Patience(settings.options(Options()).patience_seconds, observer)

    def _open(self, *, started: bool) -> list[Sample]:
        return [each for each in self.batch.samples if each.outcome is None and each.started == started]

    @property
    def _left(self) -> int:
        return sum(each.outcome is None for each in self.batch.samples)

    def _record(self, sample: Sample, **changes: object) -> None:
        self.batch = self.batch.with_sample(sample.session_id, **changes)
        save_batch(self._store, self.batch)

    def _replays(self, samples: list[Sample]) -> dict[str, Replay]:
        return self._backend.batch_replays(self.batch, [each.session_id for each in samples]) if samples else {}

    def _start(self, sample: Sample) -> None:
        require_still_safe(self._store, self.batch)
        try:
            if not self._replays([sample]):
                self._backend.start_replay(self.batch, sample)
        except NotFound as error:
            self._record(sample, outcome=Outcome(grade="unreplayable", reason=str(error)))
        else:
            self._record(sample, started=True)

    def _outcome(self, sample: Sample, replay: Replay | None) -> Outcome:
        if replay is None or sample.prompt is None:
            return Outcome(grade="execution_failed", reason="its replay was deleted in Kitaru")
        result = next(self._backend.recordings([replay.result_id] if replay.result_id else []), None)
        failed = Outcome(grade="execution_failed", result_session_id=replay.result_id)
        if result is None or result.trace.error or not result.trace.finished or replay.status == "canceled":
            reason = (result and result.trace.error) or replay.error or "it was cancelled, or expired"
            return failed.model_copy(update={"reason": reason})
        if doubt := unconfirmed(result, sample.prompt, self.batch.request.model, self.batch.source_bucket.model):
            return failed.model_copy(update={"reason": doubt})
        grader = self._grader
        evaluations = self._backend.stored_evaluations([result.trace.session_id]) if grader.evaluators else []
        recorded = self._backend.executions([sample.session_id]) if grader.step.checks else []
        failure = grader.candidate_failure(result, variables(recorded[0]) if recorded else {}, evaluations)
        return Outcome(
            grade="deterministic_failed" if failure else "completed",
            reason=failure and " ".join(filter(None, [failure, replay.error])),
            result_session_id=replay.result_id,
            answer=answer(result.output, grader.step),
            checks_passed=not failure if grader.step.checks else None,
        )

    def _advance(self) -> bool:
        """Returns whether any sample has got its outcome."""
        left = self._left
        for sample in self._open(started=False)[: max(0, IN_FLIGHT - len(self._open(started=True)))]:
            self._start(sample)
        flying = self._open(started=True)
        replays = self._replays(flying)
        for sample in flying:
            replay = replays.get(sample.session_id)
            if replay is None or replay.status not in ("pending", "evaluating"):
                self._record(sample, outcome=self._outcome(sample, replay))
        return self._left < left

    def run(self) -> None:
        waiting = self._open(started=False)
        unrecorded = self._replays(waiting)
        for sample in waiting:
            if sample.session_id in unrecorded:
                self._record(sample, started=True)
        if self._open(started=False):
            require_ready(self._backend, self._backend.agent_version(self.batch.agent.id), self.batch.evaluators)
            self._backend.prepare()
        total = len(self.batch.samples)
        while self._left:
            self._observer.progress("Samples", total - self._left, total)
            if not self._patience.retrying(self._advance):
                self._patience.until_moved(self._advance, self._worker_problems, pause=0.1)

    def _worker_problems(self) -> list[str]:
        return self._backend.worker_problems(self.batch.agent, self.batch.evaluators)


def replay_samples(backend: ShadowBackend, store: Store, batch_id: str, observer: Observer) -> Batch:
    require_still_safe(store, load_batch(store, batch_id))
    # A second process waits here, and then finds the work done.
    with store.locked(f"batch-{batch_id}"):
        runner = _Runner(backend, store, load_batch(store, batch_id), observer)
        runner.run()
        return runner.batch


def open_queue(backend: ShadowBackend, store: Store, batch_id: str) -> Batch:
    """An investigation's members are fixed, so it is made once every sample has been attempted."""
    with store.locked(f"batch-{batch_id}"):
        batch = load_batch(store, batch_id)
        if any(sample.outcome is None for sample in batch.samples):
            raise Refusal(f"{batch_id} has samples left to replay. Materialise batch_replays first.")
        queue_id = queue_answers(backend, store, batch) if batch.markable else None
        batch = batch.model_copy(update={"queue_id": queue_id, "finished": True})
        save_batch(store, batch)
    return batch
