"""OpenAI Agents: no call names its agent, and what the adapter cannot capture becomes a placeholder."""

import json
from functools import cached_property

from kitaru.api_models.v1.session_node import NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import Asked, Place, Reader, Result, Said, Sent, fields, objects, text_of
from tracegrad_pipeline.model.session import Trait

_MODELS_OWN = ("function_call", "reasoning")


def _whole(value: JsonValue) -> bool:
    dumped = json.dumps(value)
    return '"_kitaru_truncated":' not in dumped and '"_kitaru_unsupported_type":' not in dumped


def _output_types(node: Node) -> list[str]:
    return [str(item.get("type")) for item in objects(node.outputs)]


def _sent(item: dict[str, JsonValue]) -> Sent:
    kind = str(item.get("type"))
    if kind == "function_call_output":
        return Sent("tool", item.get("output"), str(item.get("call_id")))
    if kind in _MODELS_OWN:
        return Sent("assistant", [item.get("name"), item.get("arguments")])
    return Sent(str(item.get("role") or kind), text_of(item.get("content")) or item.get("content"))


def _told(node: Node, seen: Sent | None) -> JsonValue:
    """What a model is shown of a result. tracegrad-agent notes it where the run may end before any model is."""
    return seen.content if seen else fields(node.attributes).get("told", node.outputs)


class OpenAIAgentsReader(Reader):
    tells_messages_apart = True

    def _tools_of(self, call: Node) -> list[Node]:
        return [node for node in self.of_type(NodeType.TOOL_CALL) if node.parent_external_id == call.external_id]

    @cached_property
    def _turns(self) -> dict[str, tuple[str, str | None]]:
        """Each model call's agent, where "" is the first, and the agent that it handed off to."""
        targets = iter(str(node.subagent_id) for node in self.of_type(NodeType.SUBAGENT_CALL))
        turns, speaker = {}, ""
        for call in self.of_type(NodeType.LLM_CALL):
            # A handoff is a function call that has no tool node.
            handed_off = _output_types(call).count("function_call") > len(self._tools_of(call))
            target = next(targets, None) if handed_off else None
            turns[call.external_id], speaker = (speaker, target), target or speaker
        return turns

    def place(self, node: Node) -> Place:
        speaker = self._turns.get(node.external_id, ("", None))[0]
        return Place(in_tool=False, nested_agent=speaker or None)

    def handoffs(self, node: Node) -> list[str]:
        target = self._turns[node.external_id][1]
        return [target] if target else []

    def prompt(self, node: Node) -> list[str] | None:
        text = fields(node.inputs).get("system_prompt") or ""
        if node.inputs is None or not isinstance(text, str):
            return None
        return [text] if text else []

    def messages(self, node: Node) -> list[Sent] | None:
        items = objects(fields(node.inputs).get("items"))
        messages = [_sent(item) for item in items]
        whole = _whole([message.content for message in messages if message.role not in ("tool", "assistant")])
        return messages if messages and whole and "_kitaru_truncated" not in items[-1] else None

    def said(self, node: Node) -> Said:
        calls = [Asked(tool.external_id, tool.name, tool.inputs) for tool in self._tools_of(node)]
        text = "".join(text_of(item.get("content")) or "" for item in objects(node.outputs))
        return Said(text, calls + [Asked("", name, {}) for name in self.handoffs(node)])

    def provider_side_tools(self, node: Node) -> list[str]:
        return [kind for kind in _output_types(node) if kind.endswith("_call") and kind != "function_call"]

    def result(self, node: Node, seen: Sent | None) -> Result:
        visible = _told(node, seen)
        return Result(visible, _whole(visible))

    def answer_for(self, node: Node, seen: Sent | None) -> tuple[JsonValue, dict[str, JsonValue]]:
        if returned := fields(node.attributes).get("returned"):
            return node.outputs, {"told": _told(node, seen), "returned": returned}
        return node.outputs, {"told": seen.content} if seen and seen.content != node.outputs else {}

    def plain_result(self, node: Node) -> Result:
        return Result(node.outputs, _whole(node.outputs))

    def is_rich(self, node: Node, seen: Sent | None) -> bool:
        return not isinstance(node.outputs, str) or "returned" in fields(node.attributes)

    def traits(self, calls: list[Node]) -> set[Trait]:
        return {"no_history"}

    def opening(self, first_call: Node) -> JsonValue:
        items = fields(first_call.inputs).get("items")
        sources = [fields(node.inputs).get("source_agent") for node in self.of_type(NodeType.SUBAGENT_CALL)]
        agent = self.stamped("first_agent") or next(iter(sources), None)
        return {"items": items if _whole(items) else None, "agent": agent}

    def truncated(self) -> bool:
        return any(node.name == "openai_capture_truncated" for node in self.nodes)

    def has_opaque_output(self) -> bool:
        return not _whole(self.session.outputs)
