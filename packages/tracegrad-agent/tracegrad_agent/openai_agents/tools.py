"""Answering every agent's function tools from history, those of MCP servers and those behind a handoff included."""

import json
from copy import copy
from functools import partial
from typing import Any, ClassVar

from agents import AgentBase, AgentsException, FunctionTool, RunContextWrapper, RunResult, Tool
from agents.tool_context import ToolContext
from kitaru.client import KitaruAPIClient

from tracegrad_agent.brief import Json
from tracegrad_agent.history import Answer, Call
from tracegrad_agent.openai_agents.guards import require_only_function_tools
from tracegrad_agent.replay import Replay, is_guarded, stray
from tracegrad_agent.session_writer import SessionWriter

# From what a model is sent back to what a tool returns.
_OUTPUT_TYPES = {"input_text": "text", "input_image": "image", "input_file": "file"}


class Missed(AgentsException):
    """The SDK attaches the run so far to its own errors, and Kitaru records that."""


def _output(answer: Answer) -> Json:
    told = answer.hints.get("told", answer.result)
    if isinstance(told, list) and "told" in answer.hints:
        return [item | {"type": _OUTPUT_TYPES.get(item["type"], item["type"])} for item in told]
    # The SDK would show an object as Python writes it, and a stub or an import stands for JSON text.
    as_json = not isinstance(told, str) and (not answer.hints or answer.hints.get("imported"))
    return json.dumps(told, ensure_ascii=False) if as_json else told


class Answerer:
    current: ClassVar["Answerer | None"] = None

    def __init__(self, replay: Replay, client: KitaruAPIClient, writer: SessionWriter) -> None:
        self.replay, self._client, self._writer = replay, client, writer
        self.misses: list[str] = []
        self.speaker = ""
        """The agent whose turn it is, where "" is the first."""
        self.given: dict[str, tuple[FunctionTool, Answer, Json]] = {}
        """By call id: the agent's own tool, its answer, and what the SDK was given of that."""

    async def answer(self, tool: FunctionTool, context: ToolContext[Any], written: str) -> Json:
        try:
            arguments = json.loads(written or "{}")
        except ValueError:
            arguments = {}  # As Kitaru records them.
        call = Call(
            tool.name,
            arguments if isinstance(arguments, dict) else {"input": arguments},
            schema=tool.params_json_schema,
            agent=self.speaker,
        )
        answer = await self.replay.history.answer(call, self._client)
        self._writer.note(context.tool_call_id, answer.attributes if answer else {}, None if answer else call.miss)
        # An error here would lose the turn that made the call, with its cost. So the run ends before the next one.
        if answer is None:
            self.misses.append(call.miss)
            return call.miss
        if "returned" in answer.hints:  # So that an evaluator reads the same on both sides.
            self._writer.note_result(context.tool_call_id, answer.result, {"told": answer.hints["told"]})
        output = _output(answer)
        self.given[context.tool_call_id] = tool, answer, output
        return output

    def raise_any_miss(self, result: RunResult | None = None) -> None:
        if self.misses:
            error: Any = Missed(self.misses[0])
            error.run_data = result
            raise error


async def _answer(tool: FunctionTool, context: ToolContext[Any], written: str) -> Json:
    if Answerer.current is None:
        raise stray(tool.name)
    return await Answerer.current.answer(tool, context, written)


def intercept_tools() -> None:
    list_tools = AgentBase.get_all_tools

    async def answered_tools(self: AgentBase[Any], run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await list_tools(self, run_context)
        if not is_guarded():
            return tools
        require_only_function_tools(tools, spent=True)
        copies = list(map(copy, tools))
        for own, tool in zip(tools, copies, strict=True):
            if isinstance(own, FunctionTool) and isinstance(tool, FunctionTool):
                tool.on_invoke_tool = partial(_answer, own)
        return copies

    AgentBase.get_all_tools = answered_tools  # type: ignore[method-assign]
