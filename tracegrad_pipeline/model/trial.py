"""A trial: one side of a comparison, with all the replays of it that Kitaru has."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from tracegrad_pipeline.model.catalog import Scoring
from tracegrad_pipeline.model.change import Change
from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.model.session import Evaluation, Trace
from tracegrad_pipeline.records import BulkRecord, Record, StoredRecord
from tracegrad_pipeline.shared.hashing import digest

Side = Literal["candidate", "baseline"]
ReplayStatus = Literal["pending", "evaluating", "completed", "failed", "canceled"]

# Kitaru's own adapters fail on this name before any model or tool is called, and tracegrad-agent's set it aside.
NEEDS_EXTENSION = "this-replay-needs-the-adapter-from-tracegrad_agent"
# After these stops, asking again runs the rest. After any other, people must ask for a retry or a rerun.
RESUMABLE = ("terminated", "failed_fast", "adapter_refused", "unfinished")
STOPPED_IN_TIME = "tracegrad-agent stopped this replay before the first model call:"
_REFUSALS = re.compile(
    f"{NEEDS_EXTENSION}|{STOPPED_IN_TIME}|Tool policy 'llm' is not supported|default must be passthrough"
    "|does not support '(override_|substitute_tool_result)|Tool override '__tracegrad__'"
)


def trial_key(change: Change, cohort_version_id: str, agent_version_id: str) -> str:
    """Covers what the agent runs are paid for. Evaluators are left out, since a paid replay can be scored again."""
    return digest([change.identity, cohort_version_id, agent_version_id], 24)


class Address(Record):
    """Where a trial is found in Kitaru."""

    key: str
    agent_id: str
    agent_version_id: str
    cohort_version_id: str
    whole_prompt: str | None = None
    """The hash of the one prompt that it sends, by which an experiment of 0.1.0 is known."""


class Progress(Record):
    pending: int
    evaluating: int
    completed: int
    failed: int
    canceled: int
    total: int


class ExperimentRun(Record):
    id: str
    experiment_id: str
    number: int
    status: Literal["running", "canceling", "completed", "failed", "canceled"]
    created: datetime
    ended: datetime | None
    progress: Progress

    @property
    def running(self) -> bool:
        return self.status == "running"

    @property
    def cancelled(self) -> bool:
        return self.status in ("canceling", "canceled")

    @property
    def useful(self) -> bool:
        """It has results, or may yet have."""
        return self.running or (not self.cancelled and self.progress.completed > 0)


class Stop(Record):
    """Why an attempt was ended early."""

    finding: Finding
    at: datetime


class Note(Record):
    """What an attempt keeps in its experiment's description, so that every checkout reads it alike."""

    run_spec: dict[str, str] | None = None
    """As it was at the start. None in an experiment that 0.1.0 made."""
    per_session: bool = False
    requests: list[str] = []
    """The reruns that this attempt has answered, so that none is paid for twice."""
    first_run: str | None = None
    """Earlier runs of the experiment do not count, and if this one is gone it was deleted."""
    repeat: int = 1
    control: bool = False
    confirm: bool = False
    baseline_attempts: dict[str, str] = {}
    """By the key of a baseline's trial, the attempt that it is read against. After an apply it has another baseline."""
    stop: Stop | None = None
    unscored: list[str] = []
    """A hash of each set of sessions that was left without scores, although they were asked for."""


class Attempt(Record):
    """One experiment in Kitaru. A rerun starts the next."""

    id: str
    name: str
    number: int
    """From 1. An experiment that 0.1.0 made has 0."""
    created: datetime
    owner_id: str
    identity: str
    """What tells its verifications from another attempt's."""
    began: datetime
    fingerprint: str | None = None
    """One that people have been shown already, in place of the one that would be worked out."""
    note: Note
    note_is_stored: bool = True
    scorings: list[Scoring]
    sends: str
    """A hash of what a run of the experiment would send."""
    runs: list[ExperimentRun] = []
    """Oldest first."""

    @property
    def first_pass(self) -> ExperimentRun | None:
        runs = [] if self.note.per_session else self.runs
        return next((run for run in runs if run.useful), None) or next(iter(runs), None)


