"""One Dagster run's work on a verification, which its assets share."""

from collections.abc import Iterator

import dagster as dg

from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.verify.steps import VerificationSteps


@dg.resource(required_resource_keys={"kitaru", "store", "observer"}, description="What the assets have read so far.")
def steps_resource(context: dg.InitResourceContext) -> Iterator[VerificationSteps]:
    resources = context.resources
    steps = VerificationSteps(resources.kitaru, resources.store, resources.observer)
    try:
        yield steps
    finally:
        # A Terminate that comes between two steps reaches no asset.
        run = context.instance and context.run and context.instance.get_run_by_id(context.run.run_id)
        if run and run.status is dg.DagsterRunStatus.CANCELING and steps.terminate():
            resources.observer.notice(finding("terminated"))
