"""PydanticAI: the prompt is every system part plus `instructions`; the selector covers only the last part."""

import json
from contextlib import suppress

from kitaru.api_models.v1.session import SessionOrigin, SessionStatus
from kitaru.api_models.v1.session_node import NodeStatus
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import Message, Reader, fields, objects
from tracegrad_pipeline.model.session import ToolOutcome

_ROLES = {"user-prompt": "user", "text": "assistant", "tool-call": "assistant"}


def _parts(node: Node) -> list[dict[str, JsonValue]]:
    return [part for message in objects(node.inputs) for part in objects(message.get("parts"))]


def _instructions(node: Node) -> JsonValue:
    # Only the latest are sent. When the inputs hold earlier turns, the adapter moves them to the front.
    given = [message.get("instructions") for message in objects(node.inputs)]
    return (given[-1] or given[0]) if given else None


def _prompt_parts(node: Node) -> list[str]:
    system = [part.get("content") for part in _parts(node) if part.get("part_kind") == "system-prompt"]
    return [text for text in [*system, _instructions(node)] if isinstance(text, str) and text.strip()]


def _argument_names(arguments: JsonValue) -> set[str]:
    with suppress(ValueError):
        return set(fields(json.loads(arguments) if isinstance(arguments, str) else arguments))
    return set()


class PydanticAIReader(Reader):
    def system_prompt(self, node: Node) -> str | None:
        return "\n\n".join(_prompt_parts(node)) if _parts(node) else None

    def prompt_parts(self, node: Node) -> int:
        return len(_prompt_parts(node))

    def output_function(self, last_call: Node) -> str | None:
        # The adapter neither records nor intercepts one. Plain structured output keeps its arguments'
        # names, or comes wrapped in "response", so an output that shares none was made by a function.
        for part in objects(fields(last_call.outputs).get("parts")):
            tool, names = str(part.get("tool_name")), _argument_names(part.get("args")) - {"response"}
            finished = self.session.status is SessionStatus.COMPLETED and tool.startswith("final_result")
            if finished and names and not names & set(fields(self.session.outputs)):
                return tool
        return None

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
