"""A batch beside today's marks. Never stored, so a mark made a moment ago is in it."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from tracegrad_pipeline.model.session import known_total
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.shadow.batch import MARKABLE, Effort, Grade, Sample, SampleResult
from tracegrad_pipeline.shadow.buckets import Bucket
from tracegrad_pipeline.shadow.labels import VALUES, LabelSource, Mark, Marks, accuracy, label
from tracegrad_pipeline.shadow.progress import Progress, State
from tracegrad_pipeline.shadow.request import Mode, Tools


class Row(Record):
    sample_step_id: str
    number: int
    input: str
    recorded_label: float
    recorded_label_source: LabelSource
    recorded_confidence: float | None
    recorded_summary: str
    status: Grade | Literal["pending"]
    reason: str | None
    candidate_step_id: str | None
    candidate_confidence: float | None
    candidate_summary: str | None
    deterministic_passed: bool | None
    mark_outcome: Mark | None
    candidate_label: float | None
    candidate_label_source: LabelSource | None
    recorded_effort: Effort
    candidate_effort: Effort

    @property
    def markable(self) -> bool:
        return self.status in MARKABLE

    @property
    def awaits_mark(self) -> bool:
        return self.markable and self.candidate_label is None


class Candidate(Record):
    model: str | None
    agent: str
    agent_version: str
    prompt_template: str | None
    prompt_hash: str | None


class ShadowReport(Record):
    run_id: str
    status: Literal["completed", "unfinished"]
    state: State
    """Whether a process is running it, and if not, whether that process said why."""
    stage: Literal["testing"] = "testing"
    step_name: str
    mode: Mode
    tools: Tools
    source_bucket: Bucket
    candidate: Candidate
    k: int
    recorded_distribution: dict[Mark, int]
    recorded_accuracy: float | None
    recorded_accuracy_on_graded: float | None
    """Over the very samples that `candidate_accuracy_so_far` covers: the figure to set beside it."""
    candidate_accuracy_so_far: float | None
    candidate_graded_n: int
    candidate_total_n: int
    """The samples that could be rebuilt."""
    awaiting_mark_count: int
    execution_failed_count: int
    unreplayable_count: int
    confidence_distribution: list[float]
    recorded_effort: Effort
    candidate_effort: Effort
    """Each is the mean cost and the median seconds of a sample, over those that the candidate answered."""
    total_cost: float | None
    """Of the model calls of every replay that recorded a session, failed or not."""
    queue_url: str | None
    dashboard_url: str
    rows: list[Row]

    @property
    def all_failed(self) -> bool:
        return all(row.status not in ("completed", "pending") for row in self.rows)


def queue_url(dashboard_url: str, agent_id: str, queue_id: str) -> str:
    return f"{dashboard_url}/agents/{agent_id}/investigations/{queue_id}/review"


def _row(sample: Sample, marks: Marks) -> Row:
    outcome = sample.outcome or SampleResult(grade="unreplayable")
    markable = outcome.grade in MARKABLE
    mark = marks.sessions.get(outcome.result_session_id or "") if markable else None
    graded = label(mark, check_failed=outcome.grade == "deterministic_failed")
    return Row(
        sample_step_id=sample.session_id,
        number=sample.number,
        input=sample.question,
        recorded_label=sample.label.value,
        recorded_label_source=sample.label.source,
        recorded_confidence=sample.recorded.confidence,
        recorded_summary=sample.recorded.summary,
        status=outcome.grade if sample.outcome else "pending",
        reason=outcome.reason,
        candidate_step_id=outcome.result_session_id,
        candidate_confidence=outcome.answer.confidence if outcome.answer else None,
        candidate_summary=outcome.answer.summary if outcome.answer else None,
        deterministic_passed=outcome.checks_passed,
        mark_outcome=mark,
        candidate_label=graded.value if graded else None,
        candidate_label_source=graded.source if graded else None,
        recorded_effort=sample.recorded_effort,
        candidate_effort=outcome.effort,
    )


def _typical(efforts: Sequence[Effort]) -> Effort:
    cost, seconds = known_total(each.cost for each in efforts), [each.seconds for each in efforts]
    timed = [each for each in seconds if each is not None]
    return Effort(
        cost=None if cost is None else cost / len(efforts),
        seconds=median(timed) if timed and timed == seconds else None,
    )


def build_report(progress: Progress, marks: Marks) -> ShadowReport:
    batch, request = progress.batch, progress.batch.request
    rows = [_row(sample, marks) for sample in batch.samples]
    graded = [(row.recorded_label, row.candidate_label) for row in rows if row.candidate_label is not None]
    unreplayable = sum(row.status == "unreplayable" for row in rows)
    return ShadowReport(
        run_id=batch.id,
        status="completed" if batch.finished else "unfinished",
        state=progress.state,
        step_name=request.step,
        mode=request.mode,
        tools=request.tools,
        source_bucket=batch.source_bucket,
        candidate=Candidate(
            model=request.model,
            agent=batch.agent.agent_name,
            agent_version=str(batch.agent.version),
            prompt_template=request.prompt_template,
            prompt_hash=batch.template_hash,
        ),
        k=request.k,
        recorded_distribution={
            mark: sum(row.recorded_label == value for row in rows) for mark, value in VALUES.items()
        },
        recorded_accuracy=accuracy(row.recorded_label for row in rows),
        recorded_accuracy_on_graded=accuracy(recorded for recorded, _ in graded),
        candidate_accuracy_so_far=accuracy(candidate for _, candidate in graded),
        candidate_graded_n=len(graded),
        candidate_total_n=len(rows) - unreplayable,
        awaiting_mark_count=sum(row.awaits_mark for row in rows),
        execution_failed_count=sum(row.status == "execution_failed" for row in rows),
        unreplayable_count=unreplayable,
        confidence_distribution=[row.candidate_confidence for row in rows if row.candidate_confidence is not None],
        recorded_effort=_typical([row.recorded_effort for row in rows if row.markable]),
        candidate_effort=_typical([row.candidate_effort for row in rows if row.markable]),
        total_cost=known_total(row.candidate_effort.cost for row in rows if row.candidate_step_id),
        queue_url=batch.queue_id and queue_url(batch.dashboard_url, batch.agent.agent_id, batch.queue_id),
        dashboard_url=batch.dashboard_url,
        rows=rows,
    )
