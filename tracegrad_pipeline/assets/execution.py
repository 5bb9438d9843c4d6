"""Running a job's assets in this process, for the front doors that are not Dagster's own."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import dagster as dg

from tracegrad_pipeline.assets.wiring import with_shared_resources
from tracegrad_pipeline.errors import TracegradError
from tracegrad_pipeline.resources.failures import Stopped, VerdictStandsOut
from tracegrad_pipeline.resources.instance import alive, open_instance
from tracegrad_pipeline.store.folder import Store


def _register(store: Store, instance: dg.DagsterInstance, partitions: Mapping[str, Sequence[str]]) -> None:
    # Locked, because Dagster looks and then inserts.
    with store.locked("partitions"):
        for name, keys in partitions.items():
            instance.add_dynamic_partitions(name, keys)


def register_partitions(store: Store, partitions: Mapping[str, Sequence[str]]) -> None:
    with open_instance(store) as instance:
        _register(store, instance, partitions)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.error if isinstance(error, Stopped) else error.__cause__


@dataclass(frozen=True)
class Execution:
    store: Store
    group: dg.Definitions
    job: str
    partitions: str
    key: str
    config: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    dagster_run_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def run(self, **resources: object) -> None:
        """Raises our own error, not Dagster's wrapping of it."""
        job = with_shared_resources(self.group, **resources).resolve_job_def(self.job)
        run_config = {
            "ops": {asset: {"config": dict(values)} for asset, values in self.config.items()},
            "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
        }
        with open_instance(self.store) as instance, alive(self.store, self.dagster_run_id):
            _register(self.store, instance, {self.partitions: [self.key]})
            try:
                job.execute_in_process(run_config, instance, partition_key=self.key, run_id=self.dagster_run_id)
            except VerdictStandsOut:
                return
            except Exception as error:
                raise next(
                    (each for each in _causes(error) if isinstance(each, TracegradError | OSError)), error
                ) from None

    def mark_cancelled(self) -> None:
        with open_instance(self.store) as instance:
            run = instance.get_run_by_id(self.dagster_run_id)
            if run and not run.is_finished:
                instance.report_run_canceled(run, "Interrupted. The same command resumes.")
