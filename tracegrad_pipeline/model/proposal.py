"""What the first steps of a verification hand on."""

from pydantic import ConfigDict, Field

from tracegrad_pipeline.model.assessment import CohortAssessment, Estimate
from tracegrad_pipeline.model.catalog import AgentVersion, Target
from tracegrad_pipeline.model.change import Change
from tracegrad_pipeline.model.options import EvaluatorTable, Options, ToolRule
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.model.trial import Address, Side, trial_key
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import trimmed_hash

# Raise this when the rules would read the same replays differently, so that a stored verdict is worked out again.
_RULES_VERSION = 4


class Proposal(StoredRecord):
    run: Run
    target: Target
    options: Options
    evaluators: dict[str, EvaluatorTable]
    tools: dict[str, ToolRule] = {}
    request_id: str
    """Shared by a request's re-executions, so that a rerun or a retry is granted to it only once."""
    resumes: str | None = None
    """The request that asked the same and was interrupted."""

    @property
    def kind(self) -> str:
        return "rerun" if self.options.rerun else "retry" if self.options.retry else "verify"

    @property
    def question(self) -> str:
        """A hash of all that is asked beside the run, as far as it bears on the verdict."""
        options = {"evaluation", "min_comparable", "control", "repeat", "confirm", "literal"}
        asked = self.model_dump(mode="json", include={"evaluators": True, "tools": True, "options": options})
        return digest([_RULES_VERSION, asked])

    def change(self, side: Side) -> Change:
        return self.run.change if side == "candidate" else self.run.baseline_change

    def address(self, side: Side) -> Address:
        run, change, cohort = self.run, self.change(side), self.target.cohort
        version_id = change.agent_version_id or self.target.agent_version_id or ""
        text = run.candidate if side == "candidate" else run.baseline
        return Address(
            key=trial_key(change, cohort.version_id, version_id),
            agent_id=cohort.agent_id,
            agent_version_id=version_id,
            cohort_version_id=cohort.version_id,
            whole_prompt=trimmed_hash(text) if run.edits_a_prompt and run.edits is None and not run.more else None,
        )


class Readiness(StoredRecord):
    proposal: Proposal
    dashboard_url: str
    account_id: str
    agents: dict[Side, AgentVersion]
    workers_checked: bool


class ValidatedCohort(StoredRecord):
    model_config = ConfigDict(validate_by_name=True)

    readiness: Readiness
    baselines: list[Trace]
    """In the order in which an experiment run replays them."""
    framework: str | None
    assessment: CohortAssessment = Field(alias="prospects")
    estimate: Estimate | None = None

    @property
    def proposal(self) -> Proposal:
        return self.readiness.proposal
