"""A run: one candidate, one baseline, and what they are tried on."""

from datetime import datetime

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator
from tracegrad_pipeline.records import Record, StoredRecord, digest
from tracegrad_pipeline.text import prompt_hash

# The only tool policy on the verify path. No setting reaches it.
TOOL_POLICY: dict[str, object] = {
    "default": {"type": "history", "scope": "cohort_version", "on_miss": "fail"},
    "tools": {},
}
_FINGERPRINT_VERSION = 1


class Cohort(Record):
    name: str
    version: int
    display_version: str | None
    version_id: str
    agent_id: str
    size: int

    @property
    def label(self) -> str:
        return f"{self.name}/{self.display_version or self.version}"


class Target(Record):
    cohort: Cohort
    agent_version_id: str | None
    """None when no session names one, which preflight refuses."""
    evaluators: list[Evaluator]
    """The first decides the lists, unless an evaluation of another is named."""

    @property
    def grading(self) -> str:
        """Equal for targets that replay the same cohort version and score it alike."""
        evaluators = sorted(digest([each.version_id, each.params]) for each in self.evaluators)
        return digest([self.cohort.version_id, evaluators])


class Run(StoredRecord):
    id: str
    created: datetime
    prompt_file: str
    candidate_file: str | None
    """None for an optimiser's run, whose candidate is built from edits."""
    baseline: str
    candidate: str
    target: Target | None
    """None when no backend was configured."""
    evaluation: str | None = None

    @property
    def in_place(self) -> bool:
        return self.prompt_file == self.candidate_file

    def accepts_reading(self, by_run: str, measure: str) -> bool:
        """Runs of one text share a verification, unless this one asks another evaluation to decide."""
        return by_run == self.id or self.evaluation in (None, measure, measure.rpartition("/")[2])

    @property
    def baseline_hash(self) -> str:
        return prompt_hash(self.baseline)

    @property
    def candidate_hash(self) -> str:
        return prompt_hash(self.candidate)


class Experiment(Record):
    """Everything that is paid for. Its fingerprint names one experiment in Kitaru."""

    prompt: str
    target: Target
    agent: AgentVersion

    @property
    def fingerprint(self) -> str:
        paid_for = [prompt_hash(self.prompt), self.target.grading, self.agent.id, self.agent.run_spec_hash]
        # An experiment keeps its connections for good, so mending one needs another experiment.
        connections = {each.name: each.connection_id for each in self.target.evaluators if each.connection_id}
        return digest([_FINGERPRINT_VERSION, *paid_for, connections, TOOL_POLICY])


def verification_prefix(candidate_hash: str) -> str:
    """Ids start with the candidate's hash, so the gate finds its files without opening any others."""
    return candidate_hash.removeprefix("sha256:")[:12] + "-"


def verification_id(run: Run, fingerprint: str, experiment_run_id: str) -> str:
    attempt = digest([fingerprint, run.baseline_hash, experiment_run_id])
    return verification_prefix(run.candidate_hash) + attempt[:16]


def require_a_change(baseline: str, candidate: str) -> None:
    if not candidate.strip():
        raise Refusal("The candidate is empty. Write the new system prompt into it.")
    if candidate.strip() == baseline.strip():
        raise Refusal("The candidate equals the baseline, outer white space aside, so there is nothing to verify.")
