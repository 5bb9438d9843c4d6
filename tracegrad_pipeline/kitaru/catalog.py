"""What verify and shadow both read from Kitaru: the server, agents, evaluators, workers and sessions."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar
from uuid import UUID

from kitaru.api_models.v1.agent import AgentListParams, AgentResponse
from kitaru.api_models.v1.agent_version import AgentVersionListParams, AgentVersionResponse
from kitaru.api_models.v1.base import ListParams
from kitaru.api_models.v1.connection import ConnectionListParams
from kitaru.api_models.v1.evaluation import EvaluationListParams, EvaluationResponse
from kitaru.api_models.v1.evaluator import EvaluatorListParams
from kitaru.api_models.v1.filter import Filter
from kitaru.api_models.v1.plugin import EvaluatorConfig
from kitaru.api_models.v1.replay import ReplayResponse
from kitaru.client import APIError, KitaruAPIClient
from kitaru.client.dashboard_urls import get_dashboard_base_url

from tracegrad_pipeline.errors import NotFound, Refusal
from tracegrad_pipeline.kitaru.connection import Connection, is_absence
from tracegrad_pipeline.kitaru.filters import PAGE, in_chunks, where
from tracegrad_pipeline.kitaru.workers import worker_problems
from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator, Scoring
from tracegrad_pipeline.model.session import Evaluation, Recording
from tracegrad_pipeline.model.trial import NEEDS_EXTENSION, Replay
from tracegrad_pipeline.ports import Server
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import EXCERPT_LENGTH, listing, one_line, shorten

_SUPPORTED_MINOR = ["0", "27"]


class _Named(Protocol):
    name: str


class _Versioned(Protocol):
    version: int
    display_version: str | None


Named = TypeVar("Named", bound=_Named)
Versioned = TypeVar("Versioned", bound=_Versioned)


def pick_version(kind: str, reference: str, versions: Sequence[Versioned]) -> Versioned:
    """NAME means the latest; NAME@VERSION takes a number or a display version."""
    name, at, wanted = reference.partition("@")
    newest_first = sorted(versions, key=lambda each: -each.version)
    by_number = [each for each in newest_first if not at or str(each.version) == wanted]
    for version in by_number or [each for each in newest_first if each.display_version == wanted]:
        return version
    known = (f"{each.version}" + (f" ({each.display_version})" if each.display_version else "") for each in versions)
    if not versions:
        raise NotFound(f"The {kind} '{name}' has no version yet.")
    if not wanted:
        raise NotFound(
            f"'{reference}' names no version. Write '{name}' for the latest, or add one of these: {listing(known)}."
        )
    raise NotFound(f"The {kind} '{name}' has no version {wanted}. Its versions: {listing(known)}.")


def evaluator_config(evaluator: Evaluator) -> EvaluatorConfig:
    connection_id = UUID(evaluator.connection_id) if evaluator.connection_id else None
    return EvaluatorConfig(
        evaluator=evaluator.name,
        version=evaluator.version,
        params=evaluator.params,
        connection_id=connection_id,
    )


def read_scorings(configs: Sequence[EvaluatorConfig]) -> list[Scoring]:
    return [
        Scoring(
            name=each.evaluator,
            version=each.version,
            params_hash=digest(each.params),
            connection_id=str(each.connection_id) if each.connection_id else None,
        )
        for each in configs
    ]


def _short_error(error: str | None) -> str | None:
    """A replay's error is kilobytes of stderr, whose first and last lines say what happened."""
    lines = [line for line in (error or "").splitlines() if line.strip()]
    return one_line(" ".join(dict.fromkeys([*lines[:1], *lines[-1:]])), 300) or None


def read_replay(row: ReplayResponse) -> Replay:
    run_id = str(row.experiment_run_id) if row.experiment_run_id else None
    return Replay(
        id=run_id or str(row.id),
        baseline_id=str(row.baseline_session_id),
        status=row.status.value,
        error=_short_error(row.error),
        result_id=str(row.result_session_id) if row.result_session_id else None,
        job_id=str(row.job_id) if row.job_id else None,
        run_id=run_id,
        created=row.created,
        needs_extension=NEEDS_EXTENSION in row.tool_policy.tools,
        # A run's replays share their experiment's.
        scorings=[] if run_id else read_scorings(row.evaluators),
    )


