"""The checks that take milliseconds. They create nothing, and report every failure together."""

from concurrent.futures import ThreadPoolExecutor

from tracegrad_pipeline.errors import NotFound, Refusal
from tracegrad_pipeline.model.catalog import AgentVersion
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import plain, refuse_if_any
from tracegrad_pipeline.model.proposal import Proposal, Readiness
from tracegrad_pipeline.model.trial import Side
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules.cohort import agent_problems, size_problems


def check(backend: VerificationBackend, proposal: Proposal, *, spending: bool = False) -> Readiness:
    """Reading what has been paid for needs no worker, so one is demanded only where spending is certain."""
    target, options = proposal.target, proposal.options
    server = backend.server()
    problems = size_problems(target.cohort)
    agents: dict[Side, AgentVersion] = {}
    with ThreadPoolExecutor() as pool:
        target_problems = pool.submit(backend.target_problems, target)
        try:
            if target.agent_version_id:
                agents["baseline"] = agents["candidate"] = backend.agent_version(target.agent_version_id)
            if proposal.run.agent_version_id:
                agents["candidate"] = backend.agent_version(proposal.run.agent_version_id)
        except NotFound as error:
            problems.append(plain(str(error)))
        worker_problems = pool.submit(backend.worker_problems, agents.get("candidate"), target.evaluators)
        try:
            # An interrupted rerun may have finished meanwhile.
            again = options.rerun and not proposal.resumes
            spending = spending or again or not (agents and backend.attempts(proposal.address("candidate")))
        except Refusal as error:
            problems.append(plain(str(error)))
    problems += map(plain, target_problems.result())
    workers_checked = spending and not options.estimate
    problems += agent_problems(agents["candidate"]) if spending and agents else []
    problems += map(plain, worker_problems.result()) if workers_checked else []
    if not problems and not target.agent_version_id:
        problems.append(finding("no_version", cohort=target.cohort.label))
    refuse_if_any(problems, proposal.run.id)
    return Readiness(
        proposal=proposal,
        dashboard_url=server.dashboard_url,
        account_id=server.account_id,
        agents=agents,
        workers_checked=workers_checked,
    )
