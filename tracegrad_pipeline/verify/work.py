"""The steps of one verification, which hand on to each other what they have read.

Dagster can also run one step alone, in a process of its own. Then the step reads again from Kitaru what it needs.
"""

import time

from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.proposal import Proposal, Readiness, ValidatedCohort
from tracegrad_pipeline.model.trial import Evidence, Purchases
from tracegrad_pipeline.model.verdict import Conclusion, Verification
from tracegrad_pipeline.model.wording import Refused
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify import preflight
from tracegrad_pipeline.verify.buying import Buyer
from tracegrad_pipeline.verify.cancelling import cancel_replays
from tracegrad_pipeline.verify.concluding import conclude
from tracegrad_pipeline.verify.proposing import propose
from tracegrad_pipeline.verify.question import Question
from tracegrad_pipeline.verify.surveying import survey
from tracegrad_pipeline.verify.traces import Traces
from tracegrad_pipeline.verify.trials import Trials
from tracegrad_pipeline.verify.validation import validate_cohort
from tracegrad_pipeline.verify.waiting import Patience

# A short step waits only this long for a server, since a wrong address is likelier there than an outage.
_SHORT_PATIENCE_SECONDS = 15


class Work:
    def __init__(
        self, backend: VerificationBackend, store: Store, observer: Observer, checked: Readiness | None = None
    ) -> None:
        """`checked` is a preflight that the front door has just made."""
        self._backend, self.store, self._observer, self._checked = backend, store, observer, checked
        self._checked_at: float | None = None
        self._trials: Trials | None = None
        self._buyer: Buyer | None = None
        self._latest: Evidence | None = None
        self._spending: Proposal | None = None
        self.verification: Verification
        """Set once it is concluded."""

    @property
    def spent(self) -> float:
        return self._buyer.spent if self._buyer else 0.0

    def propose(self, run_id: str, asked: Options, request_id: str) -> Proposal:
        if self._checked:
            return self._checked.proposal
        backend, store, observer = self._backend, self.store, self._observer
        patience = Patience(_SHORT_PATIENCE_SECONDS, observer)
        return patience.retrying(lambda: propose(backend, store, run_id, asked, request_id, observer, may_make=True))

    def preflight(self, proposal: Proposal) -> Readiness:
        patience = Patience(min(proposal.options.patience_seconds, _SHORT_PATIENCE_SECONDS), self._observer)
        readiness = self._checked or patience.retrying(lambda: preflight.check(self._backend, proposal))
        self._checked_at = time.monotonic() if readiness.workers_checked else None
        return readiness

    def validate(self, readiness: Readiness) -> ValidatedCohort:
        patience = Patience(readiness.proposal.options.patience_seconds, self._observer)
        cohort, self._trials = patience.retrying(
            lambda: validate_cohort(self._backend, self.store, readiness, self._observer)
        )
        if self._trials.live_tool and self._trials.followers["candidate"].attempt is None:
            raise Refused([self._trials.live_tool], run_id=cohort.proposal.run.id)
        return cohort

    def _question(self, cohort: ValidatedCohort) -> Question:
        return (
            self._trials.question if self._trials else Question(cohort, Traces(self._backend, self.store), self.store)
        )

    def _buying(self, cohort: ValidatedCohort, earlier: Purchases | None = None) -> Buyer:
        self._spending = cohort.proposal
        if self._buyer is None:
            patience = Patience(cohort.proposal.options.patience_seconds, self._observer)
            self._trials = self._trials or patience.retrying(
                lambda: survey(self._backend, self.store, self._question(cohort))
            )
            self._buyer = Buyer(self._backend, self.store, self._trials, self._observer, self._checked_at, earlier)
        return self._buyer

    def first_pass(self, cohort: ValidatedCohort) -> Purchases:
        return self._buying(cohort).first_pass()

    def results(self, cohort: ValidatedCohort, earlier: Purchases) -> Evidence:
        return self._buying(cohort, earlier).results()

    def follow_ups(self, cohort: ValidatedCohort, earlier: Evidence) -> Evidence:
        self._latest = self._buying(cohort, earlier.purchases).follow_ups()
        self._spending = None
        return self._latest

    def conclude(self, cohort: ValidatedCohort, evidence: Evidence) -> Conclusion:
        standings = self._trials.standings() if self._trials and evidence is self._latest else None
        conclusion = conclude(self._question(cohort), evidence, standings)
        self.verification = conclusion.verification
        return conclusion

    def terminate(self) -> bool:
        """Cancel what is pending, since nobody will watch it. Returns whether anything could have been."""
        proposal, self._spending = self._spending, None
        if proposal:
            self._backend.settle()
            cancel_replays(self._backend, proposal.run, finding("terminated"))
        return proposal is not None

    def redo(self, proposal: Proposal, step: str) -> Readiness | ValidatedCohort | Purchases | Evidence:
        """The value of a step that 0.1.0 stored in another form, worked out again. It buys nothing."""
        readiness = self.preflight(proposal.model_copy(update={"resumes": proposal.request_id}))
        if step == "preflight":
            return readiness
        if step == "experiment_run":
            return Purchases()
        cohort = self.validate(readiness)
        return cohort if step == "validated_cohort" or not self._trials else self._trials.evidence()
