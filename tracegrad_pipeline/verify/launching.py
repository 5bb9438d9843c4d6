"""The only place that starts an experiment run."""

from collections.abc import Callable

from tracegrad_pipeline.model.run import Experiment
from tracegrad_pipeline.model.trial import ExperimentRun
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.records import Record, digest
from tracegrad_pipeline.rules.attempts import Attempt, reconcile, renew, split_twins
from tracegrad_pipeline.store.attempt_log import AttemptLog
from tracegrad_pipeline.store.folder import Store


class Order(Record):
    """So many runs of one experiment."""

    experiment: Experiment
    runs: int = 1
    rerun_request: str | None = None
    is_control: bool = False
    """A control is kept for later candidates, and replaced only if it gave nothing."""
    despite_live_tool: bool = False
    """A control that reached a tool would reach it again, so only --rerun replaces that one."""


def _current(order: Order, attempt: Attempt, on_server: list[ExperimentRun]) -> Attempt:
    attempt = reconcile(attempt, on_server, order.runs)
    if order.is_control and (not attempt.dead or (attempt.live_tool_stops and not order.despite_live_tool)):
        return attempt
    return renew(attempt, on_server, order.rerun_request) if order.rerun_request else attempt


def survey(backend: VerificationBackend, store: Store, order: Order) -> Attempt:
    """The attempt as `ensure_run` would find it. Changes nothing."""
    log = AttemptLog(store, order.experiment.fingerprint)
    return _current(order, log.read(), backend.experiment_runs(order.experiment))


def _without_twins(backend: VerificationBackend, experiment: Experiment) -> list[ExperimentRun]:
    runs = backend.experiment_runs(experiment)
    for twin in split_twins(runs)[1]:
        if twin.running:
            backend.cancel_run(twin.id)
    return runs


def ensure_run(
    backend: VerificationBackend,
    store: Store,
    order: Order,
    position: int,
    before_spending: Callable[[], None],
) -> ExperimentRun | None:
    """The attempt's run at `position`, started only if nobody has paid for it yet.

    None when the runs before it leave no reason to start it.
    """
    experiment = order.experiment
    log = AttemptLog(store, experiment.fingerprint)
    with log.locked():
        on_server = _without_twins(backend, experiment)
        attempt = _current(order, log.read(), on_server)
        if attempt.missing(position + 1):
            before_spending()
            attempt = attempt.model_copy(update={"awaiting_repeat": bool(attempt.runs)})
            log.write(attempt)
            on_server = _start(backend, experiment, on_server)
            attempt = reconcile(attempt, on_server, order.runs)
        log.write(attempt)
    return attempt.usable_runs[position] if position < len(attempt.usable_runs) else None


def _start(backend: VerificationBackend, experiment: Experiment, before: list[ExperimentRun]) -> list[ExperimentRun]:
    seen = {run.id for run in before}
    # Whoever saw the same runs sends the same key, so one account's racing requests become one run.
    key = digest(sorted(seen))
    while True:
        started = backend.start_run(experiment, idempotency_key=key)
        after = _without_twins(backend, experiment)
        if any(run.id == started.id for run in after) and started.id not in seen:
            break
        # The server replayed its answer about a run that has since been deleted.
        key = digest([key, started.id])
    rivals = [run for run in after if run.id not in seen and run.number < started.number and not run.abandoned]
    if rivals:
        backend.cancel_run(started.id)
        return [run for run in after if run.id != started.id]
    return after
