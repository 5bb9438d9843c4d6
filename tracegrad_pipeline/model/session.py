"""A session reduced to the evidence that a comparison needs."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import JsonValue

from tracegrad_pipeline.records import BulkRecord, Record, StoredRecord
from tracegrad_pipeline.shared.arguments import Arguments
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import shorten

Number = TypeVar("Number", int, float)

# ran: for real. served: from history. missed: history had no answer.
# interrupted: the lookup in history broke off. skipped: middleware or a handoff answered, and no tool ran.
ToolOutcome = Literal["ran", "served", "missed", "interrupted", "skipped"]

# What a recording shows that Kitaru's own adapter cannot replay as it was.
Trait = Literal[
    "instructions",
    "output_function",
    "nested_tools",
    "whole_graph",
    "no_history",
    "conversation",
    "media",
    "rich_result",
    "ordered_inputs",
]

# Why a recording cannot stand for what the agent does.
Flaw = Literal[
    "unreadable", "beyond_an_import", "provider_error", "interrupted", "redacted", "remote_conversation", "turned_away"
]


class SessionRef(Record):
    id: str
    changeable: bool
    """Unfinished and imported sessions can still change, so nothing about them is cached."""


class Message(Record):
    role: str
    hash: str
    excerpt: str


class ModelCall(BulkRecord):
    speaker: str
    """Which agent or graph node made the call. Its counterparts in another session have the same one."""
    root: bool
    """It belongs to the main agent."""
    prompt_hash: str | None
    """None when the prompt cannot be read. A call with no system prompt has the hash of ""."""
    inputs_hash: str | None = ""
    """Of what it was sent besides its prompt and the model's own earlier answers. None when unreadable."""
    said_hash: str = ""
    quotes: bool = False
    """Its prompt holds something that a model said earlier in the session."""
    requested_model: str | None = None
    model: str | None = None
    provider: str | None = None
    params: str = "{}"


class ToolCall(BulkRecord):
    name: str
    arguments: Arguments
    """As the adapter recorded them, with long texts cut and hashed."""
    outcome: ToolOutcome
    asked: Arguments | None = None
    """As the model wrote them, where the framework then changed them."""
    turn: int = 1
    """How many model calls came before it."""
    agent: str = ""
    """The speaker of the model call that asked for it."""
    branch: int = 0
    """Agents that worked side by side have one each. All other calls have 0."""
    order: int | None = None
    """Its place among the calls that tracegrad-agent answered from the session's recording."""
    result_hash: str | None = None
    """None when the call failed or its result was not recorded whole."""
    seen_hash: str | None = None
    """Of what a later model call was given as its result."""
    error: str | None = None
    provider_side: bool = False

    @property
    def key(self) -> str:
        """Equal for calls that Kitaru's history cannot tell apart."""
        return digest([self.name, self.arguments])

    @property
    def shown(self) -> str:
        return shown_call(self.name, self.arguments)


class Usage(BulkRecord):
    """Leaves out work done inside tools, which a replay never repeats. None means unknown."""

    model_calls: int = 0
    root_calls: int = 0
    tool_calls: int = 0
    tokens: int | None = None
    cost: float | None = None
    model_seconds: float | None = None


class Stamp(Record):
    """What tracegrad-agent says of a session that ran through it."""

    tools: dict[str, list[str]] | None = None
    """Each tool that the model was offered, with the names of its arguments."""
    first_tools: list[str] | None = None
    """Those of the first model call."""
    identity: str | None = None
    """A hash of the first agent's name and of the functions that build its prompt, where those tell it from others."""
    redacts: bool = False
    remote_conversation: bool = False


