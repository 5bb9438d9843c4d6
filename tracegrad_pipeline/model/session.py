"""A session reduced to the evidence that a comparison needs."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import JsonValue

from tracegrad_pipeline.records import Record, StoredRecord

Number = TypeVar("Number", int, float)

# ran: for real. served: from history. missed: history had no answer.
# interrupted: the lookup in history broke off. skipped: middleware answered without running the tool.
ToolOutcome = Literal["ran", "served", "missed", "interrupted", "skipped"]


class SessionRef(Record):
    id: str
    changeable: bool
    """Unfinished and imported sessions can still change, so nothing about them is cached."""


class ModelCall(Record):
    path: str
    """The names of the nodes above and including this one. A call's counterpart has the same path."""
    root: bool
    prompt_hash: str | None
    """None when the prompt cannot be read. A call with no system prompt has the hash of ""."""
    requested_model: str | None = None
    model: str | None = None
    provider: str | None = None
    params: str = "{}"


class ToolCall(Record):
    name: str
    arguments: str
    """Shortened for display; empty when the call has none."""
    key: str
    """Equal for calls that history cannot tell apart."""
    outcome: ToolOutcome
    result_hash: str | None = None
    """None when the call failed or its result was not recorded whole."""
    error: str | None = None
    provider_side: bool = False
    nested_agent: str | None = None
    """Set when an agent that runs outside any tool made the call."""

    @property
    def shown(self) -> str:
        return f"{self.name}({self.arguments})"


class Usage(Record):
    """Leaves out work done inside tools, which a replay never repeats. None means unknown."""

    model_calls: int = 0
    root_calls: int = 0
    tool_calls: int = 0
    tokens: int | None = None
    cost: float | None = None
    model_seconds: float | None = None


class Trace(StoredRecord):
    session_id: str
    number: int
    created: datetime
    agent_version_id: str | None = None
    finished: bool = True
    error: str | None = None
    truncated: bool = False
    """The adapter dropped nodes or output, so the absence of a call proves nothing."""
    model_calls: list[ModelCall]
    """Distinct calls, earliest first."""
    tool_calls: list[ToolCall]
    """Every call, earliest first."""
    system_prompt_hash: str | None = None
    """The first root call's, untrimmed, as a prompt file's is."""
    messages_hash: str | None
    """The first root call's messages other than its system prompt; None when unreadable."""
    message_count: int = 1
    conversation_outside_inputs: bool = False
    uses_instructions: bool = False
    """The prompt is in PydanticAI's `instructions`, which an override does not remove."""
    prompt_parts: int = 1
    """How many pieces the first root prompt came in. An override replaces them all."""
    output_function: str | None = None
    """The output tool whose result was not its arguments, so code that no policy covers made it."""
    usage: Usage
    seconds: float | None = None
    question: str = ""
    answer: str = ""

    @property
    def root_calls(self) -> list[ModelCall]:
        return [call for call in self.model_calls if call.root]


class Recording(Record):
    """A trace with the full texts, which are too large to keep for a whole cohort."""

    trace: Trace
    system_prompt: str | None
    user_prompt: str | None
    output: JsonValue
    """The final answer: structured where the agent's is, else text."""


class Evaluation(Record):
    session_id: str
    evaluator: str
    evaluator_version: int
    evaluator_version_id: str
    params_hash: str
    name: str
    score: float | None = None
    value: str | None = None
    passed: bool | None = None
    explanation: str | None = None


def known_total(values: Iterable[Number | None]) -> Number | None:
    """The sum, or None if any part is unknown: an unknown cost must never read as zero."""
    parts = list(values)
    known = [part for part in parts if part is not None]
    return sum(known) if known and len(known) == len(parts) else None
