"""What people decided, and what the gate remembers of a text. Both are only ever appended to."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import ConfigDict, Field

from tracegrad_pipeline.model.verdict import Status
from tracegrad_pipeline.records import Record, StoredRecord

Action = Literal["applied", "forced", "rejected", "reconsidered", "reverted"]


class Decision(Record):
    action: Action
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    verification_id: str | None = None
    candidate_hash: str | None = None
    """The text that it concerns. None in format 1, where that is the run's."""


class Snapshot(Record):
    """The files as they were before apply, byte for byte."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    prompt: bytes
    receipt: bytes | None
    written_hash: str
    more_receipts: dict[str, bytes | None] = {}
    """By file, for the others of a change to several."""


class Decisions(StoredRecord):
    history: list[Decision] = []
    snapshot: Snapshot | None = None

    @property
    def latest(self) -> Action | None:
        return self.history[-1].action if self.history else None

    @property
    def application(self) -> Decision | None:
        """The decision that applied the run, unless it has been reverted."""
        writes = [each for each in self.history if each.action in ("applied", "forced", "reverted")]
        return writes[-1] if writes and writes[-1].action != "reverted" else None

    def after(self, decision: Decision, snapshot: Snapshot | None) -> "Decisions":
        return Decisions(history=[*self.history, decision], snapshot=snapshot)


class Entry(Record):
    event: Literal["unread", "reached_a_tool", "verified"]
    run_id: str
    question: str
    """A hash of the baseline, the cohort version and the evaluators."""
    verification_id: str | None = None


class Ledger(StoredRecord):
    """What has happened to one text. Replays that nobody has read, or a lost verification, shut its gate."""

    entries: list[Entry] = []


class Undo(Record):
    """How to get a string back as it was before an edit that was applied."""

    after_hash: str
    before_hash: str
    splices: list[tuple[int, int, str]] | None
    """Lines to put in the place of others. None where the earlier text came from a recording."""


class Receipt(StoredRecord):
    """Meant to be committed, so it holds no recorded text."""

    # Its new fields are optional, so a teammate's older pre-commit hook goes on reading it.
    format_version: int = 1
    candidate_prompt_hash: str
    baseline_prompt_hash: str
    forced: bool
    run_id: str
    applied_at: datetime
    status: Status | None = None
    summary: str | None = None
    verification_id: str | None = None
    attempted_at: datetime | None = None
    experiment_run_id: str | None = None
    cohort_version_id: str | None = None
    agent_version_id: str | None = None
    evaluator_version: str | None = None
    counts: dict[str, int] | None = None
    assisted_counts: dict[str, int] | None = None
    """Of those counts, the sessions in which a tool rule answered a call."""
    unreached_count: int = 0
    concerns: list[str] = []
    agent_id: str | None = None
    prompt_strings: list[str] = []
    prompt_texts: list[str] = []
    """Hashes of those strings without their places, which renaming a variable leaves alone."""
    other_strings: list[str] | None = None
    """The file's strings that no replay sent. Any of them may be a prompt, so none may change unseen."""
    accepted_changes: int = 0
    """How many of those people have since declared to be no prompt."""
    joins: dict[str, str] = {}
    beside: dict[str, str] = {}
    """The agent's other prompt files as the replays had them, by their paths from this folder."""
    earlier: list[list[Undo]] = []
    """One list for each of the latest applies, newest first."""

    def written(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"

    @property
    def applies(self) -> list[list[Undo]]:
        """A receipt of 0.1.0 knows its one apply by the hashes alone."""
        own = Undo(after_hash=self.candidate_prompt_hash, before_hash=self.baseline_prompt_hash, splices=None)
        return self.earlier or [[own]]
