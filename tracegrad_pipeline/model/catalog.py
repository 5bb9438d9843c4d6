"""What a verification is run on, as Kitaru names it: a cohort, an agent version and evaluators."""

from datetime import datetime

from pydantic import Field

from tracegrad_pipeline.model.session import Evaluation, SessionRef
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.shared.hashing import digest

RECENT_COHORT = "tracegrad-recent"


class AgentVersion(Record):
    id: str
    agent_id: str
    agent_name: str
    version: int
    run_spec_hash: str | None
    """None when the version has no run spec."""
    run_spec: dict[str, str] = {}
    """A short hash of each field and environment key, so that an edit can be named. The values may be secrets."""
    updated: datetime | None = None
    tools: list[str] = []
    """Those that the version declares."""
    takes_overrides: bool
    takes_tool_policies: bool
    command: str = Field("", exclude=True, repr=False)
    working_dir: str | None = Field(None, exclude=True, repr=False)

    @property
    def label(self) -> str:
        return f"{self.agent_name}@{self.version}"


class Scoring(Record):
    """An evaluator as a replay or an experiment was told to call it."""

    name: str
    version: int | None
    params_hash: str
    connection_id: str | None


class Evaluator(Record):
    """One pinned evaluator version, with what it is called with."""

    id: str
    name: str
    version: int
    version_id: str
    params: dict[str, object]
    connection_id: str | None = None

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def identity(self) -> tuple[str, str]:
        return self.version_id, digest(self.params)

    def gave(self, evaluation: Evaluation) -> bool:
        return (evaluation.evaluator_version_id, evaluation.params_hash) == self.identity

    def among(self, scorings: list[Scoring]) -> bool:
        # The server fills in a default connection, so only one that we name counts.
        ours = (self.name, self.version, digest(self.params))
        return any(
            (each.name, each.version, each.params_hash) == ours and self.connection_id in (None, each.connection_id)
            for each in scorings
        )


class Cohort(Record):
    name: str
    version: int
    display_version: str | None
    version_id: str
    agent_id: str
    size: int

    @property
    def label(self) -> str:
        # The display version of our own cohort is a hash of its sessions.
        return f"{self.name}/{(self.name != RECENT_COHORT and self.display_version) or self.version}"


class Target(Record):
    cohort: Cohort
    agent_version_id: str | None
    """None when no session names one, which preflight refuses."""
    evaluators: list[Evaluator]
    """The first decides the lists, unless an evaluation of another is named. With none, nothing is scored."""

    @property
    def grading(self) -> str:
        """Equal for targets that replay the same cohort version and score it alike."""
        evaluators = sorted(digest([each.version_id, each.params]) for each in self.evaluators)
        return digest([self.cohort.version_id, evaluators])


class Listed(Record):
    """A production session, as far as a list of them shows it."""

    session: SessionRef
    agent_version_id: str | None
    finished: bool
    imported: bool
