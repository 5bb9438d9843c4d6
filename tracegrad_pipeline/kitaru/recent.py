"""An agent's newest production sessions, and the cohort versions that freeze them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from uuid import UUID

from kitaru.api_models.v1.cohort import CohortCreateRequest, CohortListParams, CohortResponse
from kitaru.api_models.v1.cohort_version import CohortVersionCreateRequest, CohortVersionListParams
from kitaru.api_models.v1.filter import FilterOp
from kitaru.api_models.v1.session import SessionListParams, SessionOrigin, SessionStatus

from tracegrad_pipeline.errors import Conflict
from tracegrad_pipeline.kitaru.cohorts import Cohorts, in_production, read_cohort, session_ref
from tracegrad_pipeline.kitaru.filters import PAGE, all_of, where
from tracegrad_pipeline.model.catalog import RECENT_COHORT, Cohort, Listed

_WITNESSES = 5


class Recent(Cohorts):
    def newest_sessions(self, agent_id: str, since: datetime | None, tag: str | None, page: int) -> Iterator[Listed]:
        which = all_of(
            in_production(agent_id),
            *([where("started_at", since.isoformat(), FilterOp.GE)] if since else []),
            *([where("tag", tag)] if tag else []),
        )
        cursor = None
        while True:
            params = SessionListParams(filter=which, size=min(page, PAGE), cursor=cursor, sort="created:desc")
            listed = self.connection.call(self.client.sessions.list(params))
            for each in listed.items:
                yield Listed(
                    session=session_ref(each),
                    agent_version_id=str(each.agent_version_id) if each.agent_version_id else None,
                    finished=each.status is not SessionStatus.IN_PROGRESS,
                    imported=each.origin is SessionOrigin.IMPORTED,
                )
            if (cursor := listed.next_cursor) is None:
                return

    def sessions_run_by(self, agent_version_id: str) -> list[str]:
        which = all_of(
            where("agent_version_id", agent_version_id),
            where("origin", SessionOrigin.IMPORTED, FilterOp.NE),
            where("status", SessionStatus.COMPLETED),
        )
        # The oldest, so that the answer does not change as our own replays come in.
        params = SessionListParams(filter=which, size=_WITNESSES, sort="created:asc")
        return [str(each.id) for each in self.connection.call(self.client.sessions.list(params)).items]

    def _recent_cohort(self, agent_id: str) -> CohortResponse | None:
        params = CohortListParams(filter=all_of(where("agent_id", agent_id), where("name", RECENT_COHORT)))
        return next(iter(self.connection.all(self.client.cohorts.iter(params))), None)

    def frozen_cohorts(self, agent_id: str) -> list[Cohort]:
        cohort = self._recent_cohort(agent_id)
        if cohort is None:
            return []
        versions = self.connection.all(self.client.cohorts.iter_versions(cohort.id, CohortVersionListParams(size=PAGE)))
        return [read_cohort(cohort, each) for each in sorted(versions, key=lambda each: each.version)]

    def freeze(self, agent_id: str, session_ids: Sequence[str], name: str) -> None:
        cohort, versions = self._recent_cohort(agent_id), self.frozen_cohorts(agent_id)
        if any(each.display_version == name for each in versions):
            return None
        if cohort and cohort.latest_version and not versions:
            # Kitaru cannot add a version to a cohort that has lost all of them.
            self.connection.find(self.client.cohorts.delete(cohort.id))
            cohort = None
        if cohort is None:
            description = "The newest sessions, as tracegrad froze them for --last"
            with suppress(Conflict):
                request = CohortCreateRequest(name=RECENT_COHORT, agent_id=UUID(agent_id), description=description)
                self.connection.call(self.client.cohorts.create(request))
            return self.freeze(agent_id, session_ids, name)
        latest = versions[-1] if versions else None
        # A version is made as a difference from another.
        before = {each.id for each in self.cohort_sessions(latest)} if latest else set()
        members = CohortVersionCreateRequest(
            baseline_id=UUID(latest.version_id) if latest else None,
            add_session_ids=[UUID(each) for each in session_ids if each not in before],
            remove_session_ids=[UUID(each) for each in sorted(before - set(session_ids))],
            display_version=name,
        )
        # Kitaru remembers a key after its version is deleted, and never gives a version's number out again.
        key = f"{cohort.id}-{cohort.latest_version}-{name}"
        self.connection.call(self.client.cohorts.create_version(cohort.id, members, idempotency_key=key))
        return None
