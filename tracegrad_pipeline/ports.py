"""All that the steps know of a backend, and of whoever is watching them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, Protocol

from tracegrad_pipeline.model.catalog import AgentVersion, Cohort, Evaluator, Listed, Target
from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.model.session import Evaluation, Recording, SessionRef
from tracegrad_pipeline.model.trial import (
    Address,
    Aggregate,
    Attempt,
    Dispatch,
    ExperimentRun,
    Note,
    Replay,
    ReplayRequest,
)
from tracegrad_pipeline.records import Record


class Server(Record):
    dashboard_url: str
    account_id: str


class Observer(Protocol):
    def notice(self, message: str | Finding) -> None: ...

    def progress(self, label: str, done: int, total: int) -> None: ...


class Silent:
    def notice(self, message: str | Finding) -> None:
        pass

    def progress(self, label: str, done: int, total: int) -> None:
        pass


class Backend(Protocol):
    """What verify and shadow both need. Unknown names raise `NotFound`, listing those that exist."""

    def server(self) -> Server:
        """Raises unless the server answers, accepts the credentials and is a supported version."""

    def agent_names(self) -> list[str]: ...

    def agent_id(self, name: str) -> str: ...

    def agent_version_id(self, reference: str) -> str: ...

    def version_numbers(self, agent_id: str) -> dict[str, str]:
        """By version id."""

    def agent_version(self, version_id: str) -> AgentVersion: ...

    def evaluator(self, reference: str, params: Mapping[str, object], connection: str | None) -> Evaluator: ...

    def worker_problems(self, agent: AgentVersion | None, evaluators: Sequence[Evaluator]) -> list[str]:
        """With no evaluators named, any worker that takes evaluator tasks will do."""

    def stored_evaluations(self, session_ids: Sequence[str]) -> list[Evaluation]: ...

    def recordings(self, session_ids: Sequence[str]) -> Iterator[Recording]:
        """Sessions that were deleted are left out."""

    def prepare(self) -> None:
        """Registers the evaluator that a replay is given when it needs none."""

    def cancel_jobs(self, job_ids: Sequence[str]) -> None: ...

    def settle(self) -> None:
        """Waits for the requests that an interrupt left under way, since one of them may start a replay."""


class Sessions(Protocol):
    def cohort(self, reference: str) -> Cohort: ...

    def cohort_by_id(self, version_id: str) -> Cohort: ...

    def cohort_agent_version(self, cohort: Cohort) -> str | None:
        """That of the newest session which names one; for imports that name none, the agent's latest."""

    def latest_version_id(self, agent_id: str) -> str | None: ...

    def cohort_sessions(self, cohort: Cohort) -> list[SessionRef]:
        """In the order in which an experiment run replays them."""

    def target_problems(self, target: Target) -> list[str]:
        """Why this cohort cannot be replayed, or these evaluators cannot score it."""

    def newest_sessions(self, agent_id: str, since: datetime | None, tag: str | None, page: int) -> Iterator[Listed]:
        """Production sessions, read a page at a time as they are asked for."""

    def frozen_cohorts(self, agent_id: str) -> list[Cohort]:
        """Oldest first."""

    def freeze(self, agent_id: str, session_ids: Sequence[str], name: str) -> None: ...

    def sessions_run_by(self, agent_version_id: str) -> list[str]:
        """A few that were recorded or replayed under it."""


class Trials(Protocol):
    def attempts(self, address: Address) -> list[Attempt]:
        """Oldest first. Creates nothing, and refuses an experiment of our name whose tool policy is not ours."""

    def tried_keys(self, keys: Sequence[str]) -> set[str]:
        """Those of at most 100 trials that have an attempt."""

    def sends(self, dispatch: Dispatch) -> str:
        """To be set beside an attempt's."""

    def open_attempt(
        self, address: Address, number: int, note: Note, dispatch: Dispatch, evaluators: Sequence[Evaluator]
    ) -> None:
        """Does nothing if it is open already."""

    def note(self, attempt_id: str) -> Note | None: ...

    def save_note(self, attempt_id: str, note: Note) -> None: ...

    def start_run(self, attempt: Attempt, address: Address, *, score_baselines: bool, key: str) -> ExperimentRun: ...

    def experiment_run(self, run_id: str) -> ExperimentRun: ...

    def cancel_run(self, run_id: str) -> None: ...

    def run_replays(
        self, run_id: str, which: Literal["past_agent", "unsuccessful"], baseline_ids: Sequence[str] = ()
    ) -> list[Replay]:
        """Without their traces; of at most 100 baselines, or of all."""

    def replay_jobs(self, run_id: str, sessions: Sequence[str]) -> dict[str, str]:
        """By baseline session."""

    def start_replays(
        self, requests: Iterable[ReplayRequest], agent_version_id: str, evaluators: Sequence[Evaluator]
    ) -> list[Replay]:
        """One that another process has just submitted is left out."""

    def session_replays(
        self, attempt: Attempt, sessions: Sequence[str], known: Sequence[str] = (), *, unsettled: bool = False
    ) -> list[Replay]:
        """The attempt's per-session replays of these baselines. Those that are `known` may be left out."""

    def moved_replays(self, attempt: Attempt, replays: Sequence[Replay]) -> list[Replay]:
        """Those of these per-session replays whose status has changed."""

    def job_states(self, job_ids: Sequence[str]) -> dict[str, str]: ...

    def orphaned_sessions(self, agent_version_id: str, since: datetime) -> list[SessionRef]:
        """Sessions of replays whose worker was lost, so that Kitaru took the task back."""

    def restarted_jobs(self, job_ids: Sequence[str]) -> dict[str, datetime | None]:
        """Those whose agent was taken back from a worker, each with when it was last claimed."""

    def newest_replayed_session(self, agent_version_id: str) -> str | None: ...


class Scores(Protocol):
    def evaluator_names(self) -> dict[str, str]:
        """By id."""

    def agent_scorers(self, agent_id: str) -> list[str]:
        """The evaluators that have lately scored the agent's sessions, or are scoped to it."""

    def run_scores(self, run_id: str, *, with_aggregates: bool) -> tuple[list[Evaluation], list[Aggregate]]: ...

    def being_scored(self, evaluator: Evaluator) -> dict[str, str]:
        """From each session that it is about to score to the job that will."""

    def start_scoring(self, sessions: Sequence[str], evaluator: Evaluator) -> str:
        """Of at most 100 sessions. Returns the job's id."""


class VerificationBackend(Backend, Sessions, Trials, Scores, Protocol):
    pass
