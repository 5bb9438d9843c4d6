"""Cohorts: finding one, and checking its shape without reading its sessions."""

from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import Future
from uuid import UUID

from kitaru.api_models.v1.base import Page
from kitaru.api_models.v1.cohort import CohortListParams, CohortResponse
from kitaru.api_models.v1.cohort_version import CohortVersionListParams, CohortVersionResponse
from kitaru.api_models.v1.evaluator import EvaluatorListParams
from kitaru.api_models.v1.filter import Filter, FilterOp
from kitaru.api_models.v1.session import (
    SessionDetailResponse,
    SessionListParams,
    SessionOrigin,
    SessionResponse,
    SessionStatus,
)

from tracegrad_pipeline.errors import NotFound, Refusal
from tracegrad_pipeline.kitaru.catalog import Catalog, pick_version
from tracegrad_pipeline.kitaru.filters import PAGE, all_of, any_of, missing, negated, where
from tracegrad_pipeline.model.catalog import Cohort, Evaluator, Target
from tracegrad_pipeline.model.session import SessionRef
from tracegrad_pipeline.text import counted, listing

_SHOWN = 5


def read_cohort(cohort: CohortResponse, version: CohortVersionResponse) -> Cohort:
    return Cohort(
        name=cohort.name,
        version=version.version,
        display_version=version.display_version,
        version_id=str(version.id),
        agent_id=str(cohort.agent_id),
        size=version.session_count,
    )


def in_production(agent_id: str) -> Filter:
    not_replayed = where("origin", SessionOrigin.REPLAY, FilterOp.NE)
    return all_of(where("agent_id", agent_id), not_replayed, negated(where("tag", "testing")))


def session_ref(session: SessionResponse) -> SessionRef:
    changeable = session.origin is SessionOrigin.IMPORTED or session.status is SessionStatus.IN_PROGRESS
    return SessionRef(id=str(session.id), changeable=changeable)


class Cohorts(Catalog):
    def cohort(self, reference: str) -> Cohort:
        cohorts = self.client.cohorts
        agent, _, name = reference.partition("@")[0].rpartition("/")
        scope = [where("agent_id", str(self.agent(agent).id))] if agent else []

        def search(by: Filter | None) -> AsyncIterator[CohortResponse]:
            conditions = [*scope, by] if by else scope
            return cohorts.iter(CohortListParams(filter=all_of(*conditions) if conditions else None, size=PAGE))

        found, *namesakes = self.all_named("cohort", name, search)
        if namesakes:
            owners = self.connection.each(self.client.agents.get, [each.agent_id for each in [found, *namesakes]])
            choices = listing(f"{owner.name}/{name}" for owner in owners)
            raise Refusal(f"Several agents have a cohort named '{name}'. Choose one of: {choices}.")
        versions = self.connection.all(cohorts.iter_versions(found.id, CohortVersionListParams(size=PAGE)))
        return read_cohort(found, pick_version("cohort", reference, versions))

    def cohort_by_id(self, version_id: str) -> Cohort:
        version = self.connection.find(self.client.cohort_versions.get(UUID(version_id)))
        if version is None:
            raise NotFound(f"Cohort version {version_id} is not on this server. See: kitaru cohort list")
        return read_cohort(self.connection.call(self.client.cohorts.get(version.cohort_id)), version)

    def evaluator_names(self) -> dict[str, str]:
        evaluators = self.connection.all(self.client.evaluators.iter(EvaluatorListParams(size=PAGE)))
        return {str(each.id): each.name for each in evaluators}

    def _some(self, cohort: Cohort, which: Filter) -> Future[Page[SessionResponse] | Page[SessionDetailResponse]]:
        members = all_of(where("cohort_version_id", cohort.version_id), which)
        return self.connection.start(self.client.sessions.list(SessionListParams(filter=members, size=_SHOWN)))

    def _members(self, cohort: Cohort) -> list[SessionResponse]:
        params = SessionListParams(filter=where("cohort_version_id", cohort.version_id), size=PAGE)
        return self.connection.all(self.client.sessions.iter(params))

    def cohort_agent_version(self, cohort: Cohort) -> str | None:
        versioned = self._some(cohort, negated(missing("agent_version_id"))).result().items
        if versioned:
            return str(versioned[0].agent_version_id)
        imported = self._some(cohort, where("origin", SessionOrigin.IMPORTED)).result().items
        return self.latest_version_id(cohort.agent_id) if imported else None

    def latest_version_id(self, agent_id: str) -> str | None:
        numbers = self.version_numbers(agent_id)
        return max(numbers, key=lambda version: int(numbers[version]), default=None)

    def cohort_sessions(self, cohort: Cohort) -> list[SessionRef]:
        return [session_ref(session) for session in self._members(cohort)]

    def target_problems(self, target: Target) -> list[str]:
        cohort = target.cohort
        # An import may name no version. Both of its sides are replays, so it needs none.
        other_version = all_of(missing("agent_version_id"), where("origin", SessionOrigin.IMPORTED, FilterOp.NE))
        if target.agent_version_id:
            other_version = any_of(other_version, where("agent_version_id", target.agent_version_id, FilterOp.NE))
        unfinished = where("status", SessionStatus.IN_PROGRESS)
        # A sound cohort, the usual case, costs one query.
        suspects = self._some(cohort, any_of(other_version, unfinished))
        problems = [problem for each in target.evaluators if (problem := self._evaluator_problem(each, cohort))]
        if self.connection.find(self.client.cohort_versions.get(UUID(cohort.version_id))) is None:
            return [f"Cohort {cohort.label} is not on this server. See: kitaru cohort list", *problems]
        return problems + (self._membership_problems(target) if suspects.result().items else [])

    def _evaluator_problem(self, evaluator: Evaluator, cohort: Cohort) -> str | None:
        # Versions cannot be deleted apart from their evaluator.
        plugin = self.connection.find(self.client.evaluators.get(UUID(evaluator.id)))
        if plugin is None:
            return f"Evaluator {evaluator.label} is not on this server. See: kitaru evaluator list"
        if plugin.agent_id and str(plugin.agent_id) != cohort.agent_id:
            return f"Evaluator {evaluator.label} is scoped to another agent. Choose again: kitaru evaluator list"
        return None

    def _membership_problems(self, target: Target) -> list[str]:
        cohort = target.cohort
        members = self._members(cohort)
        edit = f"kitaru cohort version create {cohort.name} --remove-session"
        problems = []
        if unfinished := [str(each.id) for each in members if each.status is SessionStatus.IN_PROGRESS]:
            problems.append(
                f"The cohort has {counted(len(unfinished), 'unfinished session')}. Wait, or drop "
                f"them and make a new run: {edit} {' '.join(unfinished[:_SHOWN])}"
            )
        versioned = [each for each in members if each.agent_version_id or each.origin is not SessionOrigin.IMPORTED]
        versions = Counter(str(each.agent_version_id or "no agent version") for each in versioned)
        if set(versions) - {target.agent_version_id}:
            lines = "".join(f"\n{version}: {counted(count, 'session')}" for version, count in versions.most_common())
            problems.append(
                "Every session must have run under one agent version, the one to be replayed, or the report "
                f"would credit the prompt with changes in the code. The cohort has:{lines}\n"
                f"Keep one version and make a new run: {edit} SESSION_ID..."
            )
        return problems
