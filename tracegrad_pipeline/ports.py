"""All that the assets and workflows know of a backend, and of whoever is watching them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, Protocol

from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator
from tracegrad_pipeline.model.run import Cohort, Experiment, Target
from tracegrad_pipeline.model.session import Evaluation, Recording, SessionRef
from tracegrad_pipeline.model.trial import Aggregate, ExperimentRun, Replay
from tracegrad_pipeline.records import Record


class Server(Record):
    dashboard_url: str


class Backend(Protocol):
    """What verify and shadow both need. Unknown names raise `NotFound`, listing those that exist."""

    def server(self) -> Server:
        """Raises unless the server answers, accepts the credentials and is a supported version."""

    def agent_version(self, version_id: str) -> AgentVersion: ...

    def evaluator(self, reference: str, params: Mapping[str, object], connection: str | None) -> Evaluator: ...

    def worker_problems(self, agent: AgentVersion | None, evaluators: Sequence[Evaluator]) -> list[str]:
        """With no evaluators named, any worker that takes evaluator tasks will do."""

    def stored_evaluations(self, session_ids: Sequence[str]) -> list[Evaluation]: ...

    def recordings(self, session_ids: Sequence[str]) -> Iterator[Recording]:
        """Sessions that were deleted are left out."""


class VerificationBackend(Backend, Protocol):
    def cohort(self, reference: str) -> Cohort: ...

    def cohort_by_id(self, version_id: str) -> Cohort: ...

    def evaluator_names(self) -> dict[str, str]:
        """By id."""

    def cohort_agent_version(self, cohort: Cohort) -> str | None:
        """The agent version of the newest session that names one."""

    def cohort_sessions(self, cohort: Cohort) -> list[SessionRef]:
        """In the order in which they will be replayed."""

    def target_problems(self, target: Target) -> list[str]:
        """Why this cohort cannot be replayed, or these evaluators cannot score it."""

    def experiment_runs(self, experiment: Experiment) -> list[ExperimentRun]:
        """Creates nothing. Refuses an experiment of this name that is not what we would have sent."""

    def start_run(self, experiment: Experiment, *, idempotency_key: str) -> ExperimentRun: ...

    def experiment_run(self, run_id: str) -> ExperimentRun: ...

    def cancel_run(self, run_id: str) -> None: ...

    def replays(
        self, run_id: str, which: Literal["past_agent", "unsuccessful"], baseline_ids: Sequence[str] = ()
    ) -> list[Replay]:
        """Without their traces; of at most 100 baselines, or of all."""

    def scores(self, run_id: str) -> tuple[list[Evaluation], list[Aggregate]]: ...


class Observer(Protocol):
    def notice(self, message: str) -> None: ...

    def progress(self, label: str, done: int, total: int) -> None: ...
