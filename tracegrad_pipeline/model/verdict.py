"""The stored verification. `VerificationResult` is also what `--json` prints."""

from datetime import datetime
from typing import Literal

from pydantic import JsonValue, computed_field

from tracegrad_pipeline.model.catalog import Target
from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.model.session import Usage
from tracegrad_pipeline.records import Record, StoredRecord
from tracegrad_pipeline.shared.arguments import Arguments
from tracegrad_pipeline.shared.tool_matching import Source

NOT_REPLAYED = "not replayed"

Status = Literal["completed", "partial", "failed"]
Move = Literal["improved", "regressed", "unchanged"]
Outcome = Literal["regressed", "diverged", "failed", "improved", "unchanged"]
Steadiness = Literal["steady", "flaky", "unconfirmed", "broken_by_replay"]
DivergenceKind = Literal[
    "LIVE_TOOL_CALL",
    "NEEDS_TRACEGRAD_AGENT",
    "TOOL_HISTORY_MISS",
    "NOT_REACHED",
    "BASELINE_PROMPT_MISMATCH",
    "BASELINE_FAILED",
    "OVERRIDE_SCOPE_DIVERGENCE",
    "INPUT_DIVERGENCE",
    "MODEL_DIVERGENCE",
    "TOOL_HISTORY_CROSSOVER",
    "EVALUATOR_VERSION_MISMATCH",
    "NOT_SCORED",
]


class Divergence(Record):
    session_id: str
    number: int
    kind: DivergenceKind
    detail: str


class ReplayFailure(Record):
    session_id: str
    number: int
    error: str


class Paired(Record):
    """Figures over the sessions that are comparable and scored on both sides."""

    count: int
    baseline_mean_score: float | None
    candidate_mean_score: float | None
    baseline_pass_rate: float | None
    candidate_pass_rate: float | None


class Measure(Record):
    name: str
    """EVALUATOR/EVALUATION."""
    lower_is_better: bool
    tolerance: float
    paired: Paired
    improved_sessions: list[str]
    regressed_sessions: list[str]
    relabelled_sessions: list[str]
    """The value changed, and no order says which way."""
    mean_count: int | None = None
    pass_rate_count: int | None = None
    """How many of the paired sessions each figure rests on."""


class ControlCounts(Record):
    experiment_run_id: str | None
    compared: int
    improved: int
    regressed: int


class Noise(Record):
    repeats: int
    control: ControlCounts | None
    steady_improved_sessions: list[str]
    steady_regressed_sessions: list[str]
    flaky_sessions: list[str]
    unconfirmed_sessions: list[str]
    broken_by_replay_sessions: list[str] = []
    confirmed: bool = False
    """Only the sessions that moved were replayed again."""


class Moves(Record):
    fell: int
    """Crashes included."""
    rose: int
    sessions: int


class CohortDrop(Record):
    """Many more sessions fell than rose."""

    first: Moves
    """The candidate's first replays, against the recordings."""
    fresh: Moves
    """The same replays, against a fresh pass of the baseline."""
    status: Literal["confirmed", "unconfirmed", "noise"]


class PerSession(Record):
    """Means over the paired sessions; None where any of them did not record it."""

    tokens: float | None
    cost: float | None
    tool_calls: float | None
    model_seconds: float | None


class BehaviourChange(Record):
    """Sessions whose replays first left their baselines in the same way."""

    step: str
    sessions: list[str]
    failed_before: int
    """How many of them had not passed."""


class Price(Record):
    replays: int
    cost: float | None


class Remedy(Record):
    """The rule that would answer a group of history misses."""

    tool: str
    ignore: list[str] = []
    fold: list[str] = []
    near: list[str] = []
    stub: bool = False
    sessions: list[str]


class AssistedCall(Record):
    """A call that a tool rule answered."""

    session_id: str
    number: int
    side: Literal["candidate", "baseline"]
    tool: str
    arguments: Arguments
    answered_by: Source
    recorded_arguments: Arguments | None
    """Those of the recorded call whose result it got. None for a stub."""


