"""The checks that take milliseconds. They create nothing, and report every failure together."""

from concurrent.futures import ThreadPoolExecutor

from tracegrad_pipeline.errors import NotFound, Refusal, refuse_if_any
from tracegrad_pipeline.model.catalog import AgentVersion, agent_problems
from tracegrad_pipeline.model.run import Experiment
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.rules.cohort import size_problems
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify.launching import Order, survey
from tracegrad_pipeline.verify.proposing import Proposal


class Plan(StoredRecord):
    proposal: Proposal
    dashboard_url: str
    candidate: Order
    control: Order
    missing_candidate_runs: int
    missing_control_runs: int


def _orders(proposal: Proposal, agent: AgentVersion) -> tuple[Order, Order]:
    run, options = proposal.run, proposal.options
    candidate = Order(
        experiment=Experiment(prompt=run.candidate, target=proposal.target, agent=agent),
        runs=options.repeat,
        rerun_request=proposal.request_id if options.rerun else None,
    )
    control = Order(
        experiment=Experiment(prompt=run.baseline, target=proposal.target, agent=agent),
        rerun_request=proposal.request_id if options.control else None,
        is_control=True,
        despite_live_tool=options.rerun,
    )
    return candidate, control


def _plan(backend: VerificationBackend, store: Store, proposal: Proposal, agent: AgentVersion, dashboard: str) -> Plan:
    candidate, control = _orders(proposal, agent)
    attempt = survey(backend, store, candidate)
    wants_control = proposal.options.control and not attempt.dead
    return Plan(
        proposal=proposal,
        dashboard_url=dashboard,
        candidate=candidate,
        control=control,
        missing_candidate_runs=attempt.missing(candidate.runs),
        missing_control_runs=survey(backend, store, control).missing(1) if wants_control else 0,
    )


def check(backend: VerificationBackend, store: Store, proposal: Proposal) -> Plan:
    target = proposal.target
    server = backend.server()
    problems = size_problems(target.cohort)
    agent, plan = None, None
    with ThreadPoolExecutor() as pool:
        target_problems = pool.submit(backend.target_problems, target)
        try:
            agent = backend.agent_version(target.agent_version_id) if target.agent_version_id else None
        except NotFound as error:
            problems.append(str(error))
        worker_problems = pool.submit(backend.worker_problems, agent, target.evaluators)
        if agent:
            problems += agent_problems(agent)
            try:
                plan = _plan(backend, store, proposal, agent, server.dashboard_url)
            except Refusal as error:
                problems.append(str(error))
    problems += target_problems.result()
    # Reading what has been paid for needs no worker.
    spends = plan is None or plan.missing_candidate_runs or plan.missing_control_runs
    if spends and not proposal.options.estimate:
        problems += worker_problems.result()
    refuse_if_any(problems)
    if plan is None:
        raise Refusal(f"No session of {target.cohort.label} names an agent version. Record sessions under one.")
    return plan
