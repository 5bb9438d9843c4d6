"""Graph nodes that answer a model's tool calls with their own code, where there is no LangChain tool to intercept.

The recordings show which nodes those are. One that only returns the results is replaced. Any other must be declared.
"""

import gc
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from tracegrad_agent.langgraph.inputs import field_of
from tracegrad_agent.langgraph.invocation import answer_of
from tracegrad_agent.langgraph.tools import Request
from tracegrad_agent.replay import Replay
from tracegrad_agent.safety import Stopped, is_safe


def _graphs(graph: object) -> Iterator[Pregel[Any, Any, Any, Any]]:
    if isinstance(graph, Pregel):
        yield graph
        yield from (each for _, each in graph.get_subgraphs(recurse=True) if isinstance(each, Pregel))


def _from_history(key: str, state: object) -> dict[str, list[ToolMessage]]:
    asked = next(each for each in reversed(field_of(state, key)) if isinstance(each, AIMessage))
    return {key: [Request.of(None, call["name"], call["args"], call["id"]).answer() for call in asked.tool_calls]}


def _declared_safe(code: object) -> bool:
    return any(is_safe(each) for each in (code, getattr(code, "func", None), getattr(code, "afunc", None)))


def cover_steps(graph: object, steps: Mapping[str, str | None]) -> set[str]:
    """Returns the nodes that may be handed any tool call."""
    covered = set()
    for each in _graphs(graph):
        for name, node in list(each.nodes.items()):
            if isinstance(node.bound, ToolNode) or (not steps.get(name) and _declared_safe(node.bound)):
                covered.add(name)
            elif key := steps.get(name):
                # The process ends with the replay, so the graph itself is changed.
                each.nodes[name] = node.copy({"bound": RunnableLambda(partial(_from_history, key), name="history")})
                covered.add(name)
            elif name in steps and not isinstance(node.bound, Pregel):
                raise Stopped(
                    f"the node {name} answers tool calls with its own code, which would run for real. If it changes "
                    "nothing outside the graph, put @safe_in_replay (from tracegrad_agent) directly above its def. "
                    "Otherwise have it call LangChain tools",
                    spent=False,
                )
    return covered


@cache
def _is_a_langchain_tool(name: str) -> bool:
    # A model is sent only schemas, and nothing lists the tools that a process holds.
    return any(BaseTool in type(each).__mro__ and getattr(each, "name", None) == name for each in gc.get_objects())


class Gate(BaseCallbackHandler):
    """A call that no recording shows may go to such a node too. It is a miss before that node starts."""

    run_inline = raise_error = True

    def __init__(self, graph: object, replay: Replay) -> None:
        self._covered = cover_steps(graph, replay.brief.steps if replay.brief else {})
        self._signals = replay.brief.signals if replay.brief else []
        self._watched: set[UUID] = set()
        self._open: list[ToolCall] = []

    def on_chat_model_start(self, serialized: Any, messages: Any, *, run_id: UUID, **details: Any) -> None:
        structured = (details.get("options") or {}).get("ls_structured_output_format")
        # create_agent hands every call to a ToolNode.
        if not structured and (details.get("metadata") or {}).get("ls_integration") != "langchain_create_agent":
            self._watched.add(run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run_id in self._watched:
            self._open += [call for call in answer_of(response).tool_calls if call["name"] not in self._signals]

    def on_chain_start(self, serialized: Any, inputs: Any, **details: Any) -> None:
        node = (details.get("metadata") or {}).get("langgraph_node")
        if node is None or node != details.get("name"):
            return
        for call in () if node in self._covered else self._open:
            if not _is_a_langchain_tool(call["name"]):
                Request.of(None, call["name"], call["args"], call["id"]).settle(None)
        self._open = []