class Trace(StoredRecord, BulkRecord):
    session_id: str
    number: int
    created: datetime
    agent_version_id: str | None = None
    framework: str | None = None
    imported: bool = False
    stamp: Stamp | None = None
    finished: bool = True
    error: str | None = None
    truncated: bool = False
    """The adapter dropped nodes or output, so the absence of a call proves nothing."""
    inputs_hash: str = ""
    model_calls: list[ModelCall]
    """Those outside tools, earliest first."""
    tool_calls: list[ToolCall]
    """Earliest first."""
    messages: list[Message] = []
    """The distinct messages that the model calls were sent, other than prompts, tool results and their answers."""
    offered_tools: dict[str, list[str]] | None = None
    steps: dict[str, str | None] = {}
    """A graph's nodes that answered tool calls with their own code. One that did no more has the key that it wrote."""
    signals: list[str] = []
    """The tools that a graph's models called and that nothing answered."""
    system_prompt_hash: str | None = None
    """The first root call's, untrimmed, as a prompt file's is."""
    traits: list[Trait] = []
    flaws: list[Flaw] = []
    opaque_output: bool = False
    """The adapter recorded a placeholder, which no evaluator can score."""
    usage: Usage
    seconds: float | None = None
    question: str = ""
    answer: str = ""

    @property
    def root_calls(self) -> list[ModelCall]:
        return [call for call in self.model_calls if call.root]

    @property
    def live_calls(self) -> list[ToolCall]:
        return [call for call in self.tool_calls if call.outcome == "ran"]


@dataclass(frozen=True)
class RecordedCall:
    """A tool call with its whole result, as a replay can be answered with it."""

    name: str
    arguments: Arguments
    asked: Arguments | None
    agent: str
    branch: int
    turn: int
    result_hash: str | None
    result: JsonValue
    error: str | None
    plain: bool
    """A stub could stand for its result, which is a value and no image or graph command."""
    value: JsonValue
    """The result without the framework's wrapping."""
    hints: dict[str, JsonValue]
    """What tracegrad-agent needs besides, to give the model what it got."""


@dataclass(frozen=True)
class Recording:
    """A trace with the full texts, which are too large to keep for a whole cohort."""

    trace: Trace
    prompts: dict[str, list[str]]
    """The parts of each prompt, by its hash."""
    user_prompt: str | None
    output: JsonValue
    """The final answer: structured where the agent's is, else text."""
    opening: JsonValue
    """What the agent must start from to send its first call as it did, in its framework's own form."""
    calls: list[RecordedCall]

    @property
    def system_prompt(self) -> str | None:
        hashes = [call.prompt_hash for call in self.trace.root_calls[:1]]
        return whole_prompt(self.prompts[hashes[0]]) if hashes and hashes[0] else None


class Evaluation(BulkRecord):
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
    task_id: str | None = None
    created: datetime | None = None

    @property
    def measure(self) -> str:
        return f"{self.evaluator}/{self.name}"


def shown_call(tool: str, arguments: Arguments) -> str:
    written = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{tool}({shorten(written, 200)})"


def parsed(value: JsonValue) -> JsonValue:
    """JSON text counts as the object or list that it spells."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            spelled: JsonValue = json.loads(value)
            return spelled
    return value


def result_hash(result: JsonValue) -> str:
    """Equal for results that a model is shown alike, whether an adapter kept the value or its JSON text."""
    return digest(json.dumps(result) if isinstance(result, int | float) else parsed(result), 16)


def whole_prompt(parts: Iterable[str]) -> str:
    return "\n\n".join(parts)


def all_steps(found: Iterable[tuple[str, str | None]]) -> dict[str, str | None]:
    """A step has a key only if it always wrote that one and did nothing else."""
    steps: dict[str, str | None] = {}
    for name, key in found:
        steps[name] = key if steps.get(name, key) == key else None
    return dict(sorted(steps.items()))


def known_total(values: Iterable[Number | None]) -> Number | None:
    """The sum, or None if any part is unknown: an unknown cost must never read as zero."""
    parts = list(values)
    known = [part for part in parts if part is not None]
    return sum(known) if known and len(known) == len(parts) else None
