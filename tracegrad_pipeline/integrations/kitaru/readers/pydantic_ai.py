"""PydanticAI: the prompt is every system part plus `instructions`; the selector covers only the last part."""

from kitaru.api_models.v1.session import SessionOrigin
from kitaru.api_models.v1.session_node import NodeStatus
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.integrations.kitaru.readers.generic import Message, Reader, fields, objects
from tracegrad_pipeline.sessions.trace import ToolOutcome

_ROLES = {"user-prompt": "user", "text": "assistant", "tool-call": "assistant"}


def _parts(node: Node) -> list[dict[str, JsonValue]]:
    return [part for message in objects(node.inputs) for part in objects(message.get("parts"))]


def _instructions(node: Node) -> JsonValue:
    # Only the latest are sent. When the inputs hold earlier turns, the adapter moves them to the front.
    given = [message.get("instructions") for message in objects(node.inputs)]
    return (given[-1] or given[0]) if given else None


class PydanticAIReader(Reader):
    def system_prompt(self, node: Node) -> str | None:
        parts = _parts(node)
        if not parts:
            return None
        system = [part.get("content") for part in parts if part.get("part_kind") == "system-prompt"]
        return "\n\n".join(text for text in [*system, _instructions(node)] if isinstance(text, str) and text.strip())

    def messages(self, node: Node) -> list[Message] | None:
        parts = _parts(node)
        return (
            [
                Message(
                    _ROLES.get(str(part.get("part_kind")), str(part.get("part_kind"))),
                    part["content"] if "content" in part else [part.get("tool_name"), part.get("args")],
                )
                for part in parts
                if part.get("part_kind") != "system-prompt"
            ]
            if parts
            else None
        )

    def uses_instructions(self, node: Node) -> bool:
        return bool(_instructions(node))

    def tool_outcome(self, node: Node) -> ToolOutcome:
        outcome = super().tool_outcome(node)
        # Under a history policy this adapter never calls the tool, so a failure that is not marked
        # is a lookup that broke off, as when a parallel call missed first.
        broke_off = (
            outcome == "ran"
            and node.status is NodeStatus.FAILED
            and self.session.origin is SessionOrigin.REPLAY
            and not fields(node.attributes).get("provider_native")
        )
        return "interrupted" if broke_off else outcome
