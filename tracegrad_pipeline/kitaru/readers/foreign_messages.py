"""Messages as tracing tools write them: OpenAI's form, OpenTelemetry's parts, and LangChain's two serialisations."""

from typing import NamedTuple

from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import fields, objects, text_of
from tracegrad_pipeline.pointers import resolve

_ROLES = {"developer": "system", "human": "user", "ai": "assistant"}
_TOOL_PARTS = ("tool_call", "tool_call_response", "tool_use", "tool_result", "thinking", "reasoning")


class Foreign(NamedTuple):
    role: str
    text: str | None
    """None when it holds an image or a file."""


def unwrapped(value: JsonValue) -> JsonValue:
    """With each of LangChain's serialised objects as its plain fields."""
    if isinstance(value, list):
        return [unwrapped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "constructor" and "lc" in value:
        return {"additional_kwargs": {}} | fields(unwrapped(value.get("kwargs")))
    return {name: unwrapped(item) for name, item in value.items()}


def _foreign(message: dict[str, JsonValue]) -> Foreign:
    role, content = str(message.get("role") or message.get("type")), message.get("parts") or message.get("content")
    if isinstance(content, list):
        # OpenTelemetry's text parts name their text "content".
        content = [
            fields(part).get("content", part) if fields(part).get("type") == "text" else part
            for part in content
            if fields(part).get("type") not in _TOOL_PARTS
        ]
    return Foreign(_ROLES.get(role, role), text_of(content or ""))


def messages_around(inputs: JsonValue, selector: str | None) -> list[Foreign]:
    """The list of messages that holds the text which an importer's selector points at."""
    steps = (selector or "").split("/")
    for length in range(1, len(steps)):
        found = [_foreign(each) for each in objects(unwrapped(resolve(inputs, "/".join(steps[:length]))))]
        if any(each.role in ("system", "user") for each in found):
            return found
    return []
