"""PydanticAI: the prompt is every system part plus `instructions`; the selector covers only the last part."""

from kitaru.api_models.v1.session import SessionOrigin, SessionStatus
from kitaru.api_models.v1.session_node import NodeStatus
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import Asked, Reader, Result, Said, Sent, fields, objects
from tracegrad_pipeline.model.session import ToolOutcome, Trait, parsed

_ROLES = {"user-prompt": "user", "text": "assistant", "tool-call": "assistant", "thinking": "assistant"}
_RESULTS = ("tool-return", "retry-prompt")
_RICH_KINDS = ("tool-return", "binary", "image-url", "audio-url", "video-url", "document-url", "uploaded-file")


def _parts(node: Node) -> list[dict[str, JsonValue]]:
    return [part for message in objects(node.inputs) for part in objects(message.get("parts"))]


def _instructions(node: Node) -> JsonValue:
    # Only the latest are sent. When the inputs hold earlier turns, the adapter moves them to the front.
    messages = objects(node.inputs)
    moved = len(messages) > 1 and all(
        part.get("part_kind") == "system-prompt" for part in objects(messages[0]["parts"])
    )
    return messages[-1].get("instructions") or (messages[0].get("instructions") if moved else None)


def _sent(part: dict[str, JsonValue]) -> Sent:
    kind = str(part.get("part_kind"))
    if kind in _RESULTS and part.get("tool_name"):
        failed = kind == "retry-prompt" or part.get("outcome") == "failed"
        return Sent("tool", part.get("content"), str(part.get("tool_call_id")), failed)
    content = part["content"] if "content" in part else [part.get("tool_name"), parsed(part.get("args"))]
    return Sent(_ROLES.get(kind, kind), content)


def _is_rich(value: JsonValue) -> bool:
    if isinstance(value, dict):
        return value.get("kind") in _RICH_KINDS or any(map(_is_rich, value.values()))
    return isinstance(value, list) and any(map(_is_rich, value))


class PydanticAIReader(Reader):
    tells_messages_apart = True

    def prompt(self, node: Node) -> list[str] | None:
        parts = _parts(node)
        system = [part.get("content") for part in parts if part.get("part_kind") == "system-prompt"]
        texts = [*system, _instructions(node)] if parts else []
        return [text for text in texts if isinstance(text, str) and text.strip()] if parts else None

    def messages(self, node: Node) -> list[Sent] | None:
        parts = _parts(node)
        return [_sent(part) for part in parts if part.get("part_kind") != "system-prompt"] if parts else None

    def said(self, node: Node) -> Said:
        parts = objects(fields(node.outputs).get("parts"))
        return Said(
            "".join(str(part.get("content")) for part in parts if part.get("part_kind") == "text"),
            [
                Asked(str(part.get("tool_call_id")), str(part.get("tool_name")), parsed(part.get("args")) or {})
                for part in parts
                if part.get("part_kind") == "tool-call"
            ],
        )

    def _ended_in_a_function(self, last_call: Node) -> bool:
        # The adapter neither records nor intercepts one. Plain structured output keeps its arguments'
        # names, or comes wrapped in "response", so an output that shares none was made by a function.
        return self.session.status is SessionStatus.COMPLETED and any(
            names and not names & set(fields(self.session.outputs))
            for call in self.said(last_call).calls
            if call.name.startswith("final_result")
            for names in [set(fields(call.arguments)) - {"response"}]
        )

    def traits(self, calls: list[Node]) -> set[Trait]:
        asked = [message.content for message in self.messages(calls[0]) or [] if message.role == "user"]
        last = asked[-1] if asked else None
        shown: dict[Trait, object] = {
            "instructions": any(_instructions(node) for node in calls if objects(node.inputs)),
            "output_function": self._ended_in_a_function(calls[-1]),
            "media": isinstance(last, list) and objects(last),
            "conversation": self.session.inputs is None and asked,
        }
        return {trait for trait, found in shown.items() if found}

    def opening(self, first_call: Node) -> JsonValue:
        return {"messages": first_call.inputs, "key_order": self.stamped("key_order")}

    def plain_result(self, node: Node) -> Result:
        return Result(node.outputs, whole=not _is_rich(node.outputs))

    def is_rich(self, node: Node, seen: Sent | None) -> bool:
        return _is_rich(node.outputs)

    def answer_for(self, node: Node, seen: Sent | None) -> tuple[JsonValue, dict[str, JsonValue]]:
        hints: dict[str, JsonValue] = {}
        if seen and seen.failed:
            kinds = {part.get("tool_call_id"): part.get("part_kind") for each in self.nodes for part in _parts(each)}
            hints |= {"told": seen.content, "retry": kinds.get(seen.call_id) == "retry-prompt"}
        return node.outputs, hints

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
