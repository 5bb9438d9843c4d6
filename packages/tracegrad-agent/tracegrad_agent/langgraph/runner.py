"""The wrapper that people put around their graph."""

from functools import wraps
from typing import TYPE_CHECKING, Any

import kitaru_langgraph
from kitaru_langgraph.agent import InputT, OutputT
from kitaru_langgraph.recording import InvocationRecorder
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import START
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from tracegrad_agent.identity import Identity
from tracegrad_agent.langgraph.inputs import order_of_inputs, starting_input
from tracegrad_agent.langgraph.invocation import MAIN_STEP, Invocation, Listener
from tracegrad_agent.langgraph.memory import keep_memory_apart
from tracegrad_agent.langgraph.models import intercept_models
from tracegrad_agent.langgraph.steps import Gate
from tracegrad_agent.langgraph.threads import record_from_any_thread
from tracegrad_agent.langgraph.tools import intercept_tool_nodes, intercept_tools
from tracegrad_agent.replay import Replay, identify, in_a_replay, in_a_task, is_nested, the_run
from tracegrad_agent.session_writer import SessionWriter

# At import, since a program may run another agent before it wraps this one. Outside a replay it changes nothing.
intercept_tools()


def _identity(graph: Any) -> Identity:
    """Any node but a ToolNode may build the prompt."""
    nodes = graph.nodes.items() if isinstance(graph, Pregel) else ()
    steps = [node.bound for name, node in nodes if name != START and not isinstance(node.bound, ToolNode)]
    functions = [getattr(step, "func", None) or getattr(step, "afunc", None) for step in steps]
    name = getattr(graph, "name", None)
    return Identity(None if name == "LangGraph" else name, functions)


class KitaruGraphRunner(kitaru_langgraph.KitaruGraphRunner[InputT, OutputT]):
    """It takes what Kitaru's class takes. Outside a replay it only records."""

    if not TYPE_CHECKING:  # So that editors go on showing Kitaru's own signature.

        @wraps(kitaru_langgraph.KitaruGraphRunner.__init__)
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._extend()

    def _extend(self) -> None:
        if in_a_task():
            self._agent_id = self._agent_version_id = None
        if in_a_replay():
            # A graph has no one place where its models and tools could be wrapped, so their classes are.
            intercept_models()
            intercept_tool_nodes()
            keep_memory_apart()

    def invoke(self, input: InputT, config: RunnableConfig | None = None, **kwargs: Any) -> OutputT:
        if is_nested():
            return self.graph.invoke(input, config, **kwargs)
        with the_run():
            return super().invoke(input, config, **kwargs)

    async def ainvoke(self, input: InputT, config: RunnableConfig | None = None, **kwargs: Any) -> OutputT:
        if is_nested():
            return await self.graph.ainvoke(input, config, **kwargs)
        with the_run():
            return await super().ainvoke(input, config, **kwargs)

    def _preflight(self, recorder: InvocationRecorder) -> None:
        replay = Replay.begin(recorder.replay, prompts_quote_answers=True)
        if replay is None or (replay.override.system_prompt and MAIN_STEP not in getattr(self.graph, "nodes", ())):
            # Without a brief, nothing says which node of a hand-built graph an override is meant for.
            return super()._preflight(recorder)
        recorder.effective_input = starting_input(recorder.effective_input, replay)
        # Of the override, Kitaru's middleware is left the part that it does well.
        recorder.override, recorder.replay = replay.override.model_copy(update={"model": None, "prompt": None}), None
        return None

    def _merge_config(
        self, config: RunnableConfig | None, recorder: InvocationRecorder, *, bridge: Any
    ) -> RunnableConfig:
        writer = SessionWriter(recorder.client)
        writer.stamp["redacts"] = recorder.policy.redactor is not None
        identify(_identity(self.graph), writer)
        listener = Listener(writer, recorder.policy)
        callbacks: list[BaseCallbackHandler] = [listener]
        if bridge is None:
            record_from_any_thread(recorder, writer)
        if order := order_of_inputs(recorder.captured_input):
            writer.stamp["key_order"] = order
        if Replay.current:
            writer.holds_spans = Replay.current.guarded
            Invocation.current = Invocation(Replay.current, recorder, writer, listener)
            Invocation.current.overrides = self._middleware is None
            callbacks += [Gate(self.graph, Replay.current)] if Replay.current.guarded else []
        # Ahead of Kitaru's callback, which may send a node as soon as it ends.
        return super()._merge_config(merge_configs(config, {"callbacks": callbacks}), recorder, bridge=bridge)
