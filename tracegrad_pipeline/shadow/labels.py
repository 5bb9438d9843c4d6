"""Marks, and the order in which evidence becomes a label."""

from collections.abc import Iterable
from statistics import fmean
from typing import Literal

from pydantic import JsonValue

from tracegrad_pipeline.model.session import SessionRef
from tracegrad_pipeline.records import Record

Mark = Literal["correct", "partial", "incorrect"]
LabelSource = Literal["human", "deterministic", "run"]
VALUES: dict[Mark, float] = {"correct": 1.0, "partial": 0.5, "incorrect": 0.0}
CONTEXT_KEYS = ("run_id", "template", "labels", "vars", "steps")


class Label(Record):
    value: float
    source: LabelSource


class Marks(Record):
    sessions: dict[str, Mark] = {}
    runs: dict[str, Mark] = {}

    def of_run(self, run_id: str | None) -> Mark | None:
        """A run is marked as such, or through the session whose id it bears."""
        return self.runs.get(run_id or "") or self.sessions.get(run_id or "")


class ProductionSession(Record):
    """A production session, as far as it is known without reading its nodes."""

    session: SessionRef
    number: int
    inputs: JsonValue
    output: JsonValue
    opaque_output: bool = False
    """The adapter recorded a placeholder, which no check can judge."""
    context: dict[str, JsonValue]
    """Those of CONTEXT_KEYS that were recorded."""

    @property
    def run_id(self) -> str | None:
        return None if self.context.get("run_id") is None else str(self.context["run_id"])

    @property
    def template(self) -> str | None:
        template = self.context.get("template")
        return template if isinstance(template, str) else None


def label(mark: Mark | None, *, check_failed: bool, run_mark: Mark | None = None) -> Label | None:
    """A check that passes proves nothing, so it never makes a label."""
    if mark:
        return Label(value=VALUES[mark], source="human")
    if check_failed:
        return Label(value=0.0, source="deterministic")
    return Label(value=VALUES[run_mark], source="run") if run_mark else None


def accuracy(labels: Iterable[float]) -> float | None:
    values = list(labels)
    return fmean(values) if values else None
