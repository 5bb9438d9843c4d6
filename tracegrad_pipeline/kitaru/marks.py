"""Marks, which Kitaru keeps as verdicts in investigations."""

import re
import secrets
from collections.abc import Iterable, Sequence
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

    async def _members(self, investigation: InvestigationResponse) -> list[InvestigationSessionResponse]:
        params = InvestigationSessionsListParams(size=PAGE)
        return await collect(self.client.investigations.iter_sessions(investigation.id, params))

    def _marks(self, investigations: Sequence[InvestigationResponse]) -> Marks:
        pages = self.connection.each(self._members, [each for each in investigations if each.completed_sessions])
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

    def batch_marks(self, *batches: Batch) -> Marks:
        agents = {batch.agent.agent_id for batch in batches}
        found = self._investigations(agents.pop() if len(agents) == 1 else None)
        return self._marks([each for each in found if any(_may_hold_replays(each, batch) for batch in batches)])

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
        request = InvestigationSessionUpdateRequest(verdict=_VERDICTS[mark])
        self.connection.call(self.client.investigations.update_session(UUID(queue_id), UUID(session_id), request))

    def _place(self, session_id: str, queues: Iterable[InvestigationResponse]) -> InvestigationSessionResponse | None:
        members = (member for queue in queues for member in self.connection.call(self._members(queue)))
        return next((member for member in members if str(member.session_id) == session_id), None)

    def mark(self, session_id: str, mark: Mark, run_id: str | None = None) -> None:
        """One request changes the mark, so a failure leaves either the old one or the new."""
        session = self.connection.find(self.client.sessions.get(UUID(session_id)))
        if session is None:
            raise NotFound(f"Kitaru has no session {session_id}. It may have been deleted.")
        testing, agent_id = session.origin is SessionOrigin.REPLAY, str(session.agent_id)
        own = (_TESTING_MARK if testing else _PRODUCTION_MARK) + ("" if run_id else f"{session_id}-")
        investigations = [] if run_id else self._investigations(agent_id)
        ours = (own, _BATCH if testing else _PRODUCTION_QUEUE)
        place = self._place(session_id, (each for each in investigations if each.name.startswith(ours)))
        if place and place.verdict != _VERDICTS[mark]:
            self.mark_in_queue(str(place.investigation_id), session_id, mark)
        elif place is None or self._marks(investigations).sessions.get(session_id) != mark:
            # An investigation's members are fixed, and a verdict that is set to what it was keeps its old time.
            # So a session that is in no queue, or whose mark there was outranked since, gets one of its own.
            queue_id = self._create(own + secrets.token_hex(6), agent_id, [session_id], run_id)
            self.mark_in_queue(queue_id, session_id, mark)


def _may_hold_replays(investigation: InvestigationResponse, batch: Batch) -> bool:
    if _is_queue(investigation, None):
        return _is_queue(investigation, batch)
    if named := re.fullmatch(f"{_TESTING_MARK}(.{{36}})-[0-9a-f]+", investigation.name):
        return named[1] in batch.markable
    recent = str(investigation.agent_id) == batch.agent.agent_id and investigation.created >= batch.newest_sample_at
    return recent and not investigation.name.startswith((_PRODUCTION_QUEUE, _PRODUCTION_MARK))


def _is_queue(investigation: InvestigationResponse, batch: Batch | None) -> bool:
    """Of this batch, or of any."""
    token = batch.token if batch else "[0-9a-f]{12}"
    return bool(re.fullmatch(f"{_BATCH}.+-{token}", investigation.name))
