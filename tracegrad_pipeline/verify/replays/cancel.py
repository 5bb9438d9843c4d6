"""Stopping what a run is paying for, from outside the process that bought it."""

from datetime import UTC, datetime

from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.trial import Stop
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules.attempts import current


def cancel_replays(backend: VerificationBackend, run: Run, why: Finding) -> tuple[list[str], int]:
    """The experiment runs that were cancelled, and how many per-session replays."""
    if run.target is None or run.target.agent_version_id is None:
        return [], 0
    proposal = Proposal(run=run, target=run.target, options=Options(), evaluators={}, request_id="cancel")
    candidate = current(backend.attempts(proposal.address("candidate")), run.target.evaluators)
    if candidate is None:
        return [], 0
    # Other runs share the control, so it is stopped only if this run asked for it.
    own = candidate.note.baseline_attempts.values()
    control = [each for each in backend.attempts(proposal.address("baseline")) if each.id in own]
    sessions = [session.id for session in backend.cohort_sessions(run.target.cohort)]
    runs = [each.id for attempt in [candidate, *control] for each in attempt.runs if each.running]
    jobs = [
        replay.job_id
        for attempt in [candidate, *control]
        for replay in backend.session_replays(attempt, sessions, unsettled=True)
        if replay.job_id
    ]
    if runs or jobs or (candidate.note.per_session and why.code == "terminated"):
        # Written first, so that whoever is submitting sees it before the next wave.
        backend.save_note(
            candidate.id, candidate.note.model_copy(update={"stop": Stop(finding=why, at=datetime.now(UTC))})
        )
    for run_id in runs:
        backend.cancel_run(run_id)
    backend.cancel_jobs(jobs)
    return runs, len(jobs)
