"""The rules, set up for one verification."""

import random
from collections.abc import Callable, Collection, Mapping
from functools import cache, cached_property

from tracegrad_pipeline.model.options import Reading
from tracegrad_pipeline.model.proposal import Proposal, ValidatedCohort
from tracegrad_pipeline.model.session import Evaluation, whole_prompt
from tracegrad_pipeline.model.trial import Side
from tracegrad_pipeline.model.verdict import VerificationSummary
from tracegrad_pipeline.rules.cohort import needed_sessions
from tracegrad_pipeline.rules.comparability import Expectation, fixable
from tracegrad_pipeline.rules.dispatch import Dispatcher
from tracegrad_pipeline.rules.gate import own_verification
from tracegrad_pipeline.rules.prompts.rewrite import PromptParts, Rewriter, versions_of
from tracegrad_pipeline.rules.scores import deciding_measure, reading_of
from tracegrad_pipeline.rules.session_state import ReplayChecker, SettledReplay
from tracegrad_pipeline.rules.stop_conditions import SIDES
from tracegrad_pipeline.rules.tools.answers import AnswerRules
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify.proposal.known_names import require_known_measures, scored_measures
from tracegrad_pipeline.verify.traces import Traces

_RECALLED_VERIFICATIONS = 20


def rewriters_for(proposal: Proposal, parts: PromptParts) -> dict[Side, Rewriter]:
    return {
        side: Rewriter(proposal.change(side), parts, literal=proposal.options.literal or side == "baseline")
        for side in SIDES
    }


class VerificationContext:
    def __init__(self, cohort: ValidatedCohort, traces: Traces, store: Store) -> None:
        self.cohort, self.traces, self._store = cohort, traces, store
        self.proposal, self.assessment = cohort.proposal, cohort.assessment
        self.needed = needed_sessions(self.assessment.concerned, self.proposal.options.min_comparable)
        traces.remember(cohort.baselines)
        self._versions = versions_of(self.proposal.change("candidate"), self.proposal.change("baseline"))
        self._answer_rules = AnswerRules(self.proposal.tools, self.assessment.unordered)
        expectations = {
            side: Expectation(
                change=self.proposal.change(side),
                sent=self.assessment.sent[side],
                excluded=self.assessment.excluded,
                needs=self.assessment.needs,
                answer_rules=self._answer_rules,
                holds_another_version=self._another_version(side),
            )
            for side in SIDES
        }
        replayed = self.assessment.baseline_is_replayed
        self.checker = ReplayChecker(
            cohort.baselines, expectations, self.proposal.target.evaluators, baseline_is_replayed=replayed
        )

    def _another_version(self, side: Side) -> Callable[[str], bool]:
        @cache
        def holds(prompt_hash: str) -> bool:
            prompt = whole_prompt(self.traces.prompt(prompt_hash)) if self._versions else ""
            wanted = [each.candidate if side == "candidate" else each.baseline for each in self._versions]
            return any(
                each.furthest_match(prompt) not in (None, ours)
                for each, ours in zip(self._versions, wanted, strict=True)
            )

        return holds

    @cached_property
    def dispatchers(self) -> dict[Side, Dispatcher]:
        usable = [each for each in self.cohort.baselines if each.session_id not in self.assessment.excluded]
        return {
            side: Dispatcher(
                side, rewriter, self._versions, usable, self.assessment, self._answer_rules, self.cohort.framework
            )
            for side, rewriter in rewriters_for(self.proposal, self.traces.prompt).items()
        }

    def fixable(self, side: Side, settled: SettledReplay) -> bool:
        baseline = self.checker.baselines[settled.replay.baseline_id]
        return settled.obstacle is not None and fixable(
            baseline, settled.replay, settled.obstacle, self.checker.expectations[side]
        )

    @cached_property
    def order(self) -> list[str]:
        """In which sessions are run. To fail fast, those that regressed before go first, and the rest shuffled."""
        sessions = list(self.checker.baselines)
        if self.proposal.options.fail_fast:
            sessions.sort()
            random.Random(self.proposal.target.cohort.version_id).shuffle(sessions)
            recent = self._store.recent_verifications(_RECALLED_VERIFICATIONS)
            suspects = {session for each in recent for session in each.result.regressed_sessions}
            sessions.sort(key=lambda session: session not in suspects)
        return sessions

    def readings(self, scores: Mapping[str, Collection[Evaluation]], *, has_failed: bool = False) -> dict[str, Reading]:
        """Of every measure, with the one that decides first."""
        proposal, evaluators = self.proposal, self.proposal.target.evaluators
        if not evaluators:
            return {}
        samples = {each.measure: each for found in scores.values() for each in found}
        require_known_measures(
            proposal.options, proposal.evaluators, scored_measures(evaluators, list(samples.values()))
        )
        evaluator, named = evaluators[0].name, proposal.options.evaluation
        if named is None and sum(measure.startswith(f"{evaluator}/") for measure in samples) > 1:
            earlier = own_verification(
                proposal.run, self._store.verifications(proposal.run.candidate_hash, VerificationSummary)
            )
            if earlier and earlier.run_id == proposal.run.id and earlier.result.paired.count:
                named = earlier.result.measures[0].name
            elif has_failed:
                named = min(samples)  # It has failed whichever decides, and saying so comes first.
        deciding = deciding_measure(named, evaluator, samples)
        return {measure: reading_of(measure, proposal.evaluators) for measure in [deciding, *sorted(samples)]}
