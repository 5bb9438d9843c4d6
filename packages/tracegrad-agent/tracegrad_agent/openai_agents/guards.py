"""What could act on the world in a run of OpenAI Agents without being a function tool."""

import inspect
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from agents import Agent, FunctionTool, Handoff, Tool

from tracegrad_agent.safety import Stopped, hosted, is_safe


def _target(handoff: Agent[Any] | Handoff[Any, Any]) -> Any:
    return handoff._agent_ref and handoff._agent_ref() if isinstance(handoff, Handoff) else handoff


def reachable(start: Agent[Any]) -> list[Agent[Any]]:
    found, waiting = {id(start): start}, [start]
    while waiting:
        for target in map(_target, waiting.pop().handoffs):
            if isinstance(target, Agent) and id(target) not in found:
                found[id(target)] = target
                waiting.append(target)
    return list(found.values())


def require_only_function_tools(tools: Iterable[Tool], *, spent: bool) -> None:
    # Searching the agent's own tools touches nothing.
    if names := [tool.name for tool in tools if not isinstance(tool, FunctionTool) and tool.name != "tool_search"]:
        raise hosted(names, spent=spent)


def _declared_safe(handoff: Handoff[Any, Any]) -> bool:
    invoke = handoff.on_invoke_handoff
    inner = invoke.args[0] if isinstance(invoke, partial) and invoke.args else invoke
    return inspect.isfunction(inner) and is_safe(inspect.getclosurevars(inner).nonlocals.get("on_handoff"))


async def _straight_to(target: Agent[Any], *_: object) -> Agent[Any]:
    return target


def make_safe(agents: Sequence[Agent[Any]], *, remote: bool) -> None:
    require_only_function_tools([tool for agent in agents for tool in agent.tools], spent=False)
    if stored := [agent.name for agent in agents if agent.prompt]:
        raise Stopped(
            f"{', '.join(stored)} uses a prompt that is stored at OpenAI and may bring tools. Use `instructions`",
            spent=False,
        )
    if remote:
        raise Stopped(
            "it would add to a conversation that OpenAI keeps. Pass the earlier items, or use a session", spent=False
        )
    for handoff in (each for agent in agents for each in agent.handoffs if isinstance(each, Handoff)):
        # What `on_handoff` stores reaches the model through prompts and tools, and the recording has both.
        if (target := _target(handoff)) and not _declared_safe(handoff):
            handoff.on_invoke_handoff = partial(_straight_to, target)
