"""Adding to what Kitaru's adapter records, on its way to the server: the stamp, and what we know of a node."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

from kitaru.api_models.v1.session import SessionUpdateRequest
from kitaru.api_models.v1.session_node import NodeStatus, NodeType, SessionNodeBatchRequest, SessionNodeCreateRequest
from kitaru.client import KitaruAPIClient

from tracegrad_agent.brief import Json

_BATCH = 100


class SessionWriter:
    def __init__(self, client: KitaruAPIClient) -> None:
        """The client is one session's own."""
        self.stamp: dict[str, Json] = {}
        """tracegrad reads it as proof that the session ran through this package."""
        self.holds_spans = False
        """Send a graph's spans with its calls, and not in two requests each, which is most of a replay's load."""
        self.loop: asyncio.AbstractEventLoop | None = None
        """The client's, where nodes may come from others. Those wait for its next batch."""
        self._sending = asyncio.Lock()
        self._notes: dict[str, tuple[Mapping[str, Json], str | None]] = {}
        self._results: dict[str, tuple[Json, Mapping[str, Json]]] = {}
        self._waiting: list[SessionNodeCreateRequest] = []
        sessions: Any = client.sessions
        self._update, self._ingest = sessions.update, sessions.ingest_nodes
        sessions.update, sessions.ingest_nodes = self._stamped, self._noted

    def offered(self, tools: Iterable[tuple[str, Mapping[str, Json]]]) -> None:
        """The tools of one model call, each with the schema of its arguments."""
        arguments = {name: list(schema.get("properties", {})) for name, schema in tools}
        self.stamp.setdefault("first_tools", sorted(arguments))
        self.stamp.setdefault("tools", {}).update(arguments)

    def note(self, node_id: str, attributes: Mapping[str, Json], error: str | None = None) -> None:
        self._notes[node_id] = attributes, error

    def note_result(self, node_id: str, outputs: Json, attributes: Mapping[str, Json]) -> None:
        """In place of what the adapter makes of a tool's result."""
        self._results[node_id] = outputs, attributes

    def add(self, node: SessionNodeCreateRequest) -> None:
        """From any thread. It goes with the adapter's next batch."""
        self._waiting.append(node)

    def _amended(self, node: SessionNodeCreateRequest) -> SessionNodeCreateRequest:
        attributes, error = self._notes.get(node.external_id, ({}, None))
        failure = {"status": NodeStatus.FAILED, "error": error, "outputs": None} if error else {}
        outputs, about = self._results.get(node.external_id, (node.outputs, {}))
        amended = {"outputs": outputs, "attributes": {**(node.attributes or {}), **attributes, **about}}
        return node.model_copy(update=amended | failure)

    async def _noted(self, session_id: UUID, batch: SessionNodeBatchRequest) -> None:
        self._waiting += batch.nodes
        spans = all(node.node_type is NodeType.SPAN and node.parent_external_id for node in batch.nodes)
        if (self.holds_spans and spans) or self.loop not in (None, asyncio.get_running_loop()):
            return
        async with self._sending:
            waiting = [self._waiting.pop(0) for _ in range(len(self._waiting))]
            # A span keeps its first place, ahead of its children, and its latest state.
            nodes = list({node.external_id: self._amended(node) for node in waiting}.values())
            for start in range(0, len(nodes), _BATCH):
                await self._ingest(session_id, SessionNodeBatchRequest(nodes=nodes[start : start + _BATCH]))

    async def _stamped(self, session_id: UUID, request: SessionUpdateRequest) -> Any:
        metadata = {**(request.metadata or {}), "tracegrad_agent": self.stamp}
        return await self._update(session_id, request.model_copy(update={"metadata": metadata}))
