"""Traces imported from other tools. Only their last turn is replayed, and their formats are not the adapters'."""

import ast
import json
import re
from contextlib import suppress
from functools import cached_property

from kitaru.api_models.v1.session import SessionDetailResponse
from kitaru.api_models.v1.session_node import NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.foreign_messages import Foreign, messages_around, unwrapped
from tracegrad_pipeline.kitaru.readers.generic import Place, Reader, Result, Sent, fields, objects, text_of
from tracegrad_pipeline.model.session import Flaw, parsed
from tracegrad_pipeline.pointers import resolve
from tracegrad_pipeline.shared.arguments import Arguments
from tracegrad_pipeline.shared.hashing import digest


def _spelled(value: JsonValue) -> JsonValue:
    """LangChain hands a tracer a tool's arguments as the text of a Python dict."""
    if isinstance(value := parsed(value), str) and value.startswith("{"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parsed(json.dumps(ast.literal_eval(value)))
    return value


def _agent_of(prompt: list[str] | None) -> str:
    """One agent's prompt may hold a clock or a count."""
    return "prompt " + digest([re.sub(r"\d+", "", part) for part in prompt or []], 8)


class ImportedReader(Reader):
    def __init__(self, session: SessionDetailResponse, nodes: list[Node]) -> None:
        turns = objects(fields(session.inputs).get("turns"))
        self._turn = turns[-1] if turns else {"inputs": session.inputs}
        super().__init__(
            session, [node for node in nodes if node.trace_id == self._turn.get("source_trace_id")] or nodes
        )

    def _in_tool(self, node: Node) -> bool:
        """A guardrail's model calls are no more the agent's than a tool's are."""
        kinds = [fields(each.attributes).get("langfuse.type") for each in self.ancestors(node)]
        return super().place(node).in_tool or "GUARDRAIL" in kinds

    @cached_property
    def _first_call(self) -> Node | None:
        return next((node for node in self.of_type(NodeType.LLM_CALL) if not self._in_tool(node)), None)

    @cached_property
    def _first_prompt(self) -> list[str] | None:
        return self.prompt(self._first_call) if self._first_call else None

    def place(self, node: Node) -> Place:
        # Importers mark the main agent's own span as a subagent's, so the prompt tells the agents apart.
        own = _agent_of(self.prompt(node)) if node.node_type is NodeType.LLM_CALL else None
        return Place(self._in_tool(node), None if own == _agent_of(self._first_prompt) else own)

    def prompt(self, node: Node) -> list[str] | None:
        selector = node.system_prompt_selector
        if selector is None:
            return None  # The agent may have had one that the tracer left out.
        parts = [each.text for each in messages_around(node.inputs, selector) if each.role == "system"]
        return list(filter(None, parts or [text_of(resolve(node.inputs, selector))])) or None

    def _conversation(self, node: Node) -> list[Foreign]:
        found = messages_around(node.inputs, node.input_text_selector or node.system_prompt_selector)
        return [each for each in found if each.role in ("user", "assistant") and each.text != ""]

    def messages(self, node: Node) -> list[Sent] | None:
        return [Sent(*each) for each in self._conversation(node)]

    def user_prompt(self, node: Node) -> str | None:
        return next((each.text for each in self._conversation(node)[-1:] if each.role == "user"), None)

    def arguments(self, node: Node) -> Arguments:
        given = _spelled(node.inputs)
        given = given if isinstance(given, dict) else super().arguments(node)
        if set(given) == {"args", "kwargs"} and not given["args"]:
            return fields(given["kwargs"])
        inner = _spelled(given["input"]) if set(given) == {"input"} else None
        return inner if isinstance(inner, dict) else given

    def result(self, node: Node, seen: Sent | None) -> Result:
        value = unwrapped(node.outputs["output"] if set(fields(node.outputs)) == {"output"} else node.outputs)
        return Result(fields(value)["content"] if {"content", "tool_call_id"} <= set(fields(value)) else value)

    def answer_for(self, node: Node, seen: Sent | None) -> tuple[JsonValue, dict[str, JsonValue]]:
        return self.result(node, seen).visible, {"imported": True}

    def flaws(self) -> set[Flaw]:
        first, results = (
            self._first_call,
            [self.result(node, None).visible for node in self.of_type(NodeType.TOOL_CALL)],
        )
        # A LangGraph command steers the graph. Served as text, it would not.
        steers = any({"goto", "update"} <= set(fields(each)) or str(each).startswith("Command(") for each in results)
        words = first and self.user_prompt(first) and all(each.text for each in self._conversation(first))
        return {"beyond_an_import"} if self._first_prompt and (steers or not words) else set()

    def offered_tools(self, node: Node) -> dict[str, list[str]] | None:
        tools = [fields(each.get("function")) or each for each in objects(fields(node.inputs).get("tools"))]
        return {str(each.get("name")): list(fields(resolve(each, "/parameters/properties"))) for each in tools} or None

    def _state(self, first_call: Node) -> JsonValue:
        """A graph's input. Its first step was also given what a checkpointer held."""
        steps = [node.inputs for node in self.ancestors(first_call)[:2]]
        # LangSmith wraps a state that is not a dict.
        states = [self._turn.get("inputs"), *steps, *(fields(each).get("input") for each in steps)]
        return unwrapped(max(states, key=lambda state: len(objects(fields(state).get("messages")))))

    def opening(self, first_call: Node) -> JsonValue:
        said: JsonValue = [{"role": each.role, "content": each.text} for each in self._conversation(first_call)]
        return {"said": said, "imported": self._state(first_call)}
