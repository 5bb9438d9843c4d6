"""The reader for any framework that sets `system_prompt_selector`, and the base of the others."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from kitaru.api_models.v1.session import SessionDetailResponse
from kitaru.api_models.v1.session_node import NodeStatus, NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.model.session import Flaw, ToolOutcome, Trait, parsed
from tracegrad_pipeline.pointers import resolve
from tracegrad_pipeline.shared.arguments import Arguments

MISS = re.compile(r"No (?:history|static) result for tool '([^']+)'")
_PER_CALL_KEYS = frozenset({"id", "call_id", "tool_call_id", "tool_use_id", "run_id", "timestamp"})


@dataclass(frozen=True)
class Place:
    in_tool: bool
    nested_agent: str | None

    @property
    def root(self) -> bool:
        return not self.in_tool and self.nested_agent is None


class Sent(NamedTuple):
    """One message of a model call. A tool's result has the role "tool" and its call's id."""

    role: str
    content: JsonValue
    call_id: str | None = None
    failed: bool = False


class Asked(NamedTuple):
    """A tool call as the model wrote it."""

    call_id: str
    name: str
    arguments: JsonValue


class Said(NamedTuple):
    text: str
    calls: list[Asked]


class Result(NamedTuple):
    """What a tool gave."""

    visible: JsonValue
    """The part that a model is shown."""
    whole: bool = True


def fields(value: JsonValue) -> dict[str, JsonValue]:
    return value if isinstance(value, dict) else {}


def objects(value: JsonValue) -> list[dict[str, JsonValue]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(content: JsonValue) -> str | None:
    """A message's content, whether it is a string or a list of text blocks."""
    if isinstance(content, list):
        blocks = [block if isinstance(block, str) else fields(block).get("text") for block in content]
        texts = [block for block in blocks if isinstance(block, str)]
        return "".join(texts) if len(texts) == len(blocks) else None
    return content if isinstance(content, str) else None


def holds_text(value: JsonValue, text: str) -> bool:
    return json.dumps(text)[1:-1] in json.dumps(value)


def _without(value: JsonValue, prompt: JsonValue) -> JsonValue:
    """The inputs less the system prompt, and less the ids that each message gets anew."""
    if isinstance(value, list):
        return [_without(item, prompt) for item in value]
    if isinstance(value, dict):
        volatile = _PER_CALL_KEYS if "role" in value or "type" in value else ()
        return {key: _without(item, prompt) for key, item in value.items() if key not in volatile}
    return None if value == prompt else value


class Reader:
    tells_messages_apart = False
    """Whether it knows a model's own answers from the rest, without which later calls cannot be compared."""

    def __init__(self, session: SessionDetailResponse, nodes: list[Node]) -> None:
        self.session = session
        never = datetime.max.replace(tzinfo=UTC)
        self.nodes = sorted(nodes, key=lambda node: (node.started_at or never, node.id))
        self._by_id = {node.external_id: node for node in nodes}

    def stamped(self, name: str) -> JsonValue:
        return fields(self.session.metadata.get("tracegrad_agent")).get(name)

    def of_type(self, node_type: NodeType) -> list[Node]:
        return [node for node in self.nodes if node.node_type is node_type]

    def ancestors(self, node: Node) -> list[Node]:
        """Outermost first."""
        found: dict[str, Node] = {}
        while (parent := self._by_id.get(node.parent_external_id or "")) and parent.external_id not in found:
            found[parent.external_id] = node = parent
        return list(reversed(found.values()))

    def place(self, node: Node) -> Place:
        above = self.ancestors(node)
        agents = [each.name for each in above if each.node_type is NodeType.SUBAGENT_CALL]
        in_tool = any(each.node_type is NodeType.TOOL_CALL for each in above)
        return Place(in_tool=in_tool, nested_agent=agents[-1] if agents else None)

    def speaker(self, node: Node) -> str:
        return self.place(node).nested_agent or ""

    def prompt(self, node: Node) -> list[str] | None:
        """Its parts, or None when they cannot be read."""
        if node.system_prompt_selector is None:
            # Had a helper received the override, its adapter would have set a selector.
            return None if node.inputs is None or self.place(node).root else []
        text = text_of(resolve(node.inputs, node.system_prompt_selector))
        return None if text is None else [text]

    def messages(self, node: Node) -> list[Sent] | None:
        """What the call was sent besides its prompt, without ids or times."""
        if node.inputs is None:
            return None
        return [Sent("inputs", _without(node.inputs, resolve(node.inputs, node.system_prompt_selector)))]

    def user_prompt(self, node: Node) -> str | None:
        if node.input_text_selector is not None:
            return text_of(resolve(node.inputs, node.input_text_selector))
        asked = [message.content for message in self.messages(node) or [] if message.role == "user"]
        return text_of(asked[-1]) if asked else None

    def said(self, node: Node) -> Said:
        return Said("", [])

    def provider_side_tools(self, node: Node) -> list[str]:
        """Tools that a model call ran at the provider and that have no node of their own."""
        calls = objects(fields(node.attributes).get("provider_native_calls"))
        return [str(call.get("tool_name")) for call in calls]

    def handoffs(self, node: Node) -> list[str]:
        return []

    def call_id(self, node: Node) -> str | None:
        return node.external_id

    def arguments(self, node: Node) -> Arguments:
        given = parsed(node.inputs)
        return given if isinstance(given, dict) else {} if given is None else {"input": given}

    def tool_outcome(self, node: Node) -> ToolOutcome:
        attributes = fields(node.attributes)
        if attributes.get("execution") == "short_circuited":
            return "skipped"
        failed = node.status is not NodeStatus.COMPLETED and not attributes.get("recorded_failure")
        if failed and (attributes.get("mocked") or MISS.match(node.error or "")):
            return "missed"
        return "served" if attributes.get("mocked") else "ran"

    def result(self, node: Node, seen: Sent | None) -> Result:
        return Result(node.outputs, whole=not fields(node.attributes).get("outputs_bounded"))

    def answer_for(self, node: Node, seen: Sent | None) -> tuple[JsonValue, dict[str, JsonValue]]:
        """What a replay of the call is answered with, and the hints that go with it."""
        return node.outputs, {}

    def plain_result(self, node: Node) -> Result:
        """The value that the tool returned. It is not whole where it was more than a value."""
        return self.result(node, None)

    def is_rich(self, node: Node, seen: Sent | None) -> bool:
        """The model was shown something else than Kitaru's adapter would serve for this call."""
        return False

    def traits(self, calls: list[Node]) -> set[Trait]:
        """`calls` are the model calls outside tools, of which there is at least one."""
        return set()

    def flaws(self) -> set[Flaw]:
        return set()

    def steps(self) -> dict[str, str | None]:
        return {}

    def signals(self) -> list[str]:
        return []

    def offered_tools(self, node: Node) -> dict[str, list[str]] | None:
        return None

    def opening(self, first_call: Node) -> JsonValue:
        return None

    def truncated(self) -> bool:
        return bool(self.session.metadata.get("recording_truncated") or self.session.metadata.get("dropped_nodes"))

    def has_opaque_output(self) -> bool:
        return False

    def output(self) -> JsonValue:
        return resolve(self.session.outputs, self.session.output_text_selector or "")
