"""The wrapper that people put around their agent."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import kitaru_pydantic_ai
from kitaru_pydantic_ai.agent import AgentDepsT, OutputDataT
from pydantic_ai import Agent, AgentRun
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.messages import InstructionPart

from tracegrad_agent.identity import Identity
from tracegrad_agent.pydantic_ai.capability import Capability
from tracegrad_agent.pydantic_ai.guards import guard_other_agents, output_code
from tracegrad_agent.replay import in_a_replay, in_a_task, is_nested, the_run

# At import, since a program may run another agent before it wraps this one. Outside a replay it changes nothing.
guard_other_agents()


def _identity(agent: object, name: str | None) -> Identity:
    while isinstance(agent, WrapperAgent):
        agent = agent.wrapped
    if not isinstance(agent, Agent):
        return Identity()
    parts = [
        *agent._system_prompts,
        *(each.function for each in agent._system_prompt_functions),
        *(each.instruction for each in agent._instructions),
    ]
    fixed = [
        part if isinstance(part, str) else part.content for part in parts if isinstance(part, str | InstructionPart)
    ]
    return Identity(name, list(filter(callable, parts)), fixed)


class KitaruAgent(kitaru_pydantic_ai.KitaruAgent[AgentDepsT, OutputDataT]):
    """It takes what Kitaru's class takes. Outside a replay it only records."""

    _capability: Capability

    if not TYPE_CHECKING:  # So that editors go on showing Kitaru's own signature.

        @wraps(kitaru_pydantic_ai.KitaruAgent.__init__)
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self._extend()

    def _extend(self) -> None:
        # A run names an agent that has no name after a variable, which says little and differs between callers.
        stock, self._given_name = self._capability, self.name
        self._capability = Capability(**{each.name: getattr(stock, each.name) for each in fields(stock) if each.init})
        if in_a_task():
            self._capability.agent_id = self._capability.agent_version_id = None

    @asynccontextmanager
    async def iter(self, *args: Any, **kwargs: Any) -> AsyncGenerator[AgentRun[Any, Any]]:
        if is_nested():
            async with self.wrapped.iter(*args, **kwargs) as run:
                yield run
            return
        self._capability.identity = _identity(self.wrapped, self._given_name)
        if in_a_replay():
            self._capability.output_code = output_code(self.wrapped, kwargs.get("output_type"))
        with the_run():
            async with super().iter(*args, **kwargs) as run:
                yield run
