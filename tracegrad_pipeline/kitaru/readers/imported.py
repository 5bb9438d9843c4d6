"""Traces imported from other tools. Only their last turn is replayed, and their formats are not the adapters'."""

from functools import cached_property

from kitaru.api_models.v1.session import SessionDetailResponse
from kitaru.api_models.v1.session_node import NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import Place, Reader, Result, Sent, fields, objects, text_of
from tracegrad_pipeline.model.session import Arguments, parsed
from tracegrad_pipeline.pointers import resolve
from tracegrad_pipeline.records import digest
from tracegrad_pipeline.text import as_text

_SYSTEM_ROLES = ("system", "developer")


def _role(message: dict[str, JsonValue]) -> JsonValue:
    return message.get("role") or message.get("type")


def _said_last(value: JsonValue, roles: tuple[str, ...]) -> str:
    messages = [each for each in objects(fields(value).get("messages")) if _role(each) in roles]
    return as_text(messages[-1].get("content") if messages else value)


class ImportedReader(Reader):
    def __init__(self, session: SessionDetailResponse, nodes: list[Node]) -> None:
        self._turns = objects(fields(session.inputs).get("turns"))
        last = self._turns[-1].get("source_trace_id") if self._turns else None
        super().__init__(session, [node for node in nodes if node.trace_id == last] or nodes)

    @cached_property
    def _first_prompt(self) -> list[str] | None:
        calls = [node for node in self.of_type(NodeType.LLM_CALL) if not Reader.place(self, node).in_tool]
        return next(filter(None, map(self.prompt, calls)), None)

    def place(self, node: Node) -> Place:
        # Importers mark the main agent's own span as a subagent's, so the prompt tells the agents apart.
        other = node.node_type is NodeType.LLM_CALL and self.prompt(node) != self._first_prompt
        return Place(super().place(node).in_tool, f"prompt {digest(self.prompt(node), 8)}" if other else None)

    def prompt(self, node: Node) -> list[str] | None:
        selector = node.system_prompt_selector
        if selector is None:
            return None if node.inputs is None else []
        siblings = objects(resolve(node.inputs, selector.rsplit("/", 2)[0]))
        texts = [text_of(each.get("content")) for each in siblings if _role(each) in _SYSTEM_ROLES]
        return [text for text in texts if text] or super().prompt(node)

    def arguments(self, node: Node) -> Arguments:
        given = super().arguments(node)
        if set(given) == {"args", "kwargs"} and not given["args"]:
            return fields(given["kwargs"])
        return fields(parsed(given["input"])) or given if set(given) == {"input"} else given

    def result(self, node: Node, seen: Sent | None) -> Result:
        value = node.outputs["output"] if set(fields(node.outputs)) == {"output"} else node.outputs
        return Result(fields(value)["content"] if {"content", "tool_call_id"} <= set(fields(value)) else value)

    def answer_for(self, node: Node, seen: Sent | None) -> tuple[JsonValue, dict[str, JsonValue]]:
        return self.result(node, seen).visible, {}

    def offered_tools(self, node: Node) -> dict[str, list[str]] | None:
        tools = [fields(each.get("function")) or each for each in objects(fields(node.inputs).get("tools"))]
        return {str(each.get("name")): list(fields(resolve(each, "/parameters/properties"))) for each in tools} or None

    def opening(self, first_call: Node) -> JsonValue:
        if not self._turns:
            return None
        earlier: list[JsonValue] = [
            {"role": role, "content": _said_last(turn[side], names)}
            for turn in self._turns[:-1]
            for side, role, names in (
                ("inputs", "user", ("user", "human")),
                ("outputs", "assistant", ("assistant", "ai")),
            )
            if turn.get(side) is not None
        ]
        return {"imported": self._turns[-1].get("inputs"), "earlier": earlier}
