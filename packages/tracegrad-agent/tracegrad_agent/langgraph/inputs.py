"""The state that a replayed graph starts from."""

from typing import Any

from langchain_core.messages import HumanMessage, convert_to_messages, messages_from_dict

from tracegrad_agent.brief import Json
from tracegrad_agent.key_order import in_order, key_order
from tracegrad_agent.replay import Replay

_MESSAGE_TYPES = ("human", "ai", "system", "tool")


def revived(value: Json) -> Any:
    """With each recorded message as a message again."""
    if isinstance(value, list):
        return list(map(revived, value))
    if not isinstance(value, dict):
        return value
    if value.get("type") in _MESSAGE_TYPES and {"content", "additional_kwargs"} <= value.keys():
        return messages_from_dict([{"type": value["type"], "data": value}])[0]
    return {name: revived(item) for name, item in value.items()}


def field_of(state: object, name: str) -> Any:
    return state.get(name) if isinstance(state, dict) else getattr(state, name, None)


def order_of_inputs(given: Json) -> list[list[str]]:
    """A node may put any of them into a prompt or a schema. The order within a message shapes nothing."""
    return key_order([value for name, value in given.items() if name != "messages"] if isinstance(given, dict) else [])


def starting_input(recorded: Json, replay: Replay) -> Any:
    given = replay.opening("state") or recorded
    if said := replay.opening("said"):
        # A trace that began around the graph holds no state of it.
        given = imported if isinstance(imported := replay.opening("imported"), dict) else {"messages": said}
    state = revived(in_order(given, replay.opening("key_order") or []))
    if replay.override.prompt and isinstance(state, dict) and "messages" in state:
        messages = convert_to_messages(
            state["messages"] if isinstance(state["messages"], list) else [state["messages"]]
        )
        last = max((at for at, each in enumerate(messages) if isinstance(each, HumanMessage)), default=len(messages))
        messages[last : last + 1] = [HumanMessage(replay.override.prompt)]
        return state | {"messages": messages}
    return state
