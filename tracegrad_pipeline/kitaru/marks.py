"""Marks, which Kitaru keeps as verdicts in investigations."""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from kitaru.api_models.v1.investigation import (
    InvestigationCreateRequest,
    InvestigationListParams,
    InvestigationResponse,
    InvestigationSessionInput,
    InvestigationSessionQuestion,
    InvestigationSessionResponse,
    InvestigationSessionsListParams,
    InvestigationSessionUpdateRequest,
)
from kitaru.api_models.v1.investigation import InvestigationSessionVerdict as Verdict
from kitaru.api_models.v1.session import SessionOrigin

from tracegrad_pipeline.errors import NotFound
from tracegrad_pipeline.kitaru.catalog import Catalog
from tracegrad_pipeline.kitaru.connection import collect
from tracegrad_pipeline.kitaru.filters import PAGE, where
from tracegrad_pipeline.shadow.batch import Batch
from tracegrad_pipeline.shadow.labels import Mark, Marks

_VERDICTS: dict[Mark, Verdict] = {
    "correct": Verdict.ACCEPTABLE,
    "partial": Verdict.UNCERTAIN,
    "incorrect": Verdict.PROBLEMATIC,
}
_MARKS = {verdict: mark for mark, verdict in _VERDICTS.items()}
_KEY = "Acceptable means correct, uncertain means partial, and problematic means incorrect."
_RUN_QUESTION = "run:"
# Names tell whose sessions an investigation holds, which saves a request for each of the others.
_BATCH, _PRODUCTION_QUEUE, _PRODUCTION_MARK, _TESTING_MARK = (
    "REPLAY-",
    "tracegrad-production-queue-",
    "tracegrad-production-mark-",
    "tracegrad-testing-mark-",
)


class Marking(Catalog):
    def _investigations(self, agent_id: str | None) -> list[InvestigationResponse]:
        params = InvestigationListParams(filter=where("agent_id", agent_id) if agent_id else None, size=PAGE)
        return self.connection.all(self.client.investigations.iter(params))

    def _marks(self, investigations: Sequence[InvestigationResponse]) -> Marks:
        async def members(investigation: InvestigationResponse) -> list[InvestigationSessionResponse]:
            params = InvestigationSessionsListParams(size=PAGE)
            return await collect(self.client.investigations.iter_sessions(investigation.id, params))

        pages = self.connection.each(members, [each for each in investigations if each.completed_sessions])
        sessions: dict[str, Mark] = {}
        runs: dict[str, Mark] = {}
        for member in sorted((member for page in pages for member in page), key=lambda each: each.updated):
            key = member.questions[0].key if member.questions else ""
            if member.verdict and key.startswith(_RUN_QUESTION):
                runs[key.removeprefix(_RUN_QUESTION)] = _MARKS[member.verdict]
            elif member.verdict:
                sessions[str(member.session_id)] = _MARKS[member.verdict]
        return Marks(sessions=sessions, runs=runs)

    def production_marks(self) -> Marks:
        # Of every agent, since the session that encloses a run may be another agent's.
        everything = self._investigations(None)
        return self._marks(
            [each for each in everything if not _is_queue(each, None) and not each.name.startswith(_TESTING_MARK)]
        )

    def batch_marks(self, batch: Batch) -> Marks:
        def may_hold_its_replays(investigation: InvestigationResponse) -> bool:
            if _is_queue(investigation, None):
                return _is_queue(investigation, batch)
            recent = investigation.created >= batch.newest_sample_at
            return recent and not investigation.name.startswith((_PRODUCTION_QUEUE, _PRODUCTION_MARK))

        return self._marks([each for each in self._investigations(batch.agent.agent_id) if may_hold_its_replays(each)])

    def _create(self, name: str, agent_id: str, session_ids: Sequence[str], run_id: str | None = None) -> str:
        subject = "the whole run that this session is part of" if run_id else "this answer"
        question = InvestigationSessionQuestion(
            key=_RUN_QUESTION + run_id if run_id else "mark", question=f"Is {subject} correct? {_KEY}"
        )
        request = InvestigationCreateRequest(
            agent_id=UUID(agent_id),
            name=name,
            sessions=[InvestigationSessionInput(session_id=UUID(each), questions=[question]) for each in session_ids],
        )
        return str(self.connection.call(self.client.investigations.create(request, idempotency_key=name)).id)

    def open_batch_queue(self, batch: Batch) -> str:
        for found in self._investigations(batch.agent.agent_id):
            if _is_queue(found, batch):
                return str(found.id)
        return self._create(f"{_BATCH}{batch.id}-{batch.token}", batch.agent.agent_id, batch.markable)

    def open_production_queue(self, agent_id: str, session_ids: Sequence[str]) -> str:
        return self._create(_PRODUCTION_QUEUE + secrets.token_hex(6), agent_id, session_ids)

    def mark_in_queue(self, queue_id: str, session_id: str, mark: Mark) -> None:
        # Cleared first: the server keeps the old time when a verdict is set to what it was, and the latest wins.
        for verdict in (None, _VERDICTS[mark]):
            request = InvestigationSessionUpdateRequest(verdict=verdict)
            self.connection.call(self.client.investigations.update_session(UUID(queue_id), UUID(session_id), request))

    def mark(self, session_id: str, mark: Mark, run_id: str | None = None) -> None:
        session = self.connection.find(self.client.sessions.get(UUID(session_id)))
        if session is None:
            raise NotFound(f"Kitaru has no session {session_id}. See: tracegrad shadow queue")
        testing, agent_id = session.origin is SessionOrigin.REPLAY, str(session.agent_id)
        for queue in [] if run_id else self._investigations(agent_id):
            if queue.name.startswith(_BATCH if testing else _PRODUCTION_QUEUE):
                with suppress(NotFound):
                    return self.mark_in_queue(str(queue.id), session_id, mark)
        # An investigation's members are fixed, so a session that is in no queue gets one of its own.
        name = (_TESTING_MARK if testing else _PRODUCTION_MARK) + secrets.token_hex(6)
        return self.mark_in_queue(self._create(name, agent_id, [session_id], run_id), session_id, mark)


def _is_queue(investigation: InvestigationResponse, batch: Batch | None) -> bool:
    """Of this batch, or of any."""
    token = batch.token if batch else "[0-9a-f]{12}"
    return bool(re.fullmatch(f"{_BATCH}.+-{token}", investigation.name))
