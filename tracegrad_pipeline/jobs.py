"""Making runs and verifying them, for the command line and the Python API alike."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.model.assessment import Estimate
from tracegrad_pipeline.model.messages import refuse_if_any
from tracegrad_pipeline.model.options import SELECTION, Options
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.latest import note_verified
from tracegrad_pipeline.verify import preflight
from tracegrad_pipeline.verify.cached_verdict import cached_verdict
from tracegrad_pipeline.verify.proposal import resolve
from tracegrad_pipeline.verify.proposal.known_names import cohort_reference

if TYPE_CHECKING:
    from tracegrad_pipeline.assets.execution import Execution
    from tracegrad_pipeline.verify.steps import VerificationSteps

# Dagster and the rules are imported where they are needed, so that a refusal or a finished run never waits for them.


@dataclass(frozen=True)
class VerifiedChange:
    proposal: Proposal
    verification: Verification


@dataclass
class Jobs:
    backend: KitaruBackend
    store: Store
    observer: Observer
    _execution: "Execution | None" = None
    _limited: "VerificationSteps | None" = None
    """The verification that is spending under a limit on cost."""

    def interrupt(self) -> bool:
        """For a process that is about to exit. Returns whether replays were cancelled, as nobody would limit them."""
        try:
            return self._limited is not None and self._limited.terminate(for_good=True)
        finally:
            if self._execution:
                self._execution.mark_cancelled()

    def _on_one_cohort(self, changes: Sequence[Options], run_of: Callable[[Options], str]) -> list[str]:
        """The first run settles which of an agent's last sessions all of them are tried on."""
        first = run_of(changes[0])
        run = self.store.run(first) if changes[1:] else None
        same = {"cohort": cohort_reference(self.backend, run.target)} if run and run.target else {}
        others = (each.model_dump(exclude_unset=True, exclude=SELECTION) | same for each in changes[1:])
        return list(dict.fromkeys([first, *(run_of(Options.model_validate(each)) for each in others)]))

    def make_runs(self, changes: Sequence[Options]) -> list[Run]:
        made = self._on_one_cohort(
            changes, lambda each: resolve.create_run(self.backend, self.store, each, self.observer, changes[1:]).id
        )
        runs = list(filter(None, map(self.store.run, made)))
        if gated := [run.id for run in runs if run.target]:
            from tracegrad_pipeline.assets.execution import register_partitions
            from tracegrad_pipeline.assets.wiring import RUNS

            register_partitions(self.store, {RUNS: gated})
        return runs

    def _proposals(self, run_id: str | None, changes: Sequence[Options]) -> list[Proposal]:
        backend, store, observer = self.backend, self.store, self.observer
        run_ids = self._on_one_cohort(
            changes, lambda each: resolve.find_run(backend, store, run_id, each, observer, changes[1:])
        )
        # A run that is named must be the one that the other options describe.
        asked = changes[0].model_copy(update={"evaluator": []}) if run_id else changes[0].of_a_made_run()
        return [
            resolve.propose(backend, store, each, asked, str(uuid.uuid4()), observer, may_make=False)
            for each in run_ids
        ]

    def _estimate(self, proposals: Sequence[Proposal], observer: Observer) -> Estimate:
        from tracegrad_pipeline.rules.cost import combined
        from tracegrad_pipeline.verify.steps import VerificationSteps

        all_steps = [(VerificationSteps(self.backend, self.store, observer), each) for each in proposals]
        return combined(
            [found for steps, each in all_steps if (found := steps.validate(steps.preflight(each)).estimate)]
        )

    def estimate(self, run_id: str | None, changes: Sequence[Options]) -> Estimate:
        return self._estimate(self._proposals(run_id, changes), self.observer)

    def _execute(self, proposal: Proposal, asked: Options) -> tuple[Verification, float]:
        checked = preflight.check(self.backend, proposal)
        from tracegrad_pipeline.assets.verification import verification_execution
        from tracegrad_pipeline.verify.steps import VerificationSteps

        steps = VerificationSteps(self.backend, self.store, self.observer, checked)
        self._execution = verification_execution(self.store, proposal, asked)
        self._limited = None if proposal.options.max_cost is None else steps
        try:
            self._execution.run(observer=self.observer, steps=steps)
        except Refusal:
            if self._limited:
                steps.terminate()
            raise
        return steps.verification, steps.spent

    def verify(self, run_id: str | None, changes: Sequence[Options]) -> list[VerifiedChange]:
        """One answer for each change. They share a limit on cost, and none spends unless all can be verified."""
        proposals, answers = self._proposals(run_id, changes), []
        cached = [cached_verdict(self.backend, self.store, each) for each in proposals]
        budget = proposals[0].options.max_cost
        if len(proposals) > 1 and not all(cached):
            from tracegrad_pipeline.ports import Silent
            from tracegrad_pipeline.rules.cost import budget_problems

            refuse_if_any(budget_problems(self._estimate(proposals, Silent()), budget))
        for proposal, verification in zip(proposals, cached, strict=True):
            if verification:
                for notice in resolve.changes_since(self.store, proposal):
                    self.observer.notice(notice)
            else:
                if len(proposals) > 1:
                    self.observer.notice(f"{proposal.run.id}: {proposal.run.name}")
                limited = proposal.model_copy(
                    update={"options": proposal.options.model_copy(update={"max_cost": budget})}
                )
                verification, spent = self._execute(limited, changes[0].of_a_made_run())
                budget = budget and max(0.0, budget - spent)
            answers.append(VerifiedChange(proposal, verification))
        note_verified(self.store, [each.run.id for each in proposals])
        return answers
