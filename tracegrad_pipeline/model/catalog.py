"""Whether replays of an agent version could run now."""

from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.records import Record, digest


class AgentVersion(Record):
    id: str
    agent_id: str
    agent_name: str
    version: int
    run_spec_hash: str | None
    """None when the version has no run spec."""
    takes_overrides: bool
    takes_tool_policies: bool

    @property
    def label(self) -> str:
        return f"{self.agent_name}@{self.version}"


class Evaluator(Record):
    """One pinned evaluator version, with what it is called with."""

    id: str
    name: str
    version: int
    version_id: str
    params: dict[str, object]
    connection_id: str | None = None

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    def gave(self, evaluation: Evaluation) -> bool:
        return (evaluation.evaluator_version_id, evaluation.params_hash) == (
            self.version_id,
            digest(self.params),
        )


def agent_problems(agent: AgentVersion) -> list[str]:
    register = f"kitaru agent version register {agent.agent_name}"
    if agent.run_spec_hash is None:
        return [
            f"Agent version {agent.label} has no run spec, so no worker can run it. "
            f"Register one that has, and record under it: {register} --command 'python agent.py'"
        ]
    abilities = {"overrides": agent.takes_overrides, "tool_policies": agent.takes_tool_policies}
    return [
        f"Agent version {agent.label} declares runtime_capabilities.{name} = false, and a replay needs it. "
        f"Register a version that supports it: {register} --spec FILE"
        for name, supported in abilities.items()
        if not supported
    ]
