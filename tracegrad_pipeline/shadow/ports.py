"""All that shadow replay knows of a backend."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from tracegrad_pipeline.model.trial import Dispatch, Replay
from tracegrad_pipeline.ports import Backend
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.shadow.batch import Batch, Sample
from tracegrad_pipeline.shadow.labels import Mark, Marks, ProductionSession


class AgentTask(Record):
    queued: bool
    withdrawn: bool
    """It was cancelled before any worker had it, so none of its tools can have run."""


class ShadowBackend(Backend, Protocol):
    def production(self, agent_id: str, session_name: str | None) -> Iterator[list[ProductionSession]]:
        """Pages of finished sessions, newest first, read only when asked for. Never a testing session."""

    def executions(self, session_ids: Sequence[str]) -> list[ProductionSession]: ...

    def production_marks(self) -> Marks: ...

    def batch_marks(self, *batches: Batch) -> Marks: ...

    def mark(self, session_id: str, mark: Mark, run_id: str | None = None) -> None:
        """With `run_id`, the mark is for that run and not for the session."""

    def mark_in_queue(self, queue_id: str, session_id: str, mark: Mark) -> None: ...

    def open_batch_queue(self, batch: Batch) -> str:
        """Made once, however often it is asked for."""

    def open_production_queue(self, agent_id: str, session_ids: Sequence[str]) -> str: ...

    def batch_replays(self, batch: Batch, session_ids: Sequence[str]) -> dict[str, Replay]:
        """Those that this batch has started for these samples and not withdrawn, by sample."""

    def agent_tasks(self, job_ids: Sequence[str]) -> dict[str, AgentTask]:
        """Of at most 100 replays' jobs, by job."""

    def start_replay(self, batch: Batch, sample: Sample, dispatch: Dispatch) -> None: ...
