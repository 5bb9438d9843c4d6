"""LangGraph: no selector, subagents as plain spans, and tool results in an envelope with per-call ids."""

import json
import re
from collections.abc import Iterator
from functools import cached_property

from kitaru.api_models.v1.session import SessionDetailResponse, SessionOrigin, SessionStatus
from kitaru.api_models.v1.session_node import NodeStatus, NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import (
    Asked,
    Place,
    Reader,
    Result,
    Said,
    Sent,
    fields,
    holds_text,
    objects,
    text_of,
)
from tracegrad_pipeline.kitaru.readers.langgraph_steps import Answered, calls_without_a_tool
from tracegrad_pipeline.model.session import Flaw, Trait, all_steps, parsed, result_hash

_CUT = "__kitaru_capture__"
_TYPE = "__kitaru_langgraph_type__"
_ENVELOPE = "kitaru.langgraph.tool_result.v1"
_IN_CODE = "answered_in_code"
_AGENT_SPANS = ("model", "tools")
_ROLES = {"human": "user", "ai": "assistant"}
# The adapter's own marker, and the usual ones of people's redactors.
_REDACTED = re.compile(r"[\[<](?:REDACTED|redacted|MASKED|EMAIL|PHONE)\w*[\]>]")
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


def _answers(node: Node) -> list[dict[str, JsonValue]]:
    batches = fields(node.outputs).get("generations")
    generations = objects(batches[0]) if isinstance(batches, list) and batches else []
    return [fields(generation.get("message")) for generation in generations]


def _tool_calls_by_message(value: JsonValue) -> Iterator[tuple[JsonValue, JsonValue]]:
    if isinstance(value, dict) and value.get("type") == "ai":
        yield value.get("id"), value.get("tool_calls")
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tool_calls_by_message(item)


