"""Per-session replays, and the agent runs that Kitaru no longer links to any replay."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from uuid import UUID

from kitaru.api_models.v1.filter import Filter, FilterOp
from kitaru.api_models.v1.job import JobListParams
from kitaru.api_models.v1.replay import BaselineEvaluationMode, ReplayCreateRequest, ReplayListParams, ReplayResponse
from kitaru.api_models.v1.session import SessionListParams, SessionOrigin
from kitaru.api_models.v1.task import TaskListParams
from kitaru.client import APIError

from tracegrad_pipeline.kitaru import policies
from tracegrad_pipeline.kitaru.catalog import read_replay
from tracegrad_pipeline.kitaru.cohorts import session_ref
from tracegrad_pipeline.kitaru.connection import collect
from tracegrad_pipeline.kitaru.experiments import Experiments
from tracegrad_pipeline.kitaru.filters import IN_LIMIT, PAGE, all_of, among, in_chunks, missing, negated, where
from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.session import SessionRef
from tracegrad_pipeline.model.trial import Attempt, Replay, ReplayRequest
from tracegrad_pipeline.shared.hashing import digest

_FIRST_PAGE = 10


def _labelled(row: ReplayResponse, attempt_id: str) -> Replay | None:
    label = policies.read_label(row.tool_policy)
    if label is None or label.attempt != attempt_id:
        return None
    return read_replay(row).model_copy(update=label.model_dump(exclude={"attempt"}))


class Replays(Experiments):
    def _find(self, attempt: Attempt, filters: Iterable[Filter]) -> list[Replay]:
        async def read(which: Filter) -> list[Replay]:
            # Rows are large and cannot be filtered by label or date, so reading stops at the attempt's birth.
            found, params = [], ReplayListParams(filter=which, size=_FIRST_PAGE, sort="created:desc")
            while True:
                page = await self.client.replays.list(params)
                found += [_labelled(row, attempt.id) for row in page.items]
                if page.next_cursor is None or page.items[-1].created < attempt.created:
                    return list(filter(None, found))
                params = ReplayListParams(filter=which, size=IN_LIMIT, sort="created:desc", cursor=page.next_cursor)

        return [replay for chunk in self.connection.each(read, filters) for replay in chunk]

    def session_replays(
        self, attempt: Attempt, sessions: Sequence[str], known: Sequence[str] = (), *, unsettled: bool = False
    ) -> list[Replay]:
        unknown = [negated(among("id", known))] if 0 < len(known) <= IN_LIMIT else []
        unknown += [among("status", ["pending", "evaluating"])] if unsettled else []
        chunks = in_chunks("baseline_session_id", sessions)
        return self._find(attempt, (all_of(chunk, missing("experiment_run_id"), *unknown) for chunk in chunks))

    def moved_replays(self, attempt: Attempt, replays: Sequence[Replay]) -> list[Replay]:
        filters = [
            all_of(chunk, where("status", status, FilterOp.NE))
            for status in ("pending", "evaluating")
            for chunk in in_chunks("id", [each.id for each in replays if each.status == status])
        ]
        return self._find(attempt, filters)

    def start_replays(
        self, requests: Iterable[ReplayRequest], agent_version_id: str, evaluators: Sequence[Evaluator]
    ) -> list[Replay]:
        configs = self.evaluator_configs(evaluators)

        async def start(replay_request: ReplayRequest) -> Replay | None:
            label, modes = replay_request.label, BaselineEvaluationMode
            request = ReplayCreateRequest(
                baseline_session_id=UUID(replay_request.session),
                agent_version_id=UUID(agent_version_id),
                override=policies.override(replay_request.dispatch),
                tool_policy=policies.tool_policy(replay_request.dispatch, label),
                evaluators=configs,
                baseline_evaluation_mode=modes.IF_MISSING if replay_request.score_baseline else modes.NONE,
            )
            key = digest([label.attempt, replay_request.session, label.ordinal, replay_request.tries])
            try:
                return _labelled(await self.client.replays.create(request, idempotency_key=key), label.attempt)
            except APIError as error:
                if "Idempotency-Key was already used" not in error.detail:
                    raise
                return None  # Another process of this account has just submitted it.

        return list(filter(None, self.connection.each(start, requests)))

    def job_states(self, job_ids: Sequence[str]) -> dict[str, str]:
        lists = (self.client.jobs.iter(JobListParams(filter=chunk, size=PAGE)) for chunk in in_chunks("id", job_ids))
        return {str(job.id): job.status.value for jobs in self.connection.each(collect, lists) for job in jobs}

    def _replayed(self, agent_version_id: str, *more: Filter, size: int) -> SessionListParams:
        which = all_of(where("agent_version_id", agent_version_id), where("origin", SessionOrigin.REPLAY), *more)
        return SessionListParams(filter=which, size=size, sort="created:desc")

    def newest_replayed_session(self, agent_version_id: str) -> str | None:
        page = self.connection.call(self.client.sessions.list(self._replayed(agent_version_id, size=1)))
        return str(page.items[0].id) if page.items else None

    def orphaned_sessions(self, agent_version_id: str, since: datetime) -> list[SessionRef]:
        async def read() -> list[SessionRef]:
            found = []
            async for session in self.client.sessions.iter(
                self._replayed(agent_version_id, missing("task_id"), size=IN_LIMIT)
            ):
                if session.created < since:
                    break
                found.append(session_ref(session))
            return found

        return self.connection.call(read())

    def restarted_jobs(self, job_ids: Sequence[str]) -> dict[str, datetime | None]:
        lists = (
            self.client.tasks.iter(TaskListParams(filter=all_of(chunk, where("kind", "agent")), size=PAGE))
            for chunk in in_chunks("job_id", job_ids)
        )
        tasks = [task for chunk in self.connection.each(collect, lists) for task in chunk]
        # A task that was taken back keeps its count of attempts, and loses the time of its claim.
        return {str(task.job_id): task.claimed_at for task in tasks if task.attempt > (task.claimed_at is not None)}

    def replay_jobs(self, run_id: str, sessions: Sequence[str]) -> dict[str, str]:
        lists = (
            self.client.replays.iter(
                ReplayListParams(filter=all_of(chunk, where("experiment_run_id", run_id)), size=IN_LIMIT)
            )
            for chunk in in_chunks("baseline_session_id", sessions)
        )
        return {
            str(row.baseline_session_id): str(row.job_id)
            for rows in self.connection.each(collect, lists)
            for row in rows
        }
