"""The reader for any framework that sets `system_prompt_selector`, and the base of the others."""

from dataclasses import dataclass
from datetime import UTC, datetime

from kitaru.api_models.v1.session import SessionDetailResponse
from kitaru.api_models.v1.session_node import NodeStatus, NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from kitaru.json_pointer import resolve_json_pointer
from pydantic import JsonValue

from tracegrad_pipeline.model.session import ToolOutcome
from tracegrad_pipeline.records import digest

MISS = "No history result for tool"
_PER_CALL_KEYS = frozenset({"id", "call_id", "tool_call_id", "tool_use_id", "run_id", "timestamp"})


@dataclass(frozen=True)
class Place:
    in_tool: bool
    nested_agent: str | None

    @property
    def root(self) -> bool:
        return not self.in_tool and self.nested_agent is None


@dataclass(frozen=True)
class Message:
    role: str
    content: JsonValue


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


def _without(value: JsonValue, prompt: str | None) -> JsonValue:
    """The inputs less the system prompt, and less the ids that each message gets anew."""
    if isinstance(value, list):
        return [_without(item, prompt) for item in value]
    if isinstance(value, dict):
        volatile = _PER_CALL_KEYS if "role" in value or "type" in value else ()
        return {key: _without(item, prompt) for key, item in value.items() if key not in volatile}
    return None if value == prompt else value


class Reader:
    def __init__(self, session: SessionDetailResponse, nodes: list[Node]) -> None:
        self.session = session
        never = datetime.max.replace(tzinfo=UTC)
        self.nodes = sorted(nodes, key=lambda node: (node.started_at or never, node.id))
        self._by_id = {node.external_id: node for node in nodes}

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

    def system_prompt(self, node: Node) -> str | None:
        """The empty string for a call that has none, and None when it cannot be read."""
        if node.system_prompt_selector is None:
            # Had a helper received the override, its adapter would have set a selector.
            return None if node.inputs is None or self.place(node).root else ""
        return text_of(resolve_json_pointer(node.inputs, node.system_prompt_selector)[1])

    def messages(self, node: Node) -> list[Message] | None:
        """What the call was sent besides its system prompt, without ids or times."""
        if node.inputs is None:
            return None
        selected = resolve_json_pointer(node.inputs, node.system_prompt_selector or "")[1]
        return [Message("inputs", _without(node.inputs, selected))]

    def user_prompt(self, node: Node) -> str | None:
        if node.input_text_selector is not None:
            return text_of(resolve_json_pointer(node.inputs, node.input_text_selector)[1])
        asked = [message.content for message in self.messages(node) or [] if message.role == "user"]
        return text_of(asked[-1]) if asked else None

    def uses_instructions(self, node: Node) -> bool:
        return False

    def prompt_parts(self, node: Node) -> int:
        return 1

    def output_function(self, last_call: Node) -> str | None:
        return None

    def provider_side_tools(self, node: Node) -> list[str]:
        """Tools that a model call ran at the provider and that have no node of their own."""
        calls = objects(fields(node.attributes).get("provider_native_calls"))
        return [str(call.get("tool_name")) for call in calls]

    def tool_outcome(self, node: Node) -> ToolOutcome:
        attributes = fields(node.attributes)
        failed = node.status is not NodeStatus.COMPLETED
        if failed and (attributes.get("mocked") or (node.error or "").startswith(MISS)):
            return "missed"
        return "served" if attributes.get("mocked") else "ran"

    def result_hash(self, node: Node) -> str | None:
        return None if fields(node.attributes).get("outputs_bounded") else digest(node.outputs)

    def output(self) -> JsonValue:
        output: JsonValue = resolve_json_pointer(self.session.outputs, self.session.output_text_selector or "")[1]
        return output
