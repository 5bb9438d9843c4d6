"""The store and the observer as Dagster resources."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.reports.progress import PlainObserver, spoken
from tracegrad_pipeline.resources.instance import alive, close_orphans
from tracegrad_pipeline.store.folder import Store, project_root


class ProjectResource(dg.ConfigurableResource[Store]):
    """The .tracegrad store of the working directory, or of TRACEGRAD_PROJECT."""

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Store]:
        store = Store(project_root())
        if context.instance is None or context.run is None:
            yield store
            return
        with alive(store, context.run.run_id):
            close_orphans(store, context.instance)
            yield store


class LogObserver(PlainObserver):
    def notice(self, message: str | Finding) -> None:
        dg.get_dagster_logger().warning(spoken(message, "dagster"))

    def status(self, line: str) -> None:
        dg.get_dagster_logger().info(line)
