"""All that the assets and workflows know of a backend, and of whoever is watching them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, Protocol

from tracegrad_pipeline.records import Record
from tracegrad_pipeline.sessions.readiness import AgentVersion, Evaluator
from tracegrad_pipeline.sessions.trace import Evaluation, Recording, SessionRef
from tracegrad_pipeline.verification.evidence import Aggregate, ExperimentRun, Replay
from tracegrad_pipeline.verification.run import Cohort, Experiment, Target


class Server(Record):
    version: str
    dashboard_url: str


class Backend(Protocol):
    """What verify and shadow both need. Unknown names raise `NotFound`, listing those that exist."""

    def server(self) -> Server:
        """Raises unless the server answers, accepts the credentials and is a supported version."""

    def agent_version(self, version_id: str) -> AgentVersion: ...

    def evaluator(self, reference: str, params: Mapping[str, object], connection: str | None) -> Evaluator: ...

    def worker_problems(
        self, agent: AgentVersion, evaluators: Sequence[Evaluator], *, agent_tasks: bool = True
    ) -> list[str]: ...

    def recordings(self, session_ids: Sequence[str]) -> Iterator[Recording]:
        """In no particular order; sessions that were deleted are left out."""


class VerificationBackend(Backend, Protocol):
    def cohort(self, reference: str) -> Cohort: ...

    def cohort_by_id(self, version_id: str) -> Cohort: ...

    def evaluator_name(self, evaluator_id: str) -> str: ...

    def evaluator_names(self) -> list[str]: ...

    def cohort_agent_version(self, cohort: Cohort) -> str | None:
        """The agent version of the newest session that names one."""

    def cohort_sessions(self, cohort: Cohort) -> list[SessionRef]:
        """In the order in which they will be replayed."""

    def stored_evaluations(self, session_ids: Sequence[str]) -> list[Evaluation]: ...

    def target_problems(self, target: Target) -> list[str]:
        """Why this cohort cannot be replayed, or these evaluators cannot score it."""

    def experiment_runs(self, experiment: Experiment) -> list[ExperimentRun]:
        """Creates nothing. Refuses an experiment of this name that is not what we would have sent."""

    def start_run(self, experiment: Experiment, *, idempotency_key: str) -> ExperimentRun: ...

    def experiment_run(self, run_id: str) -> ExperimentRun | None: ...

    def cancel_run(self, run_id: str) -> None: ...

    def replays(
        self, run_id: str, which: Literal["started", "unsuccessful"], baseline_ids: Collection[str] | None = None
    ) -> list[Replay]:
        """Without their traces. `started` means that the agent has finished, or never will."""

    def scores(self, run_id: str) -> tuple[list[Evaluation], list[Aggregate]]: ...


class Observer(Protocol):
    def notice(self, message: str) -> None: ...

    def progress(self, label: str, done: int, total: int) -> None: ...
