"""LangGraph: no selector, subagents as plain spans, and tool results in an envelope with per-call ids."""

import json
from functools import cached_property

from kitaru.api_models.v1.session_node import NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import (
    Message,
    Place,
    Reader,
    fields,
    objects,
    text_of,
)
from tracegrad_pipeline.model.session import ToolOutcome
from tracegrad_pipeline.records import digest

_CUT = "__kitaru_capture__"
_AGENT_SPANS = ("model", "tools")
_ROLES = {"human": "user", "ai": "assistant"}
_PROVIDER_SIDE_BLOCKS = frozenset(
    {
        "server_tool_call",
        "server_tool_use",
        "mcp_tool_use",
        "mcp_call",
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
    }
)


def _whole(value: JsonValue) -> bool:
    return f'"{_CUT}":' not in json.dumps(value)


def _sent(node: Node) -> list[dict[str, JsonValue]]:
    return objects(node.inputs[0]) if isinstance(node.inputs, list) and node.inputs else []


def _system_blocks(sent: list[dict[str, JsonValue]]) -> list[JsonValue]:
    content = sent[0].get("content") if sent[0].get("type") == "system" else ""
    return content if isinstance(content, list) else [content]


def _without_call_ids(value: JsonValue) -> JsonValue:
    if isinstance(value, list):
        return [_without_call_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    ids = ("id", "tool_call_id") if value.get("__kitaru_langgraph_type__") == "tool_message" else ()
    return {key: _without_call_ids(item) for key, item in value.items() if key not in ids}


class LangGraphReader(Reader):
    @cached_property
    def _tools_that_ran(self) -> list[Node]:
        tools = [node for node in self.nodes if node.node_type is NodeType.TOOL_CALL]
        return [node for node in tools if self.tool_outcome(node) == "ran"]

    def place(self, node: Node) -> Place:
        marked = super().place(node)
        if not marked.root:
            return marked
        spans = self.ancestors(node)[1:]
        names = [span.name for span in spans]
        own_span = "model" if node.node_type is NodeType.LLM_CALL else "tools"
        if names[:1] == [own_span] and not set(names[1:]) & set(_AGENT_SPANS):
            return marked
        if self._started_inside_a_tool((spans or [node])[0]):
            return Place(in_tool=True, nested_agent=None)
        owners = [name for name in names if name not in _AGENT_SPANS]
        return Place(in_tool=False, nested_agent=owners[-1] if owners else node.name)

    def _started_inside_a_tool(self, outermost: Node) -> bool:
        # The adapter hangs whatever a tool starts under the root, so only the clock shows the nesting.
        started = outermost.started_at
        return any(
            started and tool.started_at and tool.ended_at and tool.started_at < started < tool.ended_at
            for tool in self._tools_that_ran
        )

    def system_prompt(self, node: Node) -> str | None:
        if isinstance(node.inputs, list) and node.inputs and isinstance(node.inputs[0], str):
            return ""  # A completion model takes plain strings.
        sent = _sent(node)
        if not sent or _CUT in sent[0]:
            return None
        return text_of(_system_blocks(sent)[:1])

    def messages(self, node: Node) -> list[Message] | None:
        sent = _sent(node)
        others = sent[1:] if sent and sent[0].get("type") == "system" else sent
        if not sent or not _whole(list(others)):
            return None
        # What middleware appends to the prompt survives an override, so it must stay the same like any message.
        messages = [Message("system", block) for block in _system_blocks(sent)[1:]]
        for message in others:
            role = str(message.get("type"))
            messages.append(Message(_ROLES.get(role, role), message.get("content")))
            calls = objects(message.get("tool_calls"))
            messages += [Message("assistant", [call.get("name"), call.get("args")]) for call in calls]
        return messages

    def provider_side_tools(self, node: Node) -> list[str]:
        batches = fields(node.outputs).get("generations")
        return super().provider_side_tools(node) + [
            str(block.get("name") or block["type"])
            for generation in (objects(batches[0]) if isinstance(batches, list) and batches else [])
            for block in objects(fields(generation.get("message")).get("content"))
            if str(block.get("type")) in _PROVIDER_SIDE_BLOCKS
        ]

    def tool_outcome(self, node: Node) -> ToolOutcome:
        if fields(node.attributes).get("execution") == "short_circuited":
            return "skipped"
        return super().tool_outcome(node)

    def result_hash(self, node: Node) -> str | None:
        envelope = fields(node.outputs)
        if envelope.get("replayable") is False or envelope.get("loss_reasons") or not _whole(node.outputs):
            return None
        return digest(_without_call_ids(envelope.get("payload", node.outputs)))

    def output(self) -> JsonValue:
        state = fields(self.session.outputs)
        if state.get("structured_response") is not None:
            return state["structured_response"]
        messages = objects(state.get("messages"))
        if not messages:
            return super().output()
        return text_of(messages[-1].get("content")) or messages[-1].get("content")
