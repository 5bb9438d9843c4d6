"""Whether live workers would claim our tasks.

The matching mirrors the server's `scope_covers`, which only the server extra can import.
"""

from collections.abc import Mapping, Sequence
from uuid import UUID

from kitaru.api_models.v1.connection import ConnectionListParams
from kitaru.api_models.v1.task import REQUIRES_CREDENTIALS_LABEL, TaskKind
from kitaru.api_models.v1.worker import WorkerListParams, WorkerScope

from tracegrad_pipeline.kitaru.connection import Connection, collect
from tracegrad_pipeline.kitaru.filters import PAGE, all_of, where
from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator


def covers(scope: WorkerScope, kind: TaskKind, labels: Mapping[str, str]) -> bool:
    selectors = {selector.key: selector for selector in scope.selectors or []}
    if scope.job_id or (REQUIRES_CREDENTIALS_LABEL in labels and REQUIRES_CREDENTIALS_LABEL not in selectors):
        return False
    selected = all(
        labels[key] in selector.values if key in labels else not selector.required
        for key, selector in selectors.items()
    )
    return selected and any(
        claim.kind is kind and (not claim.agent_version_id or str(claim.agent_version_id) == labels["agent_version"])
        for claim in scope.claims
    )


def _evaluator_labels(connection: Connection, evaluator: Evaluator) -> dict[str, str]:
    client = connection.client
    namespace, slash, _ = evaluator.name.partition("/")
    labels = {"kitaru/plugin_namespace": namespace} if slash else {}
    plugin = connection.find(client.evaluators.get(UUID(evaluator.id)))
    if plugin and plugin.provider:
        labels["kitaru/provider"] = plugin.provider
        default = ConnectionListParams(filter=all_of(where("provider", plugin.provider), where("default", True)))
        needs_credentials = plugin.connection_schema is not None and evaluator.connection_id is None
        if needs_credentials and not connection.all(client.connections.iter(default)):
            labels[REQUIRES_CREDENTIALS_LABEL] = plugin.provider
    return labels


def worker_problems(connection: Connection, agent: AgentVersion | None, evaluators: Sequence[Evaluator]) -> list[str]:
    workers = connection.start(collect(connection.client.workers.iter(WorkerListParams(size=PAGE))))
    tasks = {f"evaluator {each.label}": _evaluator_labels(connection, each) for each in evaluators}
    scopes = [worker.scope for worker in workers.result() if worker.live]
    problems = []
    if agent:
        labels = {"kitaru/agent_version": agent.id, "agent_version": agent.id}
        if not any(covers(scope, TaskKind.AGENT, labels) for scope in scopes):
            problems.append(
                f"No worker is polling for agent version {agent.label}. "
                "Start one where the agent's code is installed: "
                "kitaru worker start, or the quicker tracegrad-agent worker"
            )
    for name, labels in (tasks or {"evaluator tasks": {}}).items():
        if not any(covers(scope, TaskKind.EVALUATOR, labels) for scope in scopes):
            provider = labels.get(REQUIRES_CREDENTIALS_LABEL)
            selector = f" --selector {REQUIRES_CREDENTIALS_LABEL}={provider}" if provider else ""
            problems.append(
                f"No worker is polling for {name}. Start one: kitaru worker start --claim evaluator{selector}"
            )
    return problems
