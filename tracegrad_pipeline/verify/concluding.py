"""Reading the evidence as a verdict, and making the record that the gate reads."""

from contextlib import suppress

from tracegrad_pipeline.errors import BackendUnavailable, Refusal
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.run import verification_id
from tracegrad_pipeline.model.trial import Attempt, Evidence
from tracegrad_pipeline.model.verdict import Conclusion, Verification
from tracegrad_pipeline.rules.plan import Policy
from tracegrad_pipeline.rules.standing import Standing
from tracegrad_pipeline.rules.stopping import any_live_tool
from tracegrad_pipeline.rules.verdict import Court, stop_in_force
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.store.decisions import log_event
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.latest import Request, last_request, note_verified, save_request
from tracegrad_pipeline.verify.question import Question


def _fingerprint(proposal: Proposal, attempt: Attempt) -> str:
    if not attempt.number and all(each.among(attempt.scorings) for each in proposal.target.evaluators):
        return attempt.name.removeprefix("tracegrad-")  # As 0.1.0 printed it.
    connections = {each.name: each.connection_id for each in proposal.target.evaluators if each.connection_id}
    return digest([proposal.address("candidate").key, attempt.note.run_spec, proposal.target.grading, connections])


def conclude(question: Question, evidence: Evidence, standings: list[Standing] | None = None) -> Conclusion:
    """`standings` are those of this evidence, where they are at hand."""
    proposal, attempt, judge = question.proposal, evidence.candidate.attempt, question.judge
    if attempt is None or evidence.candidate.address.key != proposal.address("candidate").key:
        raise Refusal("These replay results belong to another experiment. Materialise experiment_run onwards again.")
    trials = (evidence.candidate, evidence.baseline)
    question.traces.remember(
        each.result for trial in trials for line in trial.replays.values() for each in line if each.result
    )
    standings = standings or judge.standings(evidence)
    numbers = {session: baseline.number for session, baseline in judge.baselines.items()}
    failure = any_live_tool(evidence, numbers) or stop_in_force(evidence, standings)
    readings = question.readings(
        evidence.scores, has_failed=bool(failure) or not any(each.comparable for each in standings)
    )
    retrying = Policy(proposal.options.model_copy(update={"retry": True}), question.needed, mendable=question.mendable)
    court = Court(proposal.run, proposal.target, proposal.options, question.prospects, judge)
    verdict = court.verdict(evidence, standings, readings, _fingerprint(proposal, attempt), retrying, failure)
    first = attempt.first_pass
    runs = [run for trial in trials if trial.attempt for run in trial.attempt.runs if run != first]
    history = {"type": "history", "scope": "cohort_version" if first else "baseline", "on_miss": "fail"}
    verification = Verification(
        id=verification_id(
            proposal.run,
            verdict.result.verification_fingerprint,
            attempt.note.first_run if not attempt.number and attempt.note.first_run else attempt.id,
        ),
        run_id=proposal.run.id,
        target=proposal.target,
        tool_policy={"default": history, "tools": {}},
        experiment_id=attempt.id,
        attempt=first and first.number,
        attempted_at=attempt.created if attempt.number or not first else first.created,
        extra_experiment_run_ids=[run.id for run in runs],
        dashboard_url=question.cohort.readiness.dashboard_url,
        result=verdict.result,
        failure=verdict.failure,
        notices=verdict.notices,
        question=proposal.question,
        head=evidence.head,
        trial_keys=[trial.address.key for trial in trials],
        sessions=verdict.sessions,
    )
    examples = {}
    with suppress(BackendUnavailable):  # A report is not held up for an example.
        for tool in (each.tool for each in verdict.result.remedies if each.stub):
            if example := question.traces.stub_for(tool, judge.baselines.values()):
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
