"""A Kitaru session and its nodes, as one `Recording`."""

from datetime import datetime

from kitaru.api_models.v1.session import SessionDetailResponse, SessionOrigin, SessionResponse, SessionStatus
from kitaru.api_models.v1.session_node import NodeStatus, NodeType, SessionWithNodesResponse
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.calls import Calls
from tracegrad_pipeline.kitaru.readers.generic import Reader, Sent, holds_text
from tracegrad_pipeline.kitaru.readers.imported import ImportedReader
from tracegrad_pipeline.kitaru.readers.langgraph import LangGraphReader
from tracegrad_pipeline.kitaru.readers.openai_agents import OpenAIAgentsReader
from tracegrad_pipeline.kitaru.readers.pydantic_ai import PydanticAIReader
from tracegrad_pipeline.model.session import (
    Flaw,
    Recording,
    Stamp,
    ToolCall,
    Trace,
    Trait,
    Usage,
    known_total,
    whole_prompt,
)
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import EXCERPT_LENGTH, as_text, one_line, prompt_hash, shorten

READERS: dict[str | None, type[Reader]] = {
    "pydantic_ai": PydanticAIReader,
    "langgraph": LangGraphReader,
    "openai-agents": OpenAIAgentsReader,
}
# Importers spell the frameworks in their own way.
_SPELLINGS = {"pydantic-ai": "pydantic_ai", "langchain": "langgraph", "openai_agents": "openai-agents"}


def _framework(session: SessionResponse) -> str | None:
    return _SPELLINGS.get(session.framework or "", session.framework)


def _reader(session: SessionDetailResponse, nodes: list[Node]) -> Reader:
    kind = ImportedReader if session.origin is SessionOrigin.IMPORTED else READERS.get(_framework(session), Reader)
    return kind(session, nodes)


def read_output(session: SessionDetailResponse) -> JsonValue:
    return _reader(session, []).output()


def has_opaque_output(session: SessionDetailResponse) -> bool:
    return _reader(session, []).has_opaque_output()


def _seconds(started: datetime | None, ended: datetime | None) -> float | None:
    return (ended - started).total_seconds() if started and ended else None


def _tokens(node: Node) -> int | None:
    return known_total([node.tokens.input_tokens, node.tokens.output_tokens]) if node.tokens else None


def _usage(calls: Calls) -> Usage:
    answered = [node for node in calls.model_nodes if node.status is NodeStatus.COMPLETED]
    return Usage(
        model_calls=len(calls.model_nodes),
        root_calls=sum(call.root for call in calls.model_calls),
        tool_calls=len(calls.tool_nodes),
        tokens=known_total(map(_tokens, answered)) if answered else 0,
        # From the nodes, because the session's own total reads 0 when no price is known.
        cost=known_total(None if node.cost is None else float(node.cost) for node in answered) if answered else 0.0,
        model_seconds=known_total(_seconds(node.started_at, node.ended_at) for node in calls.model_nodes),
    )


def _conversation_outside_inputs(messages: list[Sent], session: SessionDetailResponse) -> bool:
    said = [message.content for message in messages[:-1] if message.role in ("user", "assistant")]
    continued = any(message.role == "assistant" for message in messages)
    # One text holds no conversation, even if the user has said the same before.
    lacking = isinstance(session.inputs, str) or any(
        not holds_text(session.inputs, text) for text in said if isinstance(text, str)
    )
    return continued and lacking


def _traits(reader: Reader, calls: Calls) -> list[Trait]:
    if not calls.model_nodes:
        return []
    traits, first = reader.traits(calls.model_nodes), calls.model_nodes[0]
    imported = reader.session.origin is SessionOrigin.IMPORTED
    if (
        "whole_graph" not in traits
        and not imported
        and _conversation_outside_inputs(reader.messages(first) or [], reader.session)
    ):
        traits.add("conversation")
    if any(rich for _, _, rich in calls.tools):
        traits.add("rich_result")
    if any(reader.tool_outcome(node) == "ran" and reader.place(node).nested_agent for node in calls.tool_nodes):
        traits.add("nested_tools")
    return sorted(traits)