def read_evaluation(row: EvaluationResponse) -> Evaluation:
    return Evaluation(
        session_id=str(row.session_id),
        evaluator=row.evaluator_name or "",
        evaluator_version=row.evaluator_version or 0,
        evaluator_version_id=str(row.evaluator_version_id),
        params_hash=digest(row.evaluator_params or {}),
        name=row.name,
        score=None if row.score is None else float(row.score),
        value=row.value,
        passed=row.passed,
        explanation=row.explanation and shorten(row.explanation, EXCERPT_LENGTH),
        task_id=str(row.task_id) if row.task_id else None,
        created=row.created,
    )


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @property
    def client(self) -> KitaruAPIClient:
        return self.connection.client

    def all_named(self, kind: str, name: str, search: Callable[[Filter | None], AsyncIterator[Named]]) -> list[Named]:
        if found := self.connection.all(search(where("name", name))):
            return found
        known = listing((each.name for each in self.connection.all(search(None))), near=name)
        raise NotFound(f"Kitaru has no {kind} named '{name}'. Those that exist: {known}.")

    def agent(self, name: str) -> AgentResponse:
        return self.all_named("agent", name, lambda by: self.client.agents.iter(AgentListParams(filter=by, size=PAGE)))[
            0
        ]

    def server(self) -> Server:
        address = self.connection.address
        # The info endpoint needs no credentials, so a second request tries them.
        account = self.connection.start(self.client.accounts.get_current())
        info = self.connection.call(self.client.info.get())
        if info.version.split(".")[:2] != _SUPPORTED_MINOR:
            raise Refusal(
                f"The server runs Kitaru {info.version}, and only 0.27 is supported. "
                "On the server: pip install 'kitaru[server]>=0.27.2,<0.28'"
            )
        dashboard = get_dashboard_base_url(info, address) or ""
        dashboard = dashboard if dashboard.startswith(("http://", "https://")) else address
        return Server(dashboard_url=dashboard, account_id=str(account.result().id))

    def agent_version(self, version_id: str) -> AgentVersion:
        version = self.connection.find(self.client.agent_versions.get(UUID(version_id)))
        if version is None:
            raise NotFound(f"Agent version {version_id} is gone. See those that exist: kitaru agent list")
        spec = version.run_spec
        fields = spec.model_dump(mode="json") if spec else {}
        fields |= {f"env.{name}": value for name, value in fields.pop("env", {}).items()}
        return AgentVersion(
            id=version_id,
            agent_id=str(version.agent_id),
            agent_name=self.connection.call(self.client.agents.get(version.agent_id)).name,
            version=version.version,
            # Only a hash leaves this package: a run spec's environment may hold keys.
            run_spec_hash=digest(spec.model_dump(mode="json")) if spec else None,
            run_spec={name: digest(value, 8) for name, value in fields.items()},
            updated=version.updated,
            tools=version.capabilities.tools,
            command=spec.command if spec else "",
            working_dir=spec and spec.working_dir,
            takes_overrides=bool(spec and spec.runtime_capabilities.overrides),
            takes_tool_policies=bool(spec and spec.runtime_capabilities.tool_policies),
        )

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

    def evaluator(self, reference: str, params: Mapping[str, object], connection: str | None) -> Evaluator:
        evaluators, connections = self.client.evaluators, self.client.connections
        found = self.all_named(
            "evaluator",
            reference.partition("@")[0],
            lambda by: evaluators.iter(EvaluatorListParams(filter=by, size=PAGE)),
        )[0]
        versions = self.connection.all(evaluators.iter_versions(found.id, ListParams(size=PAGE)))
        version = pick_version("evaluator", reference, versions)
        credentials = (
            connection
            and self.all_named(
                "connection",
                connection,
                lambda by: connections.iter(ConnectionListParams(filter=by, size=PAGE)),
            )[0]
        )
        return Evaluator(
            id=str(found.id),
            name=found.name,
            version=version.version,
            version_id=str(version.id),
            params=dict(params),
            connection_id=str(credentials.id) if credentials else None,
        )

    def worker_problems(self, agent: AgentVersion | None, evaluators: Sequence[Evaluator]) -> list[str]:
        return worker_problems(self.connection, agent, evaluators)

    def recordings(self, session_ids: Sequence[str]) -> Iterator[Recording]:
        # The readers are a tenth of the start-up of a command that needs none.
        from tracegrad_pipeline.kitaru.readers.recording import read_recording

        async def read(session_id: str) -> Recording | None:
            try:
                return read_recording(await self.client.sessions.get_with_nodes(UUID(session_id)))
            except APIError as error:
                if not is_absence(error):
                    raise
                return None

        return filter(None, self.connection.each(read, session_ids))

    def cancel_jobs(self, job_ids: Sequence[str]) -> None:
        async def cancel(job_id: str) -> None:
            try:
                await self.client.jobs.cancel(UUID(job_id))
            except APIError as error:
                if error.status_code != 409:  # It has ended already.
                    raise

        list(self.connection.each(cancel, job_ids))

    async def evaluations(self, which: Filter) -> list[Evaluation]:
        """Oldest first, so that a later score replaces an earlier one."""
        params = EvaluationListParams(filter=which, size=PAGE, sort="created:asc")
        return [read_evaluation(row) async for row in self.client.evaluations.iter(params) if row.evaluator_version_id]

    def stored_evaluations(self, session_ids: Sequence[str]) -> list[Evaluation]:
        chunks = self.connection.each(self.evaluations, in_chunks("session_id", session_ids))
        return [evaluation for chunk in chunks for evaluation in chunk]
