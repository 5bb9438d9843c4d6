"""What the backend reports about an experiment run, before any judgement."""

from datetime import datetime
from typing import Literal

from tracegrad_pipeline.model.session import Evaluation, Trace
from tracegrad_pipeline.records import Record, StoredRecord

ReplayStatus = Literal["pending", "evaluating", "completed", "failed", "canceled"]


class Progress(Record):
    pending: int
    evaluating: int
    completed: int
    failed: int
    canceled: int
    total: int


class ExperimentRun(StoredRecord):
    id: str
    experiment_id: str
    number: int
    status: Literal["running", "canceling", "completed", "failed", "canceled", "deleted"]
    created: datetime
    ended: datetime | None
    progress: Progress

    @property
    def running(self) -> bool:
        return self.status == "running"

    @property
    def abandoned(self) -> bool:
        return self.status in ("canceling", "canceled", "deleted")

    @property
    def useful(self) -> bool:
        """It has results, or may yet have."""
        return self.running or (not self.abandoned and self.progress.completed > 0)


class Replay(Record):
    baseline_id: str
    status: ReplayStatus
    error: str | None = None
    result_id: str | None = None
    result: Trace | None = None


class Figures(Record):
    count: int = 0
    mean: float | None = None
    pass_rate: float | None = None


class Aggregate(Record):
    evaluator_version_id: str
    name: str
    baseline: Figures
    candidate: Figures


class Stop(Record):
    """Why we cancelled an experiment run."""

    cause: Literal["live_tool", "doomed", "cost"]
    message: str


class RunEvidence(StoredRecord):
    fingerprint: str
    run: ExperimentRun
    replays: list[Replay]
    evaluations: list[Evaluation]
    """Only those that Kitaru links to this run, so later scoring never moves a report."""
    aggregates: list[Aggregate]
    stop: Stop | None = None

    @property
    def reached_a_tool(self) -> bool:
        return self.stop is not None and self.stop.cause == "live_tool"


class ReplayResults(StoredRecord):
    primary: RunEvidence
    repeats: list[RunEvidence] = []
    control: RunEvidence | None = None
    live_tool_stops: list[Stop] = []
    """From any run of this attempt, whether or not it is read now."""
    notes: list[str] = []
