"""Tool calls that a graph's node answered with its own code. LangChain saw no tool run, so Kitaru recorded none."""

from collections.abc import Iterator
from typing import NamedTuple

from kitaru.api_models.v1.session_node import NodeType
from kitaru.api_models.v1.session_node import SessionNodeResponse as Node
from pydantic import JsonValue

from tracegrad_pipeline.kitaru.readers.generic import Asked, Reader, fields, holds_text, objects


class Answered(NamedTuple):
    call: Asked
    step: Node | None
    """None when nothing answered the call, as with structured output or a tool that only signals the end."""
    key: str | None = None
    """Where in the state the step puts the results, if it does nothing else that the recording shows."""
    result: dict[str, JsonValue] = {}


def _result_in(value: JsonValue, call: Asked) -> dict[str, JsonValue] | None:
    if isinstance(value, dict) and value.get("tool_call_id") == call.call_id and "content" in value:
        return value
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return next(filter(None, (_result_in(item, call) for item in items)), None)


def _only_results(reader: Reader, step: Node, call: Asked) -> str | None:
    calls = (node for node in reader.nodes if node.node_type is not NodeType.SPAN)
    if len(fields(step.outputs)) != 1 or any(step in reader.ancestors(node) for node in calls):
        return None
    ((key, update),) = fields(step.outputs).items()
    only = all("tool_call_id" in each for each in objects(update))
    return key if only and holds_text(fields(step.inputs).get(key), call.call_id) else None


def _answered(reader: Reader, asker: Node, call: Asked) -> Answered:
    later = reader.nodes[reader.nodes.index(asker) + 1 :]
    own = next((each for each in reversed(reader.ancestors(asker)[1:]) if not each.name.startswith("Runnable")), None)
    if own and any(_result_in(node.inputs, call) for node in later if own in reader.ancestors(node)):
        return Answered(call, own)
    if own and _result_in(own.outputs, call):
        # create_agent's own step acknowledges structured output.
        return Answered(call, None if own.name == "model" else own)
    for step in (node for node in later if node.node_type is NodeType.SPAN):
        if result := _result_in(step.outputs, call):
            # So may its middleware, whose steps are named Class.hook.
            return (
                Answered(call, None)
                if "." in step.name
                else Answered(call, step, _only_results(reader, step, call), result)
            )
    return Answered(call, None)


def calls_without_a_tool(reader: Reader, askers: list[Node]) -> Iterator[Answered]:
    for asker in askers:
        later = reader.nodes[reader.nodes.index(asker) :]
        ran = {node.name for node in later if node.node_type is NodeType.TOOL_CALL}
        yield from (_answered(reader, asker, call) for call in reader.said(asker).calls if call.name not in ran)
