"""The runner that people call in place of the SDK's."""

from functools import wraps
from types import FunctionType
from typing import TYPE_CHECKING, Any

import kitaru_openai_agents
from agents import Agent, Runner, RunResult
from kitaru_openai_agents import recording
from kitaru_openai_agents.runner import TContext

from tracegrad_agent.openai_agents.run import Run
from tracegrad_agent.openai_agents.tools import intercept_tools
from tracegrad_agent.replay import is_nested, the_run

# Kitaru's adapter cuts a text at 16 KB, and a prompt that was cut cannot be replayed.
_CAPTURE_LIMITS = {"MAX_STRING_BYTES": 256 * 1024, "MAX_DEPTH": 20, "MAX_COLLECTION_ITEMS": 1000}

# At import, since a program may run another agent before it wraps this one. Outside a replay it changes nothing.
intercept_tools()


class KitaruRunner(kitaru_openai_agents.KitaruRunner[TContext]):
    """It takes what Kitaru's class takes. Outside a replay it only records."""

    if not TYPE_CHECKING:  # So that editors go on showing Kitaru's own signature.

        @wraps(kitaru_openai_agents.KitaruRunner.__init__)
        def __init__(self, **kwargs: Any) -> None:
            super().__init__(**kwargs)
            self._extend()

    def _extend(self) -> None:
        vars(recording).update(_CAPTURE_LIMITS)

    async def _run(self, starting_agent: Agent[TContext], input: Any, **options: Any) -> RunResult:
        if is_nested():
            return await Runner.run(starting_agent, input, **options)
        # Kitaru's method has no hooks. This is the same code with three of its names bound to ours, for this run alone.
        stock, run = kitaru_openai_agents.KitaruRunner._run, Run()
        names = {"RunRecorder": run.recorder, "prepare_replay": run.prepare, "Runner": run}
        with the_run():
            result: RunResult = await FunctionType(stock.__code__, stock.__globals__ | names)(
                self, starting_agent, input, **options
            )
            return result
