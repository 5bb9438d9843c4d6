"""Finding in Kitaru what has been paid for, whoever paid and from whichever checkout."""

from collections.abc import Sequence

from tracegrad_pipeline.model.trial import RESUMABLE, Attempt
from tracegrad_pipeline.model.verdict import VerificationSummary
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules.attempts import control_for, counted_runs, current
from tracegrad_pipeline.rules.verdict import stop_in_force
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify.context import VerificationContext
from tracegrad_pipeline.verify.replays.first_release import converted
from tracegrad_pipeline.verify.replays.tracker import deleted
from tracegrad_pipeline.verify.replays.trials import Trials


def _answers_the_rerun(trials: Trials, attempts: Sequence[Attempt]) -> bool:
    """Whether the attempt that has been read is the fresh one which this request asks for."""
    proposal = trials.context.proposal
    if any(proposal.request_id in each.note.requests for each in attempts):
        return True
    stop = stop_in_force(trials.evidence(), trials.states())
    if trials.live_tool or (stop and stop.code not in RESUMABLE):
        return False
    return trials.in_flight or proposal.resumes in trials.note.requests


def _discover_candidate(backend: VerificationBackend, store: Store, trials: Trials) -> None:
    proposal = trials.context.proposal
    run, rerun = proposal.run, proposal.options.rerun
    attempts = backend.attempts(proposal.address("candidate"))
    attempt = current(attempts, proposal.target.evaluators)
    if attempt is None:
        earlier = store.verifications(run.candidate_hash, VerificationSummary) if not rerun else []
        if any(proposal.address("candidate").key in each.trial_keys[:1] for each in earlier):
            raise deleted("experiment", run.id)
        return
    if not (rerun and counted_runs(attempt) is None):
        trials.read("candidate", converted(backend, store, trials, "candidate", attempt))
        if not rerun or _answers_the_rerun(trials, attempts):
            return
    trials.start_afresh("candidate", attempt.number + 1)


def _discover_baseline(backend: VerificationBackend, store: Store, trials: Trials) -> None:
    context, candidate = trials.context, trials.trackers["candidate"].attempt
    options, note = context.proposal.options, trials.note
    wanted = (
        options.control or options.confirm or note.control or note.confirm or context.assessment.baseline_is_replayed
    )
    own = note.baseline_attempts.get(context.proposal.address("baseline").key)
    if not (wanted or own):
        return
    attempts = backend.attempts(context.proposal.address("baseline"))
    attempt = control_for(
        attempts, own, context.cohort.readiness.agents["baseline"], context.proposal.target.evaluators
    )
    next_number = max((each.number for each in attempts), default=0) + 1
    if attempt is None or counted_runs(attempt) is None:
        trials.start_afresh("baseline", next_number)
        return
    trials.read("baseline", converted(backend, store, trials, "baseline", attempt))
    if "baseline" in trials.live_tools and options.rerun and candidate is None:
        trials.start_afresh("baseline", next_number)


def discover(backend: VerificationBackend, store: Store, context: VerificationContext) -> Trials:
    """Changes nothing in Kitaru."""
    trials = Trials(backend, context)
    _discover_candidate(backend, store, trials)
    _discover_baseline(backend, store, trials)
    trials.read_scores()
    return trials
