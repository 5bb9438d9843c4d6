"""A Kitaru session and its nodes, as one `Recording`."""

import json
import re
from collections.abc import Iterator
from datetime import datetime

from kitaru.api_models.v1.session import SessionDetailResponse, SessionStatus
from kitaru.api_models.v1.session_node import NodeStatus, NodeType, SessionWithNodesResponse
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import MISS, Message, Reader, fields
from tracegrad_pipeline.kitaru.readers.langgraph import LangGraphReader
from tracegrad_pipeline.kitaru.readers.openai_agents import OpenAIAgentsReader
from tracegrad_pipeline.kitaru.readers.pydantic_ai import PydanticAIReader
from tracegrad_pipeline.model.session import ModelCall, Recording, ToolCall, Trace, Usage, known_total
from tracegrad_pipeline.records import digest
from tracegrad_pipeline.text import EXCERPT_LENGTH, as_text, one_line, prompt_hash, shorten, trimmed_hash

_READERS: dict[str | None, type[Reader]] = {
    "pydantic_ai": PydanticAIReader,
    "langgraph": LangGraphReader,
    "openai-agents": OpenAIAgentsReader,
}


def read_output(session: SessionDetailResponse) -> JsonValue:
    return _READERS.get(session.framework, Reader)(session, []).output()


def read_recording(full: SessionWithNodesResponse) -> Recording:
    session = full.session
    reader = _READERS.get(session.framework, Reader)(session, full.nodes)
    placed = [(node, reader.place(node)) for node in reader.nodes if node.node_type is NodeType.LLM_CALL]
    root_nodes = [node for node, place in placed if place.root]
    first = root_nodes[0] if root_nodes else None
    messages = reader.messages(first) if first else None
    user_prompt = reader.user_prompt(first) if first else None
    system_prompt = reader.system_prompt(first) if first else None
    output = reader.output()
    replayable = [node for node, place in placed if not place.in_tool]
    answered = [node for node in replayable if node.status is NodeStatus.COMPLETED]
    tool_nodes = [node for node in reader.nodes if node.node_type is NodeType.TOOL_CALL]
    trace = Trace(
        session_id=str(session.id),
        number=session.number,
        created=session.created,
        agent_version_id=str(session.agent_version_id) if session.agent_version_id else None,
        finished=session.status is not SessionStatus.IN_PROGRESS,
        error=one_line(session.error or "failed") if session.status is SessionStatus.FAILED else None,
        truncated=bool(session.metadata.get("recording_truncated") or session.metadata.get("dropped_nodes")),
        model_calls=list(dict.fromkeys(_model_call(reader, node, place.root) for node, place in placed)),
        tool_calls=[*(_tool_call(reader, node) for node in tool_nodes), *_calls_without_nodes(reader)],
        system_prompt_hash=prompt_hash(system_prompt) if system_prompt else None,
        messages_hash=None if messages is None else digest([[each.role, each.content] for each in messages]),
        message_count=len(messages or []),
        conversation_outside_inputs=_conversation_outside_inputs(messages or [], session),
        uses_instructions=any(map(reader.uses_instructions, root_nodes)),
        prompt_parts=reader.prompt_parts(first) if first else 0,
        output_function=reader.output_function(root_nodes[-1]) if root_nodes else None,
        usage=Usage(
            model_calls=len(replayable),
            root_calls=len(root_nodes),
            tool_calls=sum(not _in_tool(reader, node) for node in tool_nodes),
            tokens=known_total(map(_tokens, answered)),
            # From the nodes, because the session's own total reads 0 when no price is known.
            cost=known_total(None if node.cost is None else float(node.cost) for node in answered),
            model_seconds=known_total(_seconds(node.started_at, node.ended_at) for node in replayable),
        ),
        seconds=_seconds(session.started_at, session.ended_at),
        question=shorten(user_prompt or as_text(session.inputs), EXCERPT_LENGTH),
        answer="" if output is None else shorten(as_text(output), EXCERPT_LENGTH),
    )
    return Recording(trace=trace, system_prompt=system_prompt, user_prompt=user_prompt, output=output)


def _in_tool(reader: Reader, node: Node) -> bool:
    return reader.tool_outcome(node) == "ran" and reader.place(node).in_tool


def _seconds(started: datetime | None, ended: datetime | None) -> float | None:
    return (ended - started).total_seconds() if started and ended else None


def _tokens(node: Node) -> int | None:
    return known_total([node.tokens.input_tokens, node.tokens.output_tokens]) if node.tokens else None


def _model_call(reader: Reader, node: Node, root: bool) -> ModelCall:
    prompt = reader.system_prompt(node)
    served = node.status is NodeStatus.COMPLETED
    return ModelCall(
        path="/".join(each.name for each in [*reader.ancestors(node), node]),
        root=root,
        prompt_hash=None if prompt is None else trimmed_hash(prompt),
        requested_model=node.requested_model,
        model=node.model if served else None,
        provider=node.model_provider if served else None,
        params=json.dumps(node.model_params or {}, sort_keys=True),
    )


def _tool_call(reader: Reader, node: Node) -> ToolCall:
    name = node.tool_name or node.name
    completed = node.status is NodeStatus.COMPLETED
    outcome = reader.tool_outcome(node)
    place = reader.place(node)
    if isinstance(node.inputs, dict):
        arguments = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in node.inputs.items())
    else:
        arguments = as_text(node.inputs) if node.inputs else ""
    return ToolCall(
        name=name,
        arguments=shorten(arguments, 200),
        key=digest([name, node.inputs]),
        outcome=outcome,
        result_hash=reader.result_hash(node) if completed else None,
        error=None if completed else one_line(node.error or "failed"),
        provider_side=bool(fields(node.attributes).get("provider_native")) and not place.in_tool,
        nested_agent=place.nested_agent if outcome == "ran" and not place.in_tool else None,
    )


def _calls_without_nodes(reader: Reader) -> Iterator[ToolCall]:
    for node in reader.nodes:
        if node.node_type is NodeType.LLM_CALL:
            for name in reader.provider_side_tools(node):
                outside = not reader.place(node).in_tool
                yield ToolCall(name=name, arguments="…", key=digest([name]), outcome="ran", provider_side=outside)
    if miss := re.search(f"{MISS} '([^']+)'", reader.session.error or ""):
        # Listed last, so the failed node's arguments are shown whenever it was recorded.
        yield ToolCall(name=miss[1], arguments="…", key=digest([miss[1]]), outcome="missed", error=miss[0])


def _conversation_outside_inputs(messages: list[Message], session: SessionDetailResponse) -> bool:
    if not any(message.role == "assistant" for message in messages):
        return False
    inputs = json.dumps(session.inputs)
    said = [message.content for message in messages[:-1] if message.role in ("user", "assistant")]
    return any(json.dumps(text)[1:-1] not in inputs for text in said if isinstance(text, str))