class VerificationResult(Record):
    status: Status
    verdict: Literal["REVIEW", "INCONCLUSIVE"]
    reason: str | None
    """Why it failed, and what to do."""
    baseline_count: int
    candidate_count: int
    baseline_mean_score: float | None
    candidate_mean_score: float | None
    baseline_pass_rate: float | None
    candidate_pass_rate: float | None
    paired: Paired
    improved_sessions: list[str]
    regressed_sessions: list[str]
    unchanged_sessions: list[str]
    diverged_sessions: list[Divergence]
    replay_failures: list[ReplayFailure]
    earlier_failures: list[ReplayFailure] = []
    """Replays that gave nothing, of sessions that a later replay settled."""
    unseen_sessions: list[str] = []
    """They could not be compared, and used to pass or have no verdict."""
    confirmed_unseen_sessions: list[str] = []
    """Those of them that leave their recordings again and again, and under the candidate alone."""
    crashed_sessions: list[str] = []
    """A replay of the candidate crashed, whatever later ones did."""
    cohort_drop: CohortDrop | None = None
    rule_helped_sessions: list[str] = []
    """The assisted sessions. The other compared ones are exact."""
    assisted_calls: list[AssistedCall] = []
    borrowed_calls: int
    behaviour_changes: list[BehaviourChange] = []
    remedies: list[Remedy] = []
    retry_price: Price | None = None
    confirm_price: Price | None = None
    measures: list[Measure]
    """The one that decides the lists comes first."""
    noise: Noise | None
    baseline_usage: PerSession
    candidate_usage: PerSession
    notes: list[str]
    cohort_version_id: str
    agent_version_id: str
    evaluator_version: str | None
    candidate_model: str | None = None
    candidate_agent_version_id: str | None = None
    baseline_side: Literal["recording", "replays"] = "recording"
    baseline_prompt_hash: str
    candidate_prompt_hash: str
    verification_fingerprint: str
    experiment_run_id: str | None

    def _moves(self, *, assisted: bool) -> dict[str, int]:
        helped = set(self.rule_helped_sessions)
        lists = {"improved": self.improved_sessions, "regressed": self.regressed_sessions}
        lists["unchanged"] = self.unchanged_sessions
        return {move: sum((each in helped) == assisted for each in sessions) for move, sessions in lists.items()}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exact_counts(self) -> dict[str, int]:
        return self._moves(assisted=False)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def assisted_counts(self) -> dict[str, int]:
        return self._moves(assisted=True)

    @property
    def cohort_got_worse(self) -> CohortDrop | None:
        return self.cohort_drop if self.cohort_drop and self.cohort_drop.status != "noise" else None

    @property
    def compared_count(self) -> int:
        return len(self.improved_sessions) + len(self.regressed_sessions) + len(self.unchanged_sessions)

    @property
    def unreached_count(self) -> int:
        return sum(each.kind == "NOT_REACHED" for each in self.diverged_sessions)

    @property
    def incomparable_count(self) -> int:
        return len(self.diverged_sessions) + len(self.replay_failures) - self.unreached_count - self.unscored_count

    @property
    def unscored_count(self) -> int:
        """With no evaluator, the sessions that lack nothing but one."""
        return 0 if self.measures else sum(each.kind == "NOT_SCORED" for each in self.diverged_sessions)

    @property
    def session_count(self) -> int:
        return sum(self.counts.values())

    @property
    def counts(self) -> dict[str, int]:
        return {
            "improved": len(self.improved_sessions),
            "regressed": len(self.regressed_sessions),
            "unchanged": len(self.unchanged_sessions),
            "diverged": len(self.diverged_sessions),
            "failed": len(self.replay_failures),
        }


class Score(Record):
    score: float | None = None
    passed: bool | None = None
    value: str | None = None


class ScorePair(Record):
    baseline: Score
    candidate: Score
    change: Move | None

    @property
    def moved_by(self) -> float:
        return abs((self.candidate.score or 0) - (self.baseline.score or 0))

    @property
    def flipped(self) -> bool:
        return {self.baseline.passed, self.candidate.passed} == {True, False}


class SessionRow(Record):
    session_id: str
    number: int
    result_session_id: str | None
    baseline_replay_id: str | None = None
    """The session that stands for the baseline, where the recording cannot."""
    outcome: Outcome
    kind: DivergenceKind | None = None
    detail: str | None = None
    scores: dict[str, ScorePair] = {}
    """By measure; empty unless the session is comparable."""
    steadiness: Steadiness | None = None
    repeats: list[Outcome] = []
    control: Outcome | None = None
    behaviour: str | None = None
    rule_helped: bool = False
    earlier_failures: int = 0
    baseline_usage: Usage
    candidate_usage: Usage


class OtherReplay(Record):
    side: Literal["candidate", "baseline"]
    session_id: str | None
    outcome: Outcome
    answer: str


class Excerpt(Record):
    question: str
    baseline_answer: str
    candidate_answer: str
    baseline_explanation: str | None
    candidate_explanation: str | None
    baseline_path: list[str] = []
    candidate_path: list[str] = []
    other_replays: list[OtherReplay] = []


class ToolResult(Record):
    number: int
    """Of the session that got it."""
    result: JsonValue


class Excerpts(StoredRecord):
    """Kept apart from the verification, so that the gate never loads recorded text."""

    by_session: dict[str, Excerpt]
    tool_results: dict[str, ToolResult] = {}
    """For each tool that wants a stub, one in the shape of its results. An evaluator may read their fields."""


class VerificationSummary(StoredRecord):
    id: str
    run_id: str
    """Also the proposal's id: a run holds one proposal."""
    target: Target
    tool_policy: dict[str, object]
    experiment_id: str
    attempt: int | None
    """The number of the experiment run that was the first pass, if one was."""
    attempted_at: datetime
    extra_experiment_run_ids: list[str]
    dashboard_url: str
    result: VerificationResult
    failure: Finding | None = None
    notices: list[Finding] = []
    question: str = ""
    """A hash of the options and settings that it answers."""
    head: str = ""
    trial_keys: list[str] = []
    beside: dict[str, str] = {}
    """As in the run."""

    @property
    def opens_gate(self) -> bool:
        return self.result.status != "failed"

    @property
    def reached_a_tool_at(self) -> datetime | None:
        """By the server's clock, like `attempted_at`."""
        moment = self.failure and self.failure.facts.get("at")
        return datetime.fromisoformat(str(moment)) if moment else None


class Verification(VerificationSummary):
    sessions: list[SessionRow]


class Conclusion(StoredRecord):
    verification: Verification
    excerpts: Excerpts
