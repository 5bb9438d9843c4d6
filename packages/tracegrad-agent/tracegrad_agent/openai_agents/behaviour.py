"""An agent's `tool_use_behavior` in a replay, where it decides on recorded results."""

import inspect
from typing import Any

from agents import Agent, FunctionToolResult, RunContextWrapper, ToolCallOutputItem, ToolsToFinalOutputResult

from tracegrad_agent.openai_agents.results import rebuilt
from tracegrad_agent.openai_agents.tools import Answerer
from tracegrad_agent.safety import Stopped


class _Result(FunctionToolResult):
    """Its output is rebuilt when it is read, since code that goes by a tool's name needs none."""

    def __init__(self, result: FunctionToolResult, answerer: Answerer, *, text_will_do: bool = False) -> None:
        vars(self).update(vars(result))
        self._text, self._answerer, self._text_will_do = vars(self).pop("output"), answerer, text_will_do

    def __getattr__(self, name: str) -> Any:
        if name != "output":
            raise AttributeError(name)
        self.output = self._rebuilt()
        return self.output

    def _rebuilt(self) -> object:
        call_id = self.run_item.call_id if isinstance(self.run_item, ToolCallOutputItem) else None
        given = self._answerer.given.get(call_id or "")
        if given is None or given[2] is not self._text:  # A guardrail has answered in the tool's place.
            return self._text
        tool, answer, _ = given
        try:
            return rebuilt(tool, answer)
        except Stopped as stop:
            if self._text_will_do and isinstance(self._text, str):
                return self._text
            self._answerer.misses.append(str(stop))  # The agent's code may catch it.
            raise


def with_recorded_results(agent: Agent[Any], answerer: Answerer) -> Any:
    own = agent.tool_use_behavior
    if own == "run_llm_again":
        return own
    go_on = ToolsToFinalOutputResult(is_final_output=False)

    async def decide(context: RunContextWrapper[Any], results: list[FunctionToolResult]) -> ToolsToFinalOutputResult:
        if callable(own):
            decision = own(context, [_Result(result, answerer) for result in results])
            return await decision if inspect.isawaitable(decision) else decision
        for result in results:
            if isinstance(own, str) or {result.tool.name, result.tool.qualified_name} & set(
                own.get("stop_at_tool_names", ())
            ):
                # The SDK makes text of the final output unless the agent has an output type.
                last = _Result(result, answerer, text_will_do=agent.output_type in (None, str))
                return ToolsToFinalOutputResult(is_final_output=True, final_output=last.output)
        return go_on

    async def unless_missed(
        context: RunContextWrapper[Any], results: list[FunctionToolResult]
    ) -> ToolsToFinalOutputResult:
        """Going on ends the run before its next model call, and keeps this turn's cost."""
        try:
            return go_on if answerer.misses else await decide(context, results)
        except Exception:
            if answerer.misses:
                return go_on
            raise

    return unless_missed
