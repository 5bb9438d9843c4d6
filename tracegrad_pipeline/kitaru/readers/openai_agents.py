"""OpenAI Agents, which only shadow replay can use: only a call's own items show that it follows a handoff."""

from kitaru.api_models.v1.session_node import SessionNodeResponse as Node

from tracegrad_pipeline.kitaru.readers.generic import (
    Message,
    Place,
    Reader,
    fields,
    objects,
    text_of,
)

_HANDOFF = "transfer_to_"


class OpenAIAgentsReader(Reader):
    def place(self, node: Node) -> Place:
        marked = super().place(node)
        names = [str(item.get("name")) for item in objects(fields(node.inputs).get("items"))]
        handoffs = [name.removeprefix(_HANDOFF) for name in names if name.startswith(_HANDOFF)]
        return Place(in_tool=False, nested_agent=handoffs[-1]) if marked.root and handoffs else marked

    def system_prompt(self, node: Node) -> str | None:
        inputs = fields(node.inputs)
        return text_of(inputs["system_prompt"] or "") if "system_prompt" in inputs else None

    def messages(self, node: Node) -> list[Message] | None:
        items = objects(fields(node.inputs).get("items"))
        return [Message(str(item.get("role") or item.get("type")), item.get("content")) for item in items] or None
