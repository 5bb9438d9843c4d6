"""The agent that a replay starts at.

A program goes on with `result.last_agent`, so a later turn often began behind a handoff. A fresh process does not.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from agents import Agent, RunContextWrapper

from tracegrad_agent.prompts import another_agent, phrases
from tracegrad_agent.replay import Replay
from tracegrad_agent.safety import Stopped

_PHRASE = 3


async def _phrases_of(agent: Agent[Any], context: object, replay: Replay) -> set[tuple[str, ...]]:
    with suppress(Exception):  # Instructions may read what only a handoff would have put in the context.
        live = [await agent.get_system_prompt(RunContextWrapper(context)) or ""]
        return phrases(replay.prompts.edited(live)[0] if replay.prompts else live[0], _PHRASE)
    return set()


async def starting_agent(agents: Sequence[Agent[Any]], input: Any, context: object, replay: Replay) -> Agent[Any]:
    """The first of `agents` is the one that the program gave, and the others are those that it can reach."""
    given, brief, name = agents[0], replay.brief, replay.opening("agent")
    if named := [agent for agent in agents if agent.name == name]:
        return named[0]
    # Another version may have renamed its agents. When tracegrad verifies one, the brief has no speakers.
    same_version = brief and brief.speakers and not brief.other_agent
    if name and same_version:
        raise another_agent(f"the session began at {name}, which {given.name} cannot hand off to")
    if len(agents) == 1 or not (brief and brief.texts):
        return given
    # Kitaru's own adapter names an agent only at a handoff, so the prompt must tell.
    recorded = phrases("\n".join(brief.texts[0]), _PHRASE)
    found = [(agent, await _phrases_of(agent, context, replay)) for agent in agents]
    best, own = max(found, key=lambda each: (len(each[1] & recorded), -len(each[1])))
    later_turn = isinstance(input, list) and any(item.get("role") == "assistant" for item in input)
    if later_turn and not own <= recorded and not all(each for _, each in found):
        raise Stopped("nothing shows at which agent the session began. Record through tracegrad-agent", spent=False)
    # In another version every prompt may be new. Then a few phrases beyond a shared preamble can match by chance.
    telling = own - found[0][1]
    return best if same_version or len(telling & recorded) * 4 >= len(telling) else given
