"""An agent's production sessions, and the context that was attached to them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from uuid import UUID

from kitaru.api_models.v1.agent import AgentListParams
from kitaru.api_models.v1.agent_version import AgentVersionListParams, AgentVersionResponse
from kitaru.api_models.v1.annotation import AnnotationListParams, ManualAnnotationCreateRequest
from kitaru.api_models.v1.filter import Filter, FilterOp
from kitaru.api_models.v1.session import (
    SessionDetailResponse,
    SessionListParams,
    SessionOrigin,
    SessionStatus,
)
from pydantic import JsonValue

from tracegrad_pipeline.errors import NotFound
from tracegrad_pipeline.kitaru.catalog import Catalog, pick_version
from tracegrad_pipeline.kitaru.cohorts import session_ref
from tracegrad_pipeline.kitaru.filters import IN_LIMIT, PAGE, all_of, among, negated, where
from tracegrad_pipeline.kitaru.readers.generic import fields
from tracegrad_pipeline.kitaru.readers.recording import read_output
from tracegrad_pipeline.shadow.labels import CONTEXT_KEYS, Execution

_ANNOTATION_KEY = "tracegrad"


class Production(Catalog):
    def agent_names(self) -> list[str]:
        return [each.name for each in self.connection.all(self.client.agents.iter(AgentListParams(size=PAGE)))]

    def agent_id(self, name: str) -> str:
        return str(self.agent(name).id)

    def _versions(self, agent_id: str) -> list[AgentVersionResponse]:
        return self.connection.all(self.client.agents.iter_versions(UUID(agent_id), AgentVersionListParams(size=PAGE)))

    def version_numbers(self, agent_id: str) -> dict[str, str]:
        return {str(each.id): str(each.version) for each in self._versions(agent_id)}

    def agent_version_id(self, reference: str) -> str:
        return str(pick_version("agent", reference, self._versions(self.agent_id(reference.partition("@")[0]))).id)

    def _executions(self, sessions: Sequence[SessionDetailResponse]) -> list[Execution]:
        contexts = {each.id: each.metadata | fields(each.metadata.get(_ANNOTATION_KEY)) for each in sessions}
        which = among("session_id", [str(each.id) for each in sessions])
        params = AnnotationListParams(filter=which, size=PAGE, sort="created:asc")
        for annotation in self.connection.all(self.client.annotations.iter(params)):
            contexts[annotation.session_id] |= fields(fields(annotation.value).get(_ANNOTATION_KEY))
        return [
            Execution(
                session=session_ref(session),
                number=session.number,
                inputs=session.inputs,
                output=read_output(session),
                context={key: value for key, value in contexts[session.id].items() if key in CONTEXT_KEYS},
            )
            for session in sessions
        ]

    def _pages(self, which: Filter) -> Iterator[list[SessionDetailResponse]]:
        cursor = None
        while True:
            params = SessionListParams(filter=which, size=IN_LIMIT, include_payloads=True, cursor=cursor)
            page = self.connection.call(self.client.sessions.list(params))
            if sessions := [each for each in page.items if isinstance(each, SessionDetailResponse)]:
                yield sessions
            if (cursor := page.next_cursor) is None:
                return

    def production(self, agent_id: str, session_name: str | None) -> Iterator[list[Execution]]:
        which = all_of(
            where("agent_id", agent_id),
            where("origin", SessionOrigin.REPLAY, FilterOp.NE),
            where("status", SessionStatus.IN_PROGRESS, FilterOp.NE),
            negated(where("tag", "testing")),
            *([where("name", session_name)] if session_name else []),
        )
        return map(self._executions, self._pages(which))

    def executions(self, session_ids: Sequence[str]) -> list[Execution]:
        return [each for page in self._pages(among("id", session_ids)) for each in self._executions(page)]

    def find_session(self, agent: str, inputs: JsonValue, since: datetime) -> str:
        recent = all_of(
            where("agent_id", self.agent_id(agent)),
            where("started_at", since.astimezone().isoformat(), FilterOp.GE),
        )
        found = [str(each.id) for page in self._pages(recent) for each in page if each.inputs == inputs]
        if len(found) != 1:
            raise NotFound(f"{len(found)} sessions of '{agent}' have these inputs since {since}; exactly one must.")
        return found[0]

    def attach_context(self, session_id: str, context: Mapping[str, JsonValue]) -> None:
        request = ManualAnnotationCreateRequest(session_id=UUID(session_id), value={_ANNOTATION_KEY: dict(context)})
        self.connection.call(self.client.annotations.create(request))