def _flaws(reader: Reader, calls: Calls, stamp: Stamp | None) -> list[Flaw]:
    roots = [call for call in calls.model_calls if call.root]
    failed = reader.session.status is SessionStatus.FAILED
    # OpenAI Agents' adapter records no call that failed, so a session that died on its first has none.
    died_in_a_call = failed and (not calls.model_nodes or calls.model_nodes[-1].status is NodeStatus.FAILED)
    error = (reader.session.error or "") if failed else ""
    provider_said = error.startswith(("InternalServerError", "RateLimitError", "API"))
    turned_away = error.startswith("InputGuardrailTripwireTriggered")
    shown: dict[Flaw, object] = {
        "provider_error": provider_said or (died_in_a_call and not turned_away and not reader.truncated()),
        "turned_away": turned_away,
        "unreadable": reader.truncated() or not roots or any(call.prompt_hash is None for call in roots),
        "redacted": stamp and stamp.redacts,
        "remote_conversation": stamp and stamp.remote_conversation,
    }
    return sorted(reader.flaws() | {flaw for flaw, found in shown.items() if found})


def _live_calls_inside_tools(reader: Reader, calls: Calls) -> list[ToolCall]:
    """Only a replay's matter, and there the tool around them may be missing from the recording."""
    outside = {node.id for node in calls.tool_nodes}
    inside = [node for node in reader.of_type(NodeType.TOOL_CALL) if node.id not in outside]
    replayed = reader.session.origin is SessionOrigin.REPLAY
    return [ToolCall(name=node.name, arguments={}, outcome="ran") for node in inside if replayed]


def read_recording(full: SessionWithNodesResponse) -> Recording:
    session = full.session
    reader = _reader(session, full.nodes)
    calls = Calls(reader)
    roots = [(node, call) for node, call in zip(calls.model_nodes, calls.model_calls, strict=True) if call.root]
    user_prompt = reader.user_prompt(roots[0][0]) if roots else None
    system_prompt = whole_prompt(calls.prompts.get(roots[0][1].prompt_hash or "", [])) if roots else ""
    output, stamped = reader.output(), session.metadata.get("tracegrad_agent")
    stamp = Stamp.model_validate(stamped) if isinstance(stamped, dict) else None
    tool_calls = [
        *(call for call, _, _ in calls.tools),
        *calls.without_nodes(),
        *_live_calls_inside_tools(reader, calls),
    ]
    trace = Trace(
        session_id=str(session.id),
        number=session.number,
        created=session.created,
        agent_version_id=str(session.agent_version_id) if session.agent_version_id else None,
        framework=_framework(session),
        imported=session.origin is SessionOrigin.IMPORTED,
        stamp=stamp,
        finished=session.status is not SessionStatus.IN_PROGRESS,
        error=one_line(session.error or "failed", 400) if session.status is SessionStatus.FAILED else None,
        truncated=reader.truncated(),
        inputs_hash=digest(session.inputs, 16),
        model_calls=calls.model_calls,
        tool_calls=sorted(tool_calls, key=lambda call: call.turn),
        messages=list(calls.messages.values()),
        offered_tools=(stamp and stamp.tools) or (reader.offered_tools(roots[0][0]) if roots else None),
        steps=reader.steps(),
        signals=reader.signals(),
        system_prompt_hash=prompt_hash(system_prompt) if system_prompt else None,
        traits=_traits(reader, calls),
        flaws=_flaws(reader, calls, stamp),
        opaque_output=reader.has_opaque_output(),
        usage=_usage(calls),
        seconds=_seconds(session.started_at, session.ended_at),
        question=shorten(user_prompt or as_text(session.inputs), EXCERPT_LENGTH),
        answer="" if output is None else shorten(as_text(output), EXCERPT_LENGTH),
    )
    return Recording(
        trace=trace,
        prompts=calls.prompts,
        user_prompt=user_prompt,
        output=output,
        opening=reader.opening(calls.model_nodes[0]) if calls.model_nodes else None,
        calls=[whole for call, whole, _ in calls.tools if call.result_hash is not None or call.error],
    )
