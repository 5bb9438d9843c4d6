"""The stored verification. `VerificationResult` is also what `--json` prints."""

from datetime import datetime
from typing import Literal

from tracegrad_pipeline.model.run import Target
from tracegrad_pipeline.model.session import Usage
from tracegrad_pipeline.records import Record, StoredRecord

Status = Literal["completed", "partial", "failed"]
Change = Literal["improved", "regressed", "unchanged"]
Outcome = Literal["regressed", "diverged", "failed", "improved", "unchanged"]
Steadiness = Literal["steady", "flaky", "unconfirmed"]
DivergenceKind = Literal[
    "LIVE_TOOL_CALL",
    "TOOL_HISTORY_MISS",
    "BASELINE_PROMPT_MISMATCH",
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


class ControlCounts(Record):
    experiment_run_id: str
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


class PerSession(Record):
    """Means over the paired sessions; None where any of them did not record it."""

    tokens: float | None
    cost: float | None
    tool_calls: float | None
    model_seconds: float | None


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
    borrowed_calls: int
    measures: list[Measure]
    """The one that decides the lists comes first."""
    noise: Noise | None
    baseline_usage: PerSession
    candidate_usage: PerSession
    notes: list[str]
    cohort_version_id: str
    agent_version_id: str
    evaluator_version: str
    baseline_prompt_hash: str
    candidate_prompt_hash: str
    verification_fingerprint: str
    experiment_run_id: str

    @property
    def incomparable_count(self) -> int:
        return len(self.diverged_sessions) + len(self.replay_failures)

    @property
    def session_count(self) -> int:
        return self.paired.count + self.incomparable_count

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
    change: Change | None

    @property
    def moved_by(self) -> float:
        return abs((self.candidate.score or 0) - (self.baseline.score or 0))


class SessionRow(Record):
    session_id: str
    number: int
    result_session_id: str | None
    outcome: Outcome
    kind: DivergenceKind | None = None
    detail: str | None = None
    scores: dict[str, ScorePair] = {}
    """By measure; empty unless the session is comparable."""
    steadiness: Steadiness | None = None
    repeats: list[Outcome] = []
    control: Outcome | None = None
    baseline_usage: Usage
    candidate_usage: Usage


class Excerpt(Record):
    question: str
    baseline_answer: str
    candidate_answer: str
    baseline_explanation: str | None
    candidate_explanation: str | None


class Excerpts(StoredRecord):
    """Kept apart from the verification, so that the gate never loads recorded text."""

    by_session: dict[str, Excerpt]


class Comparison(Record):
    result: VerificationResult
    sessions: list[SessionRow]
    excerpts: Excerpts


class VerificationSummary(StoredRecord):
    id: str
    run_id: str
    """Also the proposal's id: a run holds one proposal."""
    target: Target
    tool_policy: dict[str, object]
    experiment_id: str
    attempt: int
    """The experiment run's number in Kitaru."""
    attempted_at: datetime
    extra_experiment_run_ids: list[str]
    dashboard_url: str
    result: VerificationResult

    @property
    def opens_gate(self) -> bool:
        return self.result.status != "failed"


class Verification(VerificationSummary):
    sessions: list[SessionRow]
