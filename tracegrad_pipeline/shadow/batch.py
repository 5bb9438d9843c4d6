"""A batch: its samples, frozen at launch, and what became of each."""

from datetime import datetime
from typing import Literal

from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator
from tracegrad_pipeline.model.change import Edit, Text
from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.records import Record, StoredRecord
from tracegrad_pipeline.shadow.buckets import Bucket
from tracegrad_pipeline.shadow.labels import Label
from tracegrad_pipeline.shadow.request import ShadowRequest

IN_FLIGHT = 3
Grade = Literal["completed", "deterministic_failed", "execution_failed", "unreplayable"]
# A failed check can be marked too, because a person's mark outranks it.
MARKABLE = ("completed", "deterministic_failed")


class SampleAnswer(Record):
    summary: str
    confidence: float | None


class Effort(Record):
    """What a session took. None means unknown, as it is for every batch of format 1."""

    cost: float | None = None
    """Of its model calls, in dollars."""
    seconds: float | None = None

    @classmethod
    def of(cls, trace: Trace) -> "Effort":
        return cls(cost=trace.usage.cost, seconds=trace.seconds)


class Prompt(Record):
    role: Literal["system", "user"]
    text: str
    overridden: bool = True
    """False when this is the recorded text."""
    edits: list[Edit] = []
    """What makes the text from the session's recorded system prompts."""
    kept: list[Text] = []


class SampleResult(Record):
    grade: Grade
    reason: str | None = None
    result_session_id: str | None = None
    answer: SampleAnswer | None = None
    checks_passed: bool | None = None
    effort: Effort = Effort()


class Sample(Record):
    session_id: str
    number: int
    label: Label
    question: str
    recorded: SampleAnswer
    recorded_effort: Effort = Effort()
    prompt: Prompt | None
    started: bool = False
    withdrawn: list[str] = []
    """Its replays that were cancelled before any worker took them. They ran nothing, so they do not count."""
    outcome: SampleResult | None = None


class Batch(StoredRecord):
    id: str
    token: str
    """Tells this batch's replays and queue from those of a batch with the same id in another checkout."""
    created: datetime
    newest_sample_at: datetime
    """By the server's clock, so that no investigation made before it can hold a replay of this batch."""
    request: ShadowRequest
    source_bucket: Bucket
    agent: AgentVersion
    extended: bool | None = None
    """Whether that agent runs through tracegrad-agent. None if nothing shows it."""
    evaluators: list[Evaluator]
    template_hash: str | None
    dashboard_url: str
    samples: list[Sample]
    queue_id: str | None = None
    finished: bool = False

    @property
    def markable(self) -> list[str]:
        outcomes = [sample.outcome for sample in self.samples if sample.outcome]
        graded = [each for each in outcomes if each.grade in MARKABLE]
        return [each.result_session_id for each in graded if each.result_session_id]

    @property
    def unreplayable(self) -> dict[int, str]:
        """The reason for each such sample, by its number."""
        outcomes = {sample.number: sample.outcome for sample in self.samples if sample.outcome}
        return {number: each.reason or "" for number, each in outcomes.items() if each.grade == "unreplayable"}

    def with_sample(self, session_id: str, **changes: object) -> "Batch":
        samples = [each.model_copy(update=changes) if each.session_id == session_id else each for each in self.samples]
        return self.model_copy(update={"samples": samples})
