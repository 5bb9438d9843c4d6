"""Answering every LangChain tool of a replayed graph from history: in a `ToolNode`, in a node's code, in a subagent."""

import asyncio
import json
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, get_type_hints

from kitaru.api_models.v1.session_node import NodeStatus, NodeType, SessionNodeCreateRequest
from kitaru_langgraph import ToolPolicyMissError
from kitaru_langgraph.capture import capture_value
from kitaru_langgraph.codec import TOOL_OUTCOME_SCHEMA, decode_tool_outcome, encode_tool_outcome
from kitaru_langgraph.recording import ROOT_EXTERNAL_ID
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import TypeAdapter

from tracegrad_agent.brief import Json
from tracegrad_agent.history import Answer, Call, RecordedFailure
from tracegrad_agent.langgraph.inputs import field_of, revived
from tracegrad_agent.langgraph.invocation import Invocation
from tracegrad_agent.replay import is_guarded, stray


def _schema(tool: BaseTool | None) -> dict[str, Json]:
    schema: Any = tool.tool_call_schema if tool else {}
    with suppress(Exception):  # An argument may have a type that no schema describes.
        return dict(schema if isinstance(schema, dict) else schema.model_json_schema())
    return {}


def _as_returned(value: Json, tool: BaseTool | None) -> Any:
    """A node that calls a tool itself expects the type that the tool returns."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    with suppress(Exception):  # With no annotation, or one that the JSON does not fit, the JSON is all there is.
        return TypeAdapter(get_type_hints(function)["return"]).validate_python(value)
    return value


@dataclass(frozen=True)
class Request:
    invocation: Invocation
    tool: BaseTool | None
    name: str
    given: Json
    call_id: str | None
    state: object

    @classmethod
    def of(
        cls, tool: BaseTool | None, name: str, given: object, call_id: str | None, state: object = None
    ) -> "Request":
        invocation = Invocation.current
        if invocation is None:
            raise stray(name)
        return cls(invocation, tool, name, capture_value(given, invocation.recorder.policy).value, call_id, state)

    @property
    def call(self) -> Call:
        arguments = self.given if isinstance(self.given, dict) else {"input": self.given}
        agent = self.invocation.listener.askers.get(self.call_id, "")
        return Call(self.name, arguments, schema=_schema(self.tool), agent=agent)

    def _with_live_messages(self, name: str, recorded: Any) -> Any:
        """A handoff passes on the conversation, and that must be the replay's own, with its answers and its ids."""
        items, live = recorded if isinstance(recorded, list) else [], field_of(self.state, name)
        asked = [at for at, each in enumerate(items) if isinstance(each, AIMessage) and each.tool_calls]
        return [*live, *items[asked[-1] + 1 :]] if asked and live else recorded

    def _outcome(self, answer: Answer) -> Any:
        result = answer.result
        if not (isinstance(result, dict) and result.get("schema") == TOOL_OUTCOME_SCHEMA):
            if self.call_id is None:
                return _as_returned(result, self.tool)
            content = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
            return ToolMessage(content, name=self.name, tool_call_id=self.call_id)
        outcome = decode_tool_outcome(result, tool_call_id=self.call_id or "", tool_name=self.name)
        if isinstance(outcome, Command):
            update = revived(outcome.update)
            if isinstance(update, dict):
                update = {name: self._with_live_messages(name, value) for name, value in update.items()}
            return Command(graph=outcome.graph, update=update, resume=outcome.resume, goto=outcome.goto)
        # A message that is served twice must not take the place of its first copy in the state.
        return outcome.model_copy(update={"id": None}) if self.call_id else outcome.content

    def settle(self, answer: Answer | None) -> Any:
        """Records the call, and returns or raises what the tool did."""
        recorder, now = self.invocation.recorder, datetime.now(UTC)
        error = answer.error if answer else self.call.miss
        outcome = (
            self._outcome(answer) if answer and (not error or (self.call_id and answer.hints.get("handled"))) else None
        )
        for attempts in list(recorder.tool_attempts.values()):
            attempts.pop(self.call_id or "", None)  # Or Kitaru would record it again, as answered by middleware.
        shown = (
            encode_tool_outcome(outcome, policy=recorder.policy)
            if isinstance(outcome, ToolMessage)
            else answer and answer.result
        )
        self.invocation.writer.add(
            SessionNodeCreateRequest(
                external_id=str(uuid.uuid4()),
                parent_external_id=ROOT_EXTERNAL_ID,
                node_type=NodeType.TOOL_CALL,
                name=self.name,
                tool_name=self.name,
                status=NodeStatus.FAILED if error else NodeStatus.COMPLETED,
                error=error,
                started_at=now,
                ended_at=now,
                inputs=self.given,
                outputs=None if error else shown,
                attributes=answer.attributes if answer else {},
            )
        )
        if error and outcome is None:
            raise RecordedFailure(error) if answer else ToolPolicyMissError(error)
        return outcome

    def answer(self) -> Any:
        return self.settle(self.invocation.look_up(self.call))


def _of_a_node(node: ToolNode, call: Any, input_type: str, tool_runtime: Any) -> Request:
    # Above the node's middleware, which may act on the world too. The recording has what the model was shown.
    return Request.of(node.tools_by_name.get(call["name"]), call["name"], call["args"], call["id"], tool_runtime.state)


def _of_a_tool(tool: BaseTool, tool_input: Any, *_: Any, tool_call_id: str | None = None, **__: Any) -> Request:
    given = tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else tool_input
    return Request.of(tool, tool.name, given, tool_call_id)


def _intercept(owner: type, blocking: str, awaitable: str, request_of: Any) -> None:
    run, arun = getattr(owner, blocking), getattr(owner, awaitable)

    def answer(*args: Any, **kwargs: Any) -> Any:
        if not is_guarded():
            return run(*args, **kwargs)
        return request_of(*args, **kwargs).answer()

    async def await_answer(*args: Any, **kwargs: Any) -> Any:
        if not is_guarded():
            return await arun(*args, **kwargs)
        request = request_of(*args, **kwargs)
        return request.settle(await asyncio.wrap_future(request.invocation.start_lookup(request.call)))

    setattr(owner, blocking, answer)
    setattr(owner, awaitable, await_answer)


@cache
def intercept_tool_nodes() -> None:
    _intercept(ToolNode, "_run_one", "_arun_one", _of_a_node)


def intercept_tools() -> None:
    _intercept(BaseTool, "run", "arun", _of_a_tool)
