"""What the intercepted models and tools know of the replay that they are part of."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, ClassVar
from uuid import UUID

from kitaru_langgraph.capture import CapturePolicy, capture_value
from kitaru_langgraph.recording import InvocationRecorder
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from tracegrad_agent.brief import Json
from tracegrad_agent.client import ask
from tracegrad_agent.history import Answer, Call
from tracegrad_agent.key_order import key_order
from tracegrad_agent.replay import Replay
from tracegrad_agent.session_writer import SessionWriter
from tracegrad_agent.shared.hashing import digest

MAIN_STEP = "model"
"""The node in which `create_agent` calls its model."""


def answer_of(response: LLMResult) -> AIMessage:
    first = response.generations[0][0] if response.generations and response.generations[0] else None
    return (
        first.message if isinstance(first, ChatGeneration) and isinstance(first.message, AIMessage) else AIMessage("")
    )


def function_of(tool: object) -> tuple[str, Mapping[str, Json]] | None:
    """The name and the schema of a function tool, as OpenAI and Anthropic are sent them."""
    about = tool.get("function", tool) if isinstance(tool, dict) else {}
    return (about["name"], about.get("parameters") or about.get("input_schema") or {}) if "name" in about else None


class Listener(BaseCallbackHandler):
    """Sees what Kitaru's own callback leaves out."""

    run_inline = True

    def __init__(self, writer: SessionWriter, policy: CapturePolicy) -> None:
        self._writer, self._policy = writer, policy
        self.said: list[str] = []
        """A hash of each answer so far. Words beside a tool call decide nothing."""
        self.askers: dict[str | None, str] = {}
        """By call id, the agent that asked for each tool call of a replay."""

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        tools = (details.get("invocation_params") or {}).get("tools") or []
        self._writer.offered(filter(None, map(function_of, tools)))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any) -> None:
        message = answer_of(response)
        if calls := message.tool_calls:
            self._writer.note(str(run_id), {"tool_calls": capture_value(calls, self._policy).value})
            if Invocation.current:
                speaker = Invocation.current.speaker(parent_run_id) or ""
                self.askers |= {call["id"]: speaker for call in calls}
        self.said.append(
            digest(sorted(digest([call["name"], call["args"]]) for call in calls) or str(message.text), 16)
        )

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if order := key_order(output):
            self._writer.note(str(run_id), {"key_order": order})


class Invocation:
    current: ClassVar["Invocation | None"] = None
    """Not a context variable, which a thread that a node starts would lose."""

    def __init__(self, replay: Replay, recorder: InvocationRecorder, writer: SessionWriter, listener: Listener) -> None:
        self.replay, self.recorder, self.writer, self.listener = replay, recorder, writer, listener
        self.replaced: list[str | None] | list[str] = []
        """The models that the one being tried stands in for. A helper with another model keeps it."""
        self.overrides = False
        """The graph was wrapped ready-made, so it lacks the middleware that would put in an override's prompt."""
        bridge: Any = recorder.sync_bridge
        self._loop: asyncio.AbstractEventLoop = bridge._loop if bridge else asyncio.get_running_loop()

    def speaker(self, run_id: UUID | None) -> str | None:
        """The path of spans above a model call, or None if Kitaru does not record the call."""
        recorder, names = self.recorder, []
        while run_id in recorder.pending_runs:
            names.append(recorder.pending_runs[run_id].name)
            run_id = recorder.run_parents.get(run_id)
        return "/".join(reversed(names)) if run_id in recorder.run_external_ids else None

    def start_lookup(self, call: Call) -> Future[Answer | None]:
        """On the loop that the recorder's client belongs to."""
        return asyncio.run_coroutine_threadsafe(self.replay.history.answer(call, self.recorder.client), self._loop)

    def look_up(self, call: Call) -> Answer | None:
        if asyncio._get_running_loop() is self._loop:
            # A blocking call from an async node: waiting for its own loop would never end.
            return ask(lambda client: self.replay.history.answer(call, client))
        return self.start_lookup(call).result()
