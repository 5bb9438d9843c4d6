"""Getting the runs that a plan asks for, one after another.

In turn, not at once: a doomed first run then costs no repeats, and no run queues into Kitaru's start limit.
"""

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.trial import ExperimentRun, ReplayResults, RunEvidence, Stop
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.rules.attempts import Attempt
from tracegrad_pipeline.rules.comparability import obstacle
from tracegrad_pipeline.store.attempt_log import AttemptLog
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify import preflight
from tracegrad_pipeline.verify.launching import Order, ensure_run, survey
from tracegrad_pipeline.verify.validation import ValidatedCohort, assess_cohort
from tracegrad_pipeline.verify.waiting import Patience
from tracegrad_pipeline.verify.watching import Watch


def _recheck(backend: VerificationBackend, store: Store, cohort: ValidatedCohort) -> None:
    """Dagster lets anyone run one asset on its own, days after the checks before it."""
    plan = cohort.plan
    if plan.proposal.options.estimate:
        raise Refusal("This proposal asks only for an estimate. Materialise it again without `estimate`.")
    fresh = preflight.check(backend, store, plan.proposal)
    if fresh.candidate.experiment.fingerprint != plan.candidate.experiment.fingerprint:
        raise Refusal("The agent version's run spec was edited after preflight. Verify again from the start.")
    assess_cohort(backend, store, fresh, cohort.baselines)


def launch(backend: VerificationBackend, store: Store, cohort: ValidatedCohort) -> ExperimentRun:
    run = ensure_run(backend, store, cohort.plan.candidate, 0, lambda: _recheck(backend, store, cohort))
    if run is None:
        raise Refusal("The experiment run vanished as it was made. Run the command again.")
    return run


class _Collector:
    def __init__(self, backend: VerificationBackend, store: Store, cohort: ValidatedCohort, observer: Observer) -> None:
        self._backend, self._store, self._cohort, self._observer = backend, store, cohort, observer
        self._options = cohort.plan.proposal.options
        self._budget = self._options.max_cost
        self.notes: list[str] = []
        self.halted = False

    def watch(self, order: Order, run: ExperimentRun, label: str) -> RunEvidence:
        evidence = Watch(
            self._backend,
            self._store,
            self._cohort,
            order.experiment,
            run,
            label=label,
            budget=self._budget,
            observer=self._observer,
        ).evidence()
        if self._budget is not None and run.running:
            self._budget -= sum(each.result.usage.cost or 0 for each in evidence.replays if each.result)
        self.halted |= not evidence.run.useful or evidence.reached_a_tool
        return evidence

    def hopeless(self, primary: RunEvidence) -> bool:
        """Too little of the first run can be compared for repeats or a control to be worth paying for."""
        expected = self._cohort.expectation(self._cohort.plan.candidate.experiment.prompt)
        baselines = {baseline.session_id: baseline for baseline in self._cohort.baselines}
        comparable = sum(not obstacle(baselines[each.baseline_id], each, expected) for each in primary.replays)
        return comparable < self._cohort.needed

    def extra(self, order: Order, position: int, label: str, *, pay: bool) -> RunEvidence | None:
        """A repeat or the control. Unless `pay`, it is read only if it has been paid for."""
        over_budget = self._budget is not None and self._budget < 0

        def find() -> ExperimentRun | None:
            if pay and not self.halted and not over_budget:
                return ensure_run(self._backend, self._store, order, position, self._recheck)
            paid = survey(self._backend, self._store, order.model_copy(update={"rerun_request": None})).usable_runs
            return next((run for run in paid[position : position + 1] if run.useful), None)

        run = Patience(self._options.patience_seconds, self._observer).retrying(find)
        if run is None:
            if pay and over_budget:
                self.notes.append(f"{label} was not started: recorded spend passed --max-cost.")
            return None
        evidence = self.watch(order, run, label)
        if evidence.run.useful or evidence.reached_a_tool:
            return evidence
        cause = evidence.stop.message if evidence.stop else "It was cancelled, or no replay completed."
        self.notes.append(f"{label} is left out. {cause} The same command pays for another.")
        return None

    def _recheck(self) -> None:
        _recheck(self._backend, self._store, self._cohort)


def _require_current(attempt: Attempt, first: ExperimentRun) -> None:
    if [run.id for run in attempt.runs[:1]] != [first.id]:
        raise Refusal("Another attempt has replaced this experiment run. Verify again from the start, which is free.")


def collect_replays(
    backend: VerificationBackend,
    store: Store,
    cohort: ValidatedCohort,
    first: ExperimentRun,
    observer: Observer,
) -> ReplayResults:
    plan, options = cohort.plan, cohort.plan.proposal.options
    log = AttemptLog(store, plan.candidate.experiment.fingerprint)
    collector = _Collector(backend, store, cohort, observer)
    _require_current(log.read(), first)
    primary = collector.watch(plan.candidate, first, "Candidate")
    attempt = log.read()
    repeats: list[RunEvidence] = []
    control = None
    has_extras = options.repeat > 1 or options.control or len(attempt.runs) > 1 or attempt.controlled
    if has_extras and not attempt.dead and not collector.hopeless(primary):
        _require_current(attempt, first)
        # What an earlier command paid for stays in the report without being asked for again.
        order = plan.candidate.model_copy(update={"rerun_request": None})
        for position in range(1, max(options.repeat, len(attempt.usable_runs))):
            repeat = collector.extra(order, position, f"Repeat {position + 1}", pay=position < options.repeat)
            if repeat is None:
                break
            repeats.append(repeat)
        if (options.control or attempt.controlled) and not log.read().dead:
            control = collector.extra(plan.control, 0, "Control", pay=options.control)
    if control:
        log.update(lambda _: {"controlled": True})
    if control and control.stop and control.reached_a_tool:
        # Remembered here too, so that dropping --control cannot hide it.
        log.record_stop(control.run.id, Stop(cause="live_tool", message=f"In the control: {control.stop.message}"))
    return ReplayResults(
        primary=primary,
        repeats=repeats,
        control=control,
        live_tool_stops=log.read().live_tool_stops,
        notes=collector.notes,
    )
