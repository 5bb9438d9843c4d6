"""What people decided about a run."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import ConfigDict, Field

from tracegrad_pipeline.records import Record, StoredRecord
from tracegrad_pipeline.store.folder import Store, read_record

Action = Literal["applied", "forced", "rejected", "reverted"]
_FILE = "pipeline-decisions.json"


class Decision(Record):
    action: Action
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    verification_id: str | None = None


class Snapshot(Record):
    """The files as they were before apply, byte for byte. Stored before anything is written."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    prompt: bytes
    receipt: bytes | None
    written_hash: str


class Decisions(StoredRecord):
    history: list[Decision] = []
    snapshot: Snapshot | None = None

    @property
    def latest(self) -> Action | None:
        return self.history[-1].action if self.history else None

    @property
    def applied(self) -> bool:
        return self.latest in ("applied", "forced")

    def overruled(self, verification_id: str) -> bool:
        """Forcing a run through after rejecting it does not undo the rejection."""
        forced = self.latest == "forced" and self.history[-1].verification_id == verification_id
        return forced or self.latest == "rejected"


def load_decisions(store: Store, run_id: str) -> Decisions:
    return read_record(store.home("run", run_id) / _FILE, Decisions) or Decisions()


def save_decisions(store: Store, run_id: str, history: list[Decision], snapshot: Snapshot | None) -> None:
    store.write(store.home("run", run_id) / _FILE, Decisions(history=history, snapshot=snapshot))
