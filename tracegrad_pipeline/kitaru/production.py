"""An agent's production sessions, and the context that was attached to them."""

from collections.abc import Iterator, Sequence

from kitaru.api_models.v1.annotation import AnnotationListParams
from kitaru.api_models.v1.filter import Filter, FilterOp
from kitaru.api_models.v1.session import (
    SessionDetailResponse,
    SessionListParams,
    SessionStatus,
)

from tracegrad_pipeline.kitaru.catalog import Catalog
from tracegrad_pipeline.kitaru.cohorts import in_production, session_ref
from tracegrad_pipeline.kitaru.filters import IN_LIMIT, PAGE, all_of, among, where
from tracegrad_pipeline.kitaru.readers.generic import fields
from tracegrad_pipeline.kitaru.readers.recording import has_opaque_output, read_output
from tracegrad_pipeline.shadow.labels import CONTEXT_KEYS, ProductionSession

_ANNOTATION_KEY = "tracegrad"


class Production(Catalog):
    def _executions(self, sessions: Sequence[SessionDetailResponse]) -> list[ProductionSession]:
        contexts = {each.id: each.metadata | fields(each.metadata.get(_ANNOTATION_KEY)) for each in sessions}
        which = among("session_id", [str(each.id) for each in sessions])
        params = AnnotationListParams(filter=which, size=PAGE, sort="created:asc")
        for annotation in self.connection.all(self.client.annotations.iter(params)):
            contexts[annotation.session_id] |= fields(fields(annotation.value).get(_ANNOTATION_KEY))
        return [
            ProductionSession(
                session=session_ref(session),
                number=session.number,
                inputs=session.inputs,
                output=read_output(session),
                opaque_output=has_opaque_output(session),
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

    def production(self, agent_id: str, session_name: str | None) -> Iterator[list[ProductionSession]]:
        which = all_of(
            in_production(agent_id),
            where("status", SessionStatus.IN_PROGRESS, FilterOp.NE),
            *([where("name", session_name)] if session_name else []),
        )
        return map(self._executions, self._pages(which))

    def executions(self, session_ids: Sequence[str]) -> list[ProductionSession]:
        return [each for page in self._pages(among("id", session_ids)) for each in self._executions(page)]
