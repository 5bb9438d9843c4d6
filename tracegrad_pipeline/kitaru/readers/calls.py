"""A session's model and tool calls, joined up: what each was sent, what it gave, and who saw that."""

import json
from collections.abc import Iterator
from functools import cached_property

from kitaru.api_models.v1.session_node import NodeStatus, NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.branches import branches
from tracegrad_pipeline.kitaru.readers.generic import MISS, Asked, Reader, Said, Sent, fields
from tracegrad_pipeline.model.session import (
    Message,
    ModelCall,
    RecordedCall,
    ToolCall,
    parsed,
    result_hash,
    whole_prompt,
)
from tracegrad_pipeline.shared.arguments import Arguments, abridged
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import as_text, one_line, shorten, trimmed_hash

_MESSAGE_EXCERPT = 1000
_SHORTEST_QUOTE = 3
# Only these are kept, under any provider's prefix. Headers, cache keys and the like shape no answer and may be secret.
_SETTINGS_THAT_SHAPE_AN_ANSWER = (
    "temperature",
    "top_p",
    "top_k",
    "max_tokens",
    "max_output_tokens",
    "max_completion_tokens",
    "seed",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "stop",
    "stop_sequences",
    "parallel_tool_calls",
    "tool_choice",
    "response_format",
    "thinking",
    "thinking_config",
    "reasoning",
    "effort",
    "verbosity",
    "safety_settings",
)


def _params(node: Node) -> str:
    suffixes = tuple(f"_{name}" for name in _SETTINGS_THAT_SHAPE_AN_ANSWER)
    kept = {name: value for name, value in (node.model_params or {}).items() if f"_{name}".endswith(suffixes)}
    return json.dumps(kept, sort_keys=True)


def _bounded(arguments: Arguments) -> Arguments:
    return {name: abridged(value) for name, value in arguments.items()}


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and len(value.strip()) >= _SHORTEST_QUOTE:
        yield value.strip()


def said_hash(said: Said) -> str:
    """tracegrad-agent works out the same hash as a replay runs. Words beside a tool call decide nothing."""
    return digest(sorted(digest([call.name, call.arguments]) for call in said.calls) or said.text, 16)


