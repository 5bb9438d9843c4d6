"""Reading the evidence as a verdict, and making the record that the gate reads."""

from contextlib import suppress

from tracegrad_pipeline.errors import BackendUnavailable, Refusal
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.run import verification_id
from tracegrad_pipeline.model.trial import Attempt, Evidence
from tracegrad_pipeline.model.verdict import Conclusion, Verification
from tracegrad_pipeline.rules.plan import Policy
from tracegrad_pipeline.rules.session_state import SessionState
from tracegrad_pipeline.rules.stop_conditions import any_live_tool
from tracegrad_pipeline.rules.verdict import VerdictBuilder, stop_in_force
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.store.decisions import log_event
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.latest import Request, last_request, note_verified, save_request
from tracegrad_pipeline.verify.context import VerificationContext


def _fingerprint(proposal: Proposal, attempt: Attempt) -> str:
    connections = {each.name: each.connection_id for each in proposal.target.evaluators if each.connection_id}
    key = proposal.address("candidate").key
    return attempt.fingerprint or digest([key, attempt.note.run_spec, proposal.target.grading, connections])


def conclude(context: VerificationContext, evidence: Evidence, states: list[SessionState] | None = None) -> Conclusion:
    """`states` are those of this evidence, where they are at hand."""
    proposal, attempt, checker = context.proposal, evidence.candidate.attempt, context.checker
    if attempt is None or evidence.candidate.address.key != proposal.address("candidate").key:
        raise Refusal("These replay results belong to another experiment. Materialise experiment_run onwards again.")
    trials = (evidence.candidate, evidence.baseline)
    context.traces.remember(
        each.result for trial in trials for line in trial.replays.values() for each in line if each.result
    )
    states = states or checker.states(evidence)
    numbers = {session: baseline.number for session, baseline in checker.baselines.items()}
    failure = any_live_tool(evidence, numbers) or stop_in_force(evidence, states)
    readings = context.readings(
        evidence.scores, has_failed=bool(failure) or not any(each.comparable for each in states)
    )
    retrying = Policy(proposal.options.model_copy(update={"retry": True}), context.needed, fixable=context.fixable)
    builder = VerdictBuilder(proposal.run, proposal.target, proposal.options, context.assessment, checker)
    verdict = builder.verdict(evidence, states, readings, _fingerprint(proposal, attempt), retrying, failure)
    first = attempt.first_pass
    runs = [run for trial in trials if trial.attempt for run in trial.attempt.runs if run != first]
    history = {"type": "history", "scope": "cohort_version" if first else "baseline", "on_miss": "fail"}
    verification = Verification(
        id=verification_id(proposal.run, verdict.result.verification_fingerprint, attempt.identity),
        run_id=proposal.run.id,
        target=proposal.target,
        tool_policy={"default": history, "tools": {}},
        experiment_id=attempt.id,
        attempt=first and first.number,
        attempted_at=attempt.began,
        extra_experiment_run_ids=[run.id for run in runs],
        dashboard_url=context.cohort.readiness.dashboard_url,
        result=verdict.result,
        failure=verdict.failure,
        notices=verdict.notices,
        question=proposal.question,
        head=evidence.head,
        trial_keys=[trial.address.key for trial in trials],
        beside=proposal.run.beside,
        sessions=verdict.sessions,
    )
    examples = {}
    with suppress(BackendUnavailable):  # A report is not held up for an example.
        for tool in (each.tool for each in verdict.result.remedies if each.stub):
            if example := context.traces.stub_for(tool, checker.baselines.values()):
                examples[tool] = example
    return Conclusion(
        verification=verification, excerpts=verdict.excerpts.model_copy(update={"tool_results": examples})
    )


def publish(store: Store, proposal: Proposal, conclusion: Conclusion) -> None:
    verification = conclusion.verification
    store.save_excerpts(verification.id, conclusion.excerpts)
    store.save_verification(verification)
    log_event(store, proposal.run, verification.id)
    note_verified(store, [proposal.run.id])


def mark_answered(store: Store, proposal: Proposal) -> None:
    """Its report is out, so the next rerun asks for another attempt and does not resume this one."""
    earlier = last_request(store, proposal.run.id)
    if earlier is None or earlier.kind == proposal.kind or proposal.kind == "verify":
        save_request(store, proposal.run.id, Request(id=proposal.request_id, kind=proposal.kind, answered=True))