def _without_call_ids(value: JsonValue) -> JsonValue:
    if isinstance(value, list):
        return [_without_call_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    ids = ("id", "tool_call_id") if value.get(_TYPE) == "tool_message" else ()
    return {key: _without_call_ids(item) for key, item in value.items() if key not in ids}


def _tool_message(node: Node) -> dict[str, JsonValue]:
    return fields(node.outputs["payload"]) if fields(node.outputs).get("kind") == "tool_message" else {}


def _envelope(message: dict[str, JsonValue]) -> dict[str, JsonValue]:
    return {
        "schema": _ENVELOPE,
        "kind": "tool_message",
        "replayable": True,
        "payload": {_TYPE: "tool_message", **message},
    }


def _as_a_tool_node(step: Node, answered: Answered) -> Node:
    call, result = answered.call, answered.result
    message = {"content": result["content"], "status": result.get("status", "success"), "tool_call_id": call.call_id}
    about = {"node_type": NodeType.TOOL_CALL, "name": call.name, "tool_name": call.name, "attributes": {_IN_CODE: True}}
    place = {"external_id": call.call_id, "parent_external_id": step.external_id}
    return step.model_copy(update=about | place | {"inputs": call.arguments, "outputs": _envelope(message)})


class LangGraphReader(Reader):
    tells_messages_apart = True

    def __init__(self, session: SessionDetailResponse, nodes: list[Node]) -> None:
        super().__init__(session, nodes)
        # In a replay, tracegrad-agent lets such a node run only if it is declared safe.
        askers = [] if session.origin is SessionOrigin.REPLAY else self.of_type(NodeType.LLM_CALL)
        self._answered = list(calls_without_a_tool(self, [node for node in askers if not self._in_tool(node)]))
        if made := [_as_a_tool_node(each.step, each) for each in self._answered if each.step and each.key]:
            super().__init__(session, [*nodes, *made])

    def steps(self) -> dict[str, str | None]:
        return all_steps((each.step.name, each.key) for each in self._answered if each.step)

    def signals(self) -> list[str]:
        # A session that failed may have died in the very node that answers the call.
        finished = self.session.status is SessionStatus.COMPLETED
        return sorted({each.call.name for each in self._answered if each.step is None and finished})

    @cached_property
    def _tools_that_ran(self) -> list[Node]:
        return [node for node in self.of_type(NodeType.TOOL_CALL) if self.tool_outcome(node) == "ran"]

    @cached_property
    def _hand_built_speaker(self) -> str | None:
        """The first to call a model, unless the graph looks like one that `create_agent` made."""
        calls = [node for node in self.of_type(NodeType.LLM_CALL) if not self._in_tool(node)]
        return None if not calls or any(self._in_own_span(node, "model") for node in calls) else self.speaker(calls[0])

    @cached_property
    def _starting_state(self) -> JsonValue:
        """The input joined with what a checkpointer held, as the graph's first step was given it."""
        steps = [node for node in self.of_type(NodeType.SPAN) if len(self.ancestors(node)) == 1]
        states: list[JsonValue] = [*(node.inputs for node in steps if node.name != "__start__"), self.session.inputs]
        return states[0]

    @cached_property
    def _tool_calls(self) -> dict[str, JsonValue]:
        """By message id. A model call's own outputs lack them, so they are read from the step that returned it."""
        outputs: JsonValue = [node.outputs for node in self.of_type(NodeType.SPAN)]
        return {str(message): calls for message, calls in _tool_calls_by_message(outputs) if message and calls}

    def _in_own_span(self, node: Node, span: str) -> bool:
        names = [each.name for each in self.ancestors(node)[1:]]
        return names[:1] == [span] and not set(names[1:]) & set(_AGENT_SPANS)

    def _in_tool(self, node: Node) -> bool:
        # The adapter hangs whatever a tool starts under the root, so only the clock shows the nesting.
        started = (self.ancestors(node)[1:] or [node])[0].started_at
        return super().place(node).in_tool or any(
            started and tool.started_at and tool.ended_at and tool.started_at < started < tool.ended_at
            for tool in self._tools_that_ran
            if not self._in_own_span(node, "model") and not self._in_own_span(node, "tools")
        )

    def speaker(self, node: Node) -> str:
        return "/".join(each.name for each in self.ancestors(node)[1:])

    def place(self, node: Node) -> Place:
        if self._in_tool(node):
            return Place(in_tool=True, nested_agent=None)
        own_span = "model" if node.node_type is NodeType.LLM_CALL else "tools"
        if self._in_own_span(node, own_span) or self.speaker(node) == self._hand_built_speaker:
            return Place(in_tool=False, nested_agent=None)
        owners = [span.name for span in self.ancestors(node)[1:] if span.name not in _AGENT_SPANS]
        return Place(in_tool=False, nested_agent=owners[-1] if owners else node.name)

    def _prompt_messages(self, node: Node) -> list[dict[str, JsonValue]]:
        sent = _sent(node)
        if system := [message for message in sent if message.get("type") == "system"]:
            return system
        # A step of a hand-built graph often sends its prompt as a user's message.
        text = sent[0].get("content") if sent and sent[0].get("type") == "human" else None
        written = isinstance(text, str) and not self._in_own_span(node, "model")
        return sent[:1] if written and not holds_text(self._starting_state, str(text)) else []

    def prompt(self, node: Node) -> list[str] | None:
        if isinstance(node.inputs, list) and node.inputs and isinstance(node.inputs[0], str):
            return []  # A completion model takes plain strings.
        sent = _sent(node)
        contents = [message.get("content") for message in self._prompt_messages(node)]
        texts = [text_of([block]) for each in contents for block in (each if isinstance(each, list) else [each])]
        return None if not sent or _CUT in sent[0] or None in texts else [text for text in texts if text is not None]

    def messages(self, node: Node) -> list[Sent] | None:
        sent, prompt, messages = _sent(node), self._prompt_messages(node), []
        for message in (each for each in sent if not any(each is own for own in prompt)):
            role, content = str(message.get("type")), message.get("content")
            if _CUT in message or (not isinstance(content, str) and not _whole(content)):
                return None
            if role == "tool":
                messages.append(Sent(role, content, str(message.get("tool_call_id")), message.get("status") == "error"))
                continue
            messages.append(Sent(_ROLES.get(role, role), text_of(content) or content))
            calls = objects(message.get("tool_calls"))
            messages += [Sent("assistant", [call.get("name"), call.get("args")]) for call in calls]
        return messages if sent else None

    def said(self, node: Node) -> Said:
        answer = next(iter(_answers(node)), {})
        content = answer.get("content")
        blocks = content if isinstance(content, list) else [content]
        calls = fields(node.attributes).get("tool_calls") or self._tool_calls.get(str(answer.get("id")))
        return Said(
            "".join(text_of([block]) or "" for block in blocks),
            [Asked(str(call.get("id")), str(call.get("name")), call.get("args")) for call in objects(calls)],
        )

    def provider_side_tools(self, node: Node) -> list[str]:
        return super().provider_side_tools(node) + [
            str(block.get("name") or block["type"])
            for answer in _answers(node)
            for block in objects(answer.get("content"))
            if str(block.get("type")) in _PROVIDER_SIDE_BLOCKS
        ]

    def call_id(self, node: Node) -> str | None:
        return text_of(_tool_message(node).get("tool_call_id")) or node.external_id

    def result(self, node: Node, seen: Sent | None) -> Result:
        envelope = fields(node.outputs)
        whole = envelope.get("replayable") is not False and not envelope.get("loss_reasons") and _whole(node.outputs)
        if envelope.get("schema") != _ENVELOPE:
            return Result(node.outputs, whole)
        # tracegrad-agent serves what the model was shown, which middleware may have changed.
        message = _tool_message(node)
        shown = seen.content if seen else message.get("content")
        return Result(shown if message else _without_call_ids(envelope.get("payload")), whole)

    def plain_result(self, node: Node) -> Result:
        visible, whole = self.result(node, None)
        steers = fields(node.outputs).get("schema") == _ENVELOPE and not _tool_message(node)
        return Result(parsed(visible), whole and not steers)

    def is_rich(self, node: Node, seen: Sent | None) -> bool:
        message, payload = _tool_message(node), fields(node.outputs).get("payload")
        changed = seen and message and result_hash(seen.content) != result_hash(message.get("content"))
        # A handoff's result holds the conversation.
        return bool(changed or _IN_CODE in fields(node.attributes) or any(_tool_calls_by_message(payload)))

    def answer_for(self, node: Node, seen: Sent | None) -> tuple[JsonValue, dict[str, JsonValue]]:
        failed = node.status is not NodeStatus.COMPLETED
        if seen is None or not (failed or _tool_message(node)):
            return node.outputs, {}
        shown = _envelope(
            _tool_message(node) | {"content": seen.content, "status": "error" if seen.failed else "success"}
        )
        return shown | fields(node.outputs) | {"payload": shown["payload"]}, {"handled": failed}

    def traits(self, calls: list[Node]) -> set[Trait]:
        state, given = fields(self._starting_state), fields(self.session.inputs)
        earlier = objects(state.get("messages"))[:-1]
        texts = [text for message in earlier if (text := text_of(message.get("content")))]
        shown: dict[Trait, object] = {
            "whole_graph": self._hand_built_speaker is not None or self.steps(),
            "conversation": any(not holds_text(given, text) for text in texts),
            "ordered_inputs": self.stamped("key_order"),
        }
        return {trait for trait, found in shown.items() if found}

    def flaws(self) -> set[Flaw]:
        inputs = json.dumps(self.session.inputs)
        losses = [fields(node.outputs).get("loss_reasons") for node in self.of_type(NodeType.TOOL_CALL)]
        shown: dict[Flaw, object] = {
            "interrupted": self.session.metadata.get("interrupted")
            or {"resume", "goto"} <= set(fields(self.session.inputs)),
            "redacted": _REDACTED.search(inputs) or "custom_redactor" in json.dumps(losses),
            "unreadable": not _whole(self.session.inputs),
        }
        return {flaw for flaw, found in shown.items() if found}

    def opening(self, first_call: Node) -> JsonValue:
        thread = fields(fields(self.nodes[0].attributes).get("execution")).get("thread_id")
        state = self._starting_state if thread is not None and isinstance(self._starting_state, dict) else None
        return {"state": state, "key_order": self.stamped("key_order")}

    def output(self) -> JsonValue:
        state = fields(self.session.outputs)
        if state.get("structured_response") is not None:
            return state["structured_response"]
        messages = objects(state.get("messages"))
        if not messages:
            return super().output()
        return text_of(messages[-1].get("content")) or messages[-1].get("content")
