"""One Dagster run's work on a verification, which its assets share."""

from collections.abc import Iterator

import dagster as dg

from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.verify.work import Work


@dg.resource(required_resource_keys={"kitaru", "store", "observer"}, description="What the assets have read so far.")
def work_resource(context: dg.InitResourceContext) -> Iterator[Work]:
    resources = context.resources
    work = Work(resources.kitaru, resources.store, resources.observer)
    try:
        yield work
    finally:
        # A Terminate that comes between two steps reaches no asset.
        run = context.instance and context.run and context.instance.get_run_by_id(context.run.run_id)
        if run and run.status is dg.DagsterRunStatus.CANCELING and work.terminate():
            resources.observer.notice(finding("terminated"))