class Calls:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self.model_nodes = [node for node in reader.of_type(NodeType.LLM_CALL) if not reader.place(node).in_tool]
        self.tool_nodes = [
            node
            for node in reader.of_type(NodeType.TOOL_CALL)
            if reader.tool_outcome(node) != "ran" or not reader.place(node).in_tool
        ]
        self.prompts: dict[str, list[str]] = {}
        self.messages: dict[str, Message] = {}
        self._seen: dict[str, tuple[Sent, str]] = {}
        self._latest_result: dict[int, str] = {}
        self._said = [reader.said(node) for node in self.model_nodes]
        self._hashes: dict[tuple[str, ...], str] = {}
        self.model_calls = [self._model_call(position, node) for position, node in enumerate(self.model_nodes)]

    def _message_hash(self, message: Sent) -> str:
        if message.call_id is not None:
            if message.call_id not in self._seen:
                self._seen[message.call_id] = message, result_hash(message.content)
            return self._seen[message.call_id][1]
        hashed = digest([message.role, message.content], 16)
        if hashed not in self.messages:
            excerpt = shorten(as_text(message.content), _MESSAGE_EXCERPT)
            self.messages[hashed] = Message(role=message.role, hash=hashed, excerpt=excerpt)
        return hashed

    def _inputs_hash(self, position: int, node: Node) -> str | None:
        if position and not self._reader.tells_messages_apart:
            return ""
        messages = self._reader.messages(node)
        if messages is None:
            return None
        self._latest_result[position] = next((each.call_id for each in reversed(messages) if each.call_id), "")
        given = [each for each in messages if not position or each.role != "assistant"]
        # Results of parallel calls come in any order.
        results = sorted(self._message_hash(each) for each in given if each.role == "tool")
        return digest([[self._message_hash(each) for each in given if each.role != "tool"], results], 16)

    def _quotes(self, position: int, prompt: str) -> bool:
        first = whole_prompt(next(iter(self.prompts.values())))
        return prompt != first and any(
            text in prompt and text not in first
            for said in self._said[:position]
            for text in _texts([parsed(said.text), *(call.arguments for call in said.calls)])
        )

    def _model_call(self, position: int, node: Node) -> ModelCall:
        parts, served = self._reader.prompt(node), node.status is NodeStatus.COMPLETED
        prompt_hash = None if parts is None else self._hashes.get(tuple(parts))
        if parts is not None and prompt_hash is None:
            prompt_hash = self._hashes[tuple(parts)] = trimmed_hash(whole_prompt(parts))
            self.prompts[prompt_hash] = parts
        return ModelCall(
            speaker=self._reader.speaker(node),
            root=self._reader.place(node).root,
            prompt_hash=prompt_hash,
            inputs_hash=self._inputs_hash(position, node),
            said_hash=said_hash(self._said[position]),
            quotes=parts is not None and len(self.prompts) > 1 and self._quotes(position, whole_prompt(parts)),
            requested_model=node.requested_model,
            model=node.model if served else None,
            provider=node.model_provider if served else None,
            params=_params(node),
        )

    def _turn(self, node: Node) -> int:
        starts = [call.started_at for call in self.model_nodes]
        return sum(bool(start and node.started_at and start <= node.started_at) for start in starts)

    def _asked(self, node: Node, turn: int) -> tuple[int, Asked] | None:
        """The call as a model wrote it, and which model call did. Beside other agents, that need not be the latest."""
        calls = [(at, call) for at in reversed(range(turn)) for call in self._said[at].calls if call.name == node.name]
        call_id, latest = self._reader.call_id(node), [each for each in calls if each[0] == turn - 1]
        return (
            next((each for each in calls if each[1].call_id == call_id), None)
            or next((each for each in calls if each[1].arguments == node.inputs), None)
            or (latest[0] if len(latest) == 1 else None)
        )

    @cached_property
    def _branches(self) -> list[int]:
        return branches(self.model_nodes, self._said, self._latest_result)

    @cached_property
    def tools(self) -> list[tuple[ToolCall, RecordedCall, bool]]:
        """Each call in brief, in full, and whether its result is rich."""
        return [self._tool(node) for node in self.tool_nodes]

    def _tool(self, node: Node) -> tuple[ToolCall, RecordedCall, bool]:
        reader, turn, attributes = self._reader, self._turn(node), fields(node.attributes)
        name, arguments = node.tool_name or node.name, reader.arguments(node)
        asker, asked = self._asked(node, turn) or (None, None)
        seen, seen_hash = self._seen.get(asked.call_id if asked else "", (None, None))
        # tracegrad-agent says which recorded call it took this one for, when only defaults or a set's order differ.
        written = attributes.get("same_as") or (asked.arguments if asked else None)
        other = written if isinstance(written, dict) and written != arguments else None
        error = None if node.status is NodeStatus.COMPLETED else node.error or "failed"
        result = reader.result(node, seen)
        call = ToolCall(
            name=name,
            arguments=_bounded(arguments),
            asked=None if other is None else _bounded(other),
            outcome=reader.tool_outcome(node),
            turn=turn,
            agent="" if asker is None else self.model_calls[asker].speaker,
            branch=0 if asker is None else self._branches[asker],
            order=order if isinstance(order := attributes.get("order"), int) else None,
            result_hash=result_hash(result.visible) if result.whole and error is None else None,
            seen_hash=seen_hash,
            error=error and one_line(error),
            provider_side=bool(attributes.get("provider_native")),
        )
        answer, hints = reader.answer_for(node, seen)
        hints |= {"key_order": attributes["key_order"]} if "key_order" in attributes else {}
        rich = error is None and ("key_order" in hints or reader.is_rich(node, seen))
        value, plain = reader.plain_result(node)
        whole = RecordedCall(
            name=name,
            arguments=arguments,
            asked=other,
            agent=call.agent,
            branch=call.branch,
            turn=turn,
            result_hash=call.result_hash,
            result=answer,
            error=error,
            plain=plain,
            value=value,
            hints=hints,
        )
        return call, whole, rich

    def without_nodes(self) -> Iterator[ToolCall]:
        for turn, node in enumerate(self.model_nodes, 1):
            for name in self._reader.provider_side_tools(node):
                yield ToolCall(name=name, arguments={}, outcome="ran", turn=turn, provider_side=True)
            for name in self._reader.handoffs(node):
                yield ToolCall(name=f"handoff to {name}", arguments={}, outcome="skipped", turn=turn, result_hash="")
        miss = MISS.search(self._reader.session.error or "")
        if miss and not any(call.outcome == "missed" for call, _, _ in self.tools):
            yield ToolCall(name=miss[1], arguments={}, outcome="missed", turn=len(self.model_nodes), error=miss[0])
