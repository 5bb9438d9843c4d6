"""Putting recorded prompts, turns and results back into PydanticAI's own types."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, ToolReturn
from pydantic_ai.exceptions import ToolFailed, ToolRetryError
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from tracegrad_agent.brief import Json
from tracegrad_agent.history import Answer, RecordedFailure

_OPENING = 80


def _is_prompt(part: object) -> bool:
    return isinstance(part, SystemPromptPart) and bool(part.content.strip())


def _system_texts(messages: Sequence[ModelMessage]) -> list[str]:
    return [
        part.content
        for message in messages
        for part in message.parts
        if isinstance(part, SystemPromptPart) and _is_prompt(part)
    ]


def prompt_of(request: ModelRequestContext) -> list[str]:
    """Each system part, and then the instructions as one."""
    instructions = InstructionPart.join(request.model_request_parameters.instruction_parts or [])
    return _system_texts(request.messages) + ([instructions] if instructions else [])


def with_system_texts(messages: Sequence[ModelMessage], texts: Sequence[str]) -> list[ModelMessage]:
    """Each keeps its place if there are as many as before. Otherwise they all come first."""
    in_place, left = len(texts) == len(_system_texts(messages)), list(texts)
    changed: list[ModelMessage] = []
    for message in messages:
        if isinstance(message, ModelRequest) and in_place:
            message = replace(
                message, parts=[SystemPromptPart(left.pop(0)) if _is_prompt(part) else part for part in message.parts]
            )
        elif isinstance(message, ModelRequest):
            kept = [part for part in message.parts if not _is_prompt(part)]
            message, left = replace(message, parts=[*map(SystemPromptPart, left), *kept]), []
        changed.append(message)
    return changed


def _split_as(text: str, live: Sequence[InstructionPart]) -> list[InstructionPart]:
    """A recording joins the instructions, and a model may get each as a message, with a cache point between two."""
    if text == InstructionPart.join(live):
        return list(live)
    paragraphs, starts = text.split("\n\n"), [0]
    if len(paragraphs) < len(live) or not live:
        return [InstructionPart(text)]
    for position, part in enumerate(live[1:], 1):
        opening = part.content.partition("\n\n")[0][:_OPENING]
        possible = range(starts[-1] + 1, len(paragraphs) - (len(live) - position) + 1)
        starts.append(
            max(possible, key=lambda at: (SequenceMatcher(None, opening, paragraphs[at][:_OPENING]).ratio(), at))
        )
    texts = ["\n\n".join(paragraphs[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)]
    # Joining stripped the white space at both ends.
    first, last = live[0].content, live[-1].content
    texts[0] = first[: len(first) - len(first.lstrip())] + texts[0].lstrip()
    texts[-1] = texts[-1].rstrip() + last[len(last.rstrip()) :]
    return [replace(part, content=each) for part, each in zip(live, texts, strict=True)]


def with_prompt(request: ModelRequestContext, parts: Sequence[str]) -> ModelRequestContext:
    live = request.model_request_parameters.instruction_parts or []
    ends_in_instructions = parts and (live or not _system_texts(request.messages))
    system, instructions = (parts[:-1], parts[-1]) if ends_in_instructions else (parts, None)
    changed = copy(request)
    *earlier, last = with_system_texts(request.messages, system)
    changed.messages = [*earlier, replace(last, instructions=instructions) if isinstance(last, ModelRequest) else last]
    split = _split_as(instructions, live) if instructions else []
    changed.model_request_parameters = replace(request.model_request_parameters, instruction_parts=split)
    return changed


def conversation(recorded: Json, asked: str | None) -> list[ModelMessage]:
    """`asked` takes the place of the user's last message."""
    messages = ModelMessagesTypeAdapter.validate_python(recorded)
    parts = [part for message in messages for part in message.parts]
    for part in parts:
        if isinstance(part, SystemPromptPart):
            part.dynamic_ref = None  # Or it would be rendered again, from today's world.
    for part in [each for each in parts if isinstance(each, UserPromptPart)][-1:] if asked else ():
        part.content = asked or ""
    return messages


def from_words(said: Json) -> list[ModelMessage]:
    """The earlier turns of an imported trace."""
    return [
        ModelRequest([UserPromptPart(each["content"])])
        if each["role"] == "user"
        else ModelResponse([TextPart(each["content"])])
        for each in said
    ]


def _part(**fields: Json) -> Any:
    """Only PydanticAI's own validation knows how to make an image out of its JSON."""
    return ModelMessagesTypeAdapter.validate_python([{"kind": "request", "parts": [fields]}])[0].parts[0]


def result_of(answer: Answer, tool: str, call_id: str) -> Any:
    """Raises what the tool raised."""
    identity, told, result = {"tool_name": tool, "tool_call_id": call_id}, answer.hints.get("told"), answer.result
    if answer.error and answer.hints.get("retry"):
        raise (
            ModelRetry(told)
            if isinstance(told, str)
            else ToolRetryError(_part(part_kind="retry-prompt", content=told, **identity))
        )
    if answer.error:
        deferrals = {each.__name__: each() for each in (ApprovalRequired, CallDeferred)}
        raise ToolFailed(told) if isinstance(told, str) else deferrals.get(answer.error, RecordedFailure(answer.error))
    if not (isinstance(result, dict) and result.get("kind") == "tool-return" and "return_value" in result):
        return _part(part_kind="tool-return", content=result, **identity).content
    return ToolReturn(
        _part(part_kind="tool-return", content=result["return_value"], **identity).content,
        content=result["content"] and _part(part_kind="user-prompt", content=result["content"]).content,
        metadata=result.get("metadata"),
        tools=result.get("tools"),
    )
