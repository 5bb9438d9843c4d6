"""A scripted agent run, and the nodes that the PydanticAI adapter would record for it."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from kitaru.api_models.v1.replay import ToolLookupRequest
from kitaru.api_models.v1.session import SessionCreateRequest, SessionUpdateRequest
from kitaru.api_models.v1.session_node import SessionNodeBatchRequest, SessionNodeCreateRequest
from kitaru.cache_keys import compute_tool_cache_key

BASELINE = "You are a support agent.\n- Look up the order before you answer.\n"
CANDIDATE = BASELINE + "- Always cite the order.\n"


@dataclass
class Tool:
    name: str = "get_order"
    args: dict = field(default_factory=dict)
    result: object = "shipped"
    error: str | None = None
    live: bool = False
    """Runs for real in a replay, as a tool that no policy covers would."""
    attributes: dict = field(default_factory=dict)


@dataclass
class Turn:
    answer: object = "GOOD"
    tools: list[Tool] = field(default_factory=list)
    error: str | None = None
    prompt: str | None = None
    """What the model is sent, where that is not the prompt or override that it was given."""
    earlier: list[str] = field(default_factory=list)
    model: str | None = None
    cost: float | None = 0.01
    takes: float = 0
    recorded_seconds: float = 0.1
    as_instructions: bool = False
    framework: str = "pydantic_ai"
    metadata: dict = field(default_factory=dict)
    name: str | None = None
    unfinished: bool = False


@dataclass
class Case:
    """What a scripted agent is asked."""

    question: str
    prompt: str
    replay: bool = False
    nth: int = 0
    """How many replays of this question under this prompt came before."""
    model: str | None = None
    """The one that it is told to use."""

    @property
    def n(self):
        return int(self.question.split()[-1])


def _model_node(turn, prompt, question, model):
    system = [] if turn.as_instructions else [{"part_kind": "system-prompt", "content": prompt}]
    said = [{"part_kind": "text" if i % 2 else "user-prompt", "content": text} for i, text in enumerate(turn.earlier)]
    parts = [*system, *said, {"part_kind": "user-prompt", "content": question}]
    return {
        "node_type": "llm_call",
        "name": "model_request",
        "inputs": [{"kind": "request", "parts": parts, "instructions": prompt if turn.as_instructions else None}],
        "requested_model": "scripted",
        "model": turn.model or model or "scripted",
        "tokens": {"input_tokens": len(prompt) // 4 + 10, "output_tokens": 5},
        "cost": turn.cost,
    }


async def _tool_node(client, tool, replay):
    node = {"node_type": "tool_call", "name": tool.name, "tool_name": tool.name, "inputs": tool.args}
    if replay is None or tool.live or replay.tool_policy.default.type == "passthrough":
        return node | {"outputs": tool.result, "error": tool.error, "attributes": tool.attributes}
    lookup = ToolLookupRequest(tool_name=tool.name, cache_key=compute_tool_cache_key(tool.name, tool.args))
    match = (await client.replays.tool_lookup(replay.id, lookup)).match
    if match is None:
        return node | {"error": f"No history result for tool '{tool.name}'"}
    return node | {"outputs": match.result, "attributes": {"mocked": True, "policy": "history"}}


async def record(client, turn, question, prompt, *, agent_id=None, version_id=None, replay=None):
    """Returns the session's id and its error. Tools are answered by the server's real history."""
    override = replay and replay.override
    asked = (override and override.prompt) or question
    model_node = _model_node(turn, turn.prompt or prompt, asked, override and override.model)
    nodes, error = [model_node], turn.error
    for tool in turn.tools:
        nodes.append(await _tool_node(client, tool, replay))
        if (nodes[-1].get("error") or "").startswith("No history"):
            error = nodes[-1]["error"]
            break
        nodes.append(model_node)
    started = datetime.now(UTC)
    session = await client.sessions.create(
        SessionCreateRequest(
            agent_id=agent_id,
            agent_version_id=version_id,
            origin="replay" if replay else "recorded",
            name=turn.name,
            inputs=question,
            outputs=None,
            framework=turn.framework,
            metadata=turn.metadata,
            started_at=started,
        )
    )
    root = {"external_id": "root", "parent_external_id": None, "node_type": "span", "name": "run", "inputs": question}
    requests = [
        SessionNodeCreateRequest.model_validate(
            {
                "external_id": str(uuid.uuid4()),
                "parent_external_id": "root",
                "status": "failed" if node.get("error") else "completed",
                "started_at": started + timedelta(milliseconds=position),
                "ended_at": started + timedelta(milliseconds=position + 1),
                "outputs": None,
                "attributes": {},
            }
            | node
        )
        for position, node in enumerate([root, *nodes])
    ]
    await client.sessions.ingest_nodes(session.id, SessionNodeBatchRequest(nodes=requests))
    if not turn.unfinished:
        ending = SessionUpdateRequest(
            status="failed" if error else "completed",
            outputs=None if error else turn.answer,
            error=error,
            ended_at=started + timedelta(seconds=turn.recorded_seconds),
        )
        await client.sessions.update(session.id, ending)
    return str(session.id), error
