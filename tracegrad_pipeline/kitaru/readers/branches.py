"""Which of a session's model calls belong to agents that worked side by side."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import permutations

from kitaru.api_models.v1.session_node import SessionNodeResponse as Node

from tracegrad_pipeline.kitaru.readers.generic import Said


def _conversations(said: Sequence[Said], latest_result: Mapping[int, str]) -> list[int]:
    """A call continues the conversation whose tool result it saw last, unless another call has taken that further."""
    found: list[int] = []
    askers: dict[str, int] = {}
    continued: set[int] = set()
    for position, answer in enumerate(said):
        earlier = askers.get(latest_result.get(position) or "?")
        if earlier is None or earlier in continued:
            found.append(position)
        else:
            found.append(found[earlier])
            continued |= {earlier} if answer.calls else set()
        askers |= {call.call_id: position for call in answer.calls}
    return found


def branches(calls: Sequence[Node], said: Sequence[Said], latest_result: Mapping[int, str]) -> list[int]:
    """For each model call: 0, unless its conversation called tools while another did. Then a number of its own."""
    conversations = _conversations(said, latest_result)
    spans: dict[int, tuple[datetime, datetime]] = {}
    for conversation, call in zip(conversations, calls, strict=True):
        if said[conversation].calls and call.started_at and call.ended_at:
            spans[conversation] = spans.get(conversation, (call.started_at,))[0], call.ended_at
    side_by_side = {
        one
        for one, other in permutations(spans, 2)
        if spans[one][0] < spans[other][1] and spans[other][0] < spans[one][1]
    }
    return [each + 1 if each in side_by_side else 0 for each in conversations]
