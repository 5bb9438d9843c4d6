"""Assets as JSON files in the store. Never pickles."""

from pathlib import Path

import dagster as dg

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.records import FORMAT_VERSION, StoredRecord
from tracegrad_pipeline.resources.failures import explained
from tracegrad_pipeline.store.formats import read_record, stored_format
from tracegrad_pipeline.verify.steps import VerificationSteps

# Copies of what Kitaru holds, so they can be worked out again: after a power cut, or from an earlier format.
_DERIVED = ("preflight", "validated_cohort", "experiment_run", "replay_results", "follow_ups")


class _Pointer(StoredRecord):
    verification_id: str


class JsonIOManager(dg.IOManager):
    def __init__(self, steps: VerificationSteps) -> None:
        self._steps, self._store = steps, steps.store
        # One Dagster run reads back its own values, whatever another run of the partition has written since.
        self._own: dict[Path, StoredRecord] = {}

    def handle_output(self, context: dg.OutputContext, obj: StoredRecord) -> None:
        with explained(self._steps.terminate):
            asset = context.asset_key.path[-1]
            path = self._store.asset_path(context.asset_partition_key, asset)
            self._own[path] = obj
            # The verification is the very file that the gate reads, and its asset has written that.
            stored = _Pointer(verification_id=obj.id) if isinstance(obj, Verification) else obj
            self._store.write(path, stored, durable=asset not in _DERIVED)

    def load_input(self, context: dg.InputContext) -> StoredRecord:
        with explained(self._steps.terminate):
            return self._load(context.asset_partition_key, context.asset_key.path[-1], context.dagster_type.typing_type)

    def _load(self, run_id: str, asset: str, model: type[StoredRecord]) -> StoredRecord:
        path = self._store.asset_path(run_id, asset)
        if path in self._own:
            return self._own[path]
        # Format 1 had the follow-ups in the replay results.
        earlier = (
            self._store.asset_path(run_id, "replay_results") if asset == "follow_ups" and not path.exists() else path
        )
        if asset in _DERIVED and stored_format(earlier) in range(1, FORMAT_VERSION):
            proposal = self._load(run_id, "proposal", Proposal)
            return self._steps.redo(Proposal.model_validate(proposal), asset)
        if model is Verification and (pointer := read_record(path, _Pointer)):
            path = self._store.verification_path(pointer.verification_id)
        value = read_record(path, model)
        if value is None:
            raise Refusal(f"Materialise {asset} for {run_id} first.")
        return value


@dg.io_manager(required_resource_keys={"steps"}, description="JSON files in each run's folder under .tracegrad/.")
def json_io_manager(context: dg.InitResourceContext) -> JsonIOManager:
    return JsonIOManager(context.resources.steps)
