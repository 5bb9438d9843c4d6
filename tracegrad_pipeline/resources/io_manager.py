"""Assets as JSON files in the store. Never pickles."""

from pathlib import Path

import dagster as dg

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.resources.failures import explained
from tracegrad_pipeline.store.folder import Store, project_root, read_record


class _Pointer(StoredRecord):
    verification_id: str


class JsonIOManager(dg.IOManager):
    def __init__(self, store: Store) -> None:
        self._store = store
        # One Dagster run reads back its own values, whatever another run of the partition has written since.
        self._own: dict[Path, StoredRecord] = {}

    def _path(self, context: dg.InputContext | dg.OutputContext) -> Path:
        return self._store.asset_path(context.asset_partition_key, context.asset_key.path[-1])

    @explained()
    def handle_output(self, context: dg.OutputContext, obj: StoredRecord) -> None:
        path = self._path(context)
        self._own[path] = obj
        if isinstance(obj, Verification):
            # This asset is the very file that the gate reads.
            self._store.save_verification(obj)
            obj = _Pointer(verification_id=obj.id)
        self._store.write(path, obj)

    @explained()
    def load_input(self, context: dg.InputContext) -> StoredRecord:
        path, model = self._path(context), context.dagster_type.typing_type
        if path in self._own:
            return self._own[path]
        if model is Verification and (pointer := read_record(path, _Pointer)):
            path = self._store.verification_path(pointer.verification_id)
        value: StoredRecord | None = read_record(path, model)
        if value is None:
            raise Refusal(f"Materialise {context.asset_key.path[-1]} for {context.asset_partition_key} first.")
        return value


@dg.io_manager(description="JSON files in each run's folder under .tracegrad/.")
def json_io_manager() -> JsonIOManager:
    return JsonIOManager(Store(project_root()))
