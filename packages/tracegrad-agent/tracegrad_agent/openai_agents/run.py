"""One run, recorded or replayed."""

import inspect
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunErrorDetails,
    Runner,
    RunResult,
    ToolCallOutputItem,
)
from agents.run import CallModelData, ModelInputData
from kitaru.api_models.v1.replay import ReplayResponse
from kitaru_openai_agents.recording import RunRecorder, _capture
from kitaru_openai_agents.replay import PreparedReplay, _copy_run_config, prepare_replay
from pydantic_core import to_jsonable_python

from tracegrad_agent.identity import Identity
from tracegrad_agent.key_order import key_order
from tracegrad_agent.openai_agents import guards
from tracegrad_agent.openai_agents.behaviour import with_recorded_results
from tracegrad_agent.openai_agents.results import described
from tracegrad_agent.openai_agents.starting_agent import starting_agent
from tracegrad_agent.openai_agents.tools import Answerer
from tracegrad_agent.replay import Replay, identify
from tracegrad_agent.session_writer import SessionWriter

_KEPT_AT_THE_PROVIDER = ("previous_response_id", "conversation_id")


class _Recorder(RunRecorder):
    writer: SessionWriter

    def _keep_the_object(self, item: ToolCallOutputItem) -> None:
        """Kitaru's own records a placeholder, and no model call may follow to show what it stood for."""
        with suppress(Exception):  # What has no JSON keeps its placeholder.
            value, told = to_jsonable_python(item.output), to_jsonable_python(dict(item.raw_item)["output"])
            about = {"returned": described(item.output), "told": _capture(told), "key_order": key_order(value)}
            self.writer.note_result(str(item.call_id), _capture(value), about)

    async def reconcile(self, result: RunResult | RunErrorDetails) -> None:
        for item in () if Replay.current and Replay.current.guarded else result.new_items:
            read_by_code = item.agent.tool_use_behavior != "run_llm_again"
            if isinstance(item, ToolCallOutputItem) and read_by_code and type(item.output) is not str:
                self._keep_the_object(item)
        await super().reconcile(result)

    async def complete(self, output: Any) -> None:
        """Kitaru's own records a placeholder for structured output, which no evaluator can score."""
        await super().complete(to_jsonable_python(output, fallback=str))


def _starting_input(recorded: Any, replay: Replay) -> Any:
    items, asked = replay.opening("items") or replay.opening("said") or recorded, replay.override.prompt
    if asked is None or isinstance(items, str):
        return asked or items
    last = max((at for at, item in enumerate(items) if item.get("role") == "user"), default=len(items))
    return [*items[:last], {"role": "user", "content": asked}, *items[last + 1 :]]


def _tried_model(name: str, own: object) -> Any:
    """An agent with a client of its own keeps its address and its key."""
    if not isinstance(own, OpenAIChatCompletionsModel | OpenAIResponsesModel):
        return name
    tried = copy(own)
    tried.model = name
    return tried


class Run:
    def __init__(self) -> None:
        self._replay: Replay | None = None
        self._handed_off = False

    def recorder(self, **fields: Any) -> RunRecorder:
        recorder = _Recorder(**fields)
        self._client, self._writer = recorder.client, SessionWriter(recorder.client)
        recorder.writer = self._writer
        return recorder

    def prepare(
        self, agent: Agent[Any], input: Any, run_config: Any, response: ReplayResponse, **client: Any
    ) -> PreparedReplay[Any]:
        replay = self._replay = Replay.begin(response)
        if replay is None:
            return prepare_replay(agent, input, run_config, response, **client)
        config = _copy_run_config(run_config)
        self._own_filter = config.call_model_input_filter
        config.call_model_input_filter = self._with_prompt
        Answerer.current = self._answerer = Answerer(replay, self._client, self._writer)
        return PreparedReplay(agent, _starting_input(input, replay), config)

    async def _with_prompt(self, data: CallModelData[Any]) -> ModelInputData:
        self._answerer.raise_any_miss()
        filtered = self._own_filter(data) if self._own_filter else data.model_data
        sent, replay = await filtered if inspect.isawaitable(filtered) else filtered, self._answerer.replay
        self._handed_off |= data.agent.name != self._first
        speaker = self._answerer.speaker = data.agent.name if self._handed_off else ""
        parts = replay.prompt(speaker, [sent.instructions] if sent.instructions else [])
        whole = replay.override.system_prompt if data.agent.name == self._first else None
        replay.spent = True
        return replace(sent, instructions=whole or "\n\n".join(parts) or None)

    async def run(self, agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if replay := self._replay:
            agent = await starting_agent(guards.reachable(agent), input, options.get("context"), replay)
            if isinstance(replay.override.model, str):
                config = options["run_config"]
                config.model = _tried_model(replay.override.model, config.model or agent.model)
        self._first = self._writer.stamp["first_agent"] = agent.name
        identify(Identity(agent.name, [agent.instructions] if callable(agent.instructions) else []), self._writer)
        agents, remote = guards.reachable(agent), any(map(options.get, _KEPT_AT_THE_PROVIDER))
        for each in agents:
            self._writer.offered(
                (tool.name, tool.params_json_schema) for tool in each.tools if isinstance(tool, FunctionTool)
            )
        if any(each.mcp_servers for each in agents):
            del self._writer.stamp["tools"]  # The servers' tools are not known yet, so the list would mislead.
        self._writer.stamp["remote_conversation"] = remote
        if self._replay is None:
            return await Runner.run(agent, input, **options)
        if self._replay.guarded:
            guards.make_safe(agents, remote=remote)
            for each in agents:
                each.tool_use_behavior = with_recorded_results(each, self._answerer)
        # A session would add its later turns to the replay, and the replay's to itself.
        options["session"] = None
        result = await Runner.run(agent, input, **options)
        self._answerer.raise_any_miss(result)
        return result
