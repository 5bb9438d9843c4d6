"""The steps of one verification, which hand on to each other what they have read.

Dagster can also run one step alone, in a process of its own. Then the step reads again from Kitaru what it needs.
"""

import threading
import time

from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import Refused
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.proposal import Proposal, Readiness, ValidatedCohort
from tracegrad_pipeline.model.trial import Evidence, RequestProgress
from tracegrad_pipeline.model.verdict import Conclusion, Verification
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify import preflight
from tracegrad_pipeline.verify.comparison import conclude
from tracegrad_pipeline.verify.context import VerificationContext
from tracegrad_pipeline.verify.outages import OutageWaiter
from tracegrad_pipeline.verify.proposal.resolve import propose
from tracegrad_pipeline.verify.replays.cancel import cancel_replays
from tracegrad_pipeline.verify.replays.discover import discover
from tracegrad_pipeline.verify.replays.loop import ReplayLoop
from tracegrad_pipeline.verify.replays.trials import Trials
from tracegrad_pipeline.verify.traces import Traces
from tracegrad_pipeline.verify.validated_cohort import validate_cohort

# A short step waits only this long for a server, since a wrong address is likelier there than an outage.
_SHORT_PATIENCE_SECONDS = 15


class VerificationSteps:
    def __init__(
        self, backend: VerificationBackend, store: Store, observer: Observer, checked: Readiness | None = None
    ) -> None:
        """`checked` is a preflight that the front door has just made."""
        self._backend, self.store, self._observer, self._checked = backend, store, observer, checked
        self._checked_at: float | None = None
        self._trials: Trials | None = None
        self._loop: ReplayLoop | None = None
        self._latest: Evidence | None = None
        self._spending: Proposal | None = None
        self._submitting = threading.Lock()
        self.verification: Verification
        """Set once it is concluded."""

    @property
    def spent(self) -> float:
        return self._loop.spent if self._loop else 0.0

    def propose(self, run_id: str, asked: Options, request_id: str) -> Proposal:
        if self._checked:
            return self._checked.proposal
        backend, store, observer = self._backend, self.store, self._observer
        waiter = OutageWaiter(_SHORT_PATIENCE_SECONDS, observer)
        return waiter.retrying(lambda: propose(backend, store, run_id, asked, request_id, observer, may_make=True))

    def preflight(self, proposal: Proposal) -> Readiness:
        waiter = OutageWaiter(min(proposal.options.patience_seconds, _SHORT_PATIENCE_SECONDS), self._observer)
        readiness = self._checked or waiter.retrying(lambda: preflight.check(self._backend, proposal))
        self._checked_at = time.monotonic() if readiness.workers_checked else None
        return readiness

    def validate(self, readiness: Readiness) -> ValidatedCohort:
        waiter = OutageWaiter(readiness.proposal.options.patience_seconds, self._observer)
        cohort, self._trials = waiter.retrying(
            lambda: validate_cohort(self._backend, self.store, readiness, self._observer)
        )
        if self._trials.live_tool and self._trials.trackers["candidate"].attempt is None:
            raise Refused([self._trials.live_tool], run_id=cohort.proposal.run.id)
        return cohort

    def _context(self, cohort: ValidatedCohort) -> VerificationContext:
        return (
            self._trials.context
            if self._trials
            else VerificationContext(cohort, Traces(self._backend, self.store), self.store)
        )

    def _replay_loop(self, cohort: ValidatedCohort, earlier: RequestProgress | None = None) -> ReplayLoop:
        self._spending = cohort.proposal
        if self._loop is None:
            waiter = OutageWaiter(cohort.proposal.options.patience_seconds, self._observer)
            self._trials = self._trials or waiter.retrying(
                lambda: discover(self._backend, self.store, self._context(cohort))
            )
            self._loop = ReplayLoop(
                self._backend, self.store, self._trials, self._observer, self._checked_at, earlier, self._submitting
            )
        return self._loop

    def first_pass(self, cohort: ValidatedCohort) -> RequestProgress:
        return self._replay_loop(cohort).first_pass()

    def results(self, cohort: ValidatedCohort, earlier: RequestProgress) -> Evidence:
        return self._replay_loop(cohort, earlier).results()

    def follow_ups(self, cohort: ValidatedCohort, earlier: Evidence) -> Evidence:
        self._latest = self._replay_loop(cohort, earlier.purchases).follow_ups()
        self._spending = None
        return self._latest

    def conclude(self, cohort: ValidatedCohort, evidence: Evidence) -> Conclusion:
        states = self._trials.states() if self._trials and evidence is self._latest else None
        conclusion = conclude(self._context(cohort), evidence, states)
        self.verification = conclusion.verification
        return conclusion

    def terminate(self, *, for_good: bool = False) -> bool:
        """Cancel what is pending, since nobody will watch it. Returns whether anything could have been.

        With `for_good`, the thread that runs the steps never submits again.
        """
        if for_good:
            self._submitting.acquire()
        proposal, self._spending = self._spending, None
        if proposal:
            self._backend.settle()
            cancel_replays(self._backend, proposal.run, finding("terminated"))
        return proposal is not None

    def redo(self, proposal: Proposal, step: str) -> Readiness | ValidatedCohort | RequestProgress | Evidence:
        """The value of a step that an earlier release stored in another form, worked out again. It spends nothing."""
        readiness = self.preflight(proposal.model_copy(update={"resumes": proposal.request_id}))
        if step == "preflight":
            return readiness
        if step == "experiment_run":
            return RequestProgress()
        cohort = self.validate(readiness)
        return cohort if step == "validated_cohort" or not self._trials else self._trials.evidence()