class Replay(BulkRecord):
    id: str = ""
    """For a replay of an experiment run, the run's id, which is known before the replay is read."""
    baseline_id: str
    status: ReplayStatus
    error: str | None = None
    result_id: str | None = None
    result: Trace | None = None
    job_id: str | None = None
    run_id: str | None = None
    """None for a per-session replay."""
    created: datetime | None = None
    ordinal: int | None = None
    """How many replays of the session its submitter knew of. Two with one ordinal were submitted in a race."""
    request: str | None = None
    rules: str | None = None
    """A hash of the tool rules that it was sent."""
    for_candidate: str | None = None
    """Of a replay of the baseline, the candidate's attempt that asked for it."""
    needs_extension: bool = False
    scorings: list[Scoring] = []

    @property
    def settled(self) -> bool:
        return self.status not in ("pending", "evaluating")

    @property
    def answered(self) -> bool:
        """Its agent ran to the end."""
        return self.result is not None and self.result.finished and self.result.error is None

    @property
    def void(self) -> bool:
        """It was cancelled before it could say anything."""
        return self.status == "canceled" and not self.answered

    @property
    def refused(self) -> bool:
        """The adapter could not do what the replay needs, and said so before anything was spent."""
        errors = f"{self.error} {self.result and self.result.error}"
        return self.status == "failed" and bool(_REFUSALS.search(errors))


class Trial(Record):
    address: Address
    number: int = 1
    """That of its attempt, or of the one that its first replays will open."""
    attempt: Attempt | None = None
    replays: dict[str, list[Replay]] = {}
    """By baseline session, oldest first."""
    abandoned: list[Replay] = []
    """Agent runs that count for nothing and may still have spent or reached a tool: twins and lost workers' tasks."""


class Figures(Record):
    count: int = 0
    mean: float | None = None
    pass_rate: float | None = None


class Aggregate(Record):
    evaluator_version_id: str
    name: str
    baseline: Figures
    candidate: Figures


class RequestProgress(StoredRecord):
    """What one request has done so far."""

    watched: list[str] = []
    """The replays and runs that it has ordered or waited for, whose spend counts against its limit."""
    bought: int = 0
    reused: int = 0
    halted: bool = False
    """It submits no more."""
    attempt: Attempt | None = None


class Evidence(StoredRecord):
    """What Kitaru holds for one question, before any judgement."""

    candidate: Trial
    baseline: Trial
    scores: dict[str, list[Evaluation]] = {}
    """By session: one invocation of each of our evaluators."""
    aggregates: list[Aggregate] = []
    purchases: RequestProgress
    head: str = ""
    """Changes when Kitaru gains anything that could change the verdict."""

    def trial(self, side: Side) -> Trial:
        return self.candidate if side == "candidate" else self.baseline


@dataclass(frozen=True)
class StaticAnswer:
    arguments: dict[str, JsonValue] | None
    """None matches any call."""
    exact: bool
    result: JsonValue


@dataclass(frozen=True)
class Dispatch:
    """What one replay, or each replay of a run, is sent. It has no way to say that a tool may run."""

    system_prompt: str | None = None
    user_prompt: str | None = None
    model: str | None = None
    needs_extension: bool = False
    brief: dict[str, JsonValue] | None = None
    """For tracegrad-agent. Kitaru's own adapters ignore it."""
    rewrites: list[JsonValue] = field(default_factory=list)
    """For tracegrad-agent too: how to make the edit in a prompt that the recording lacks."""
    static: dict[str, list[StaticAnswer]] = field(default_factory=dict)
    """By tool, where history's exact match will not do."""


class Label(Record):
    """What a per-session replay carries in place of a name."""

    attempt: str
    ordinal: int
    request: str
    rules: str | None = None
    for_candidate: str | None = None


@dataclass(frozen=True)
class ReplayRequest:
    """One per-session replay to start."""

    session: str
    label: Label
    dispatch: Dispatch
    score_baseline: bool
    tries: int
    """How often it has been asked for in vain."""
