"""batch -> batch_replays -> marking_queue -> batch_report"""

from collections import Counter
from functools import partial

import dagster as dg

from tracegrad_pipeline.assets.config import run_config
from tracegrad_pipeline.assets.execution import Execution
from tracegrad_pipeline.assets.metadata import table
from tracegrad_pipeline.assets.wiring import BATCHES, Project, Watcher
from tracegrad_pipeline.reports import shadow as text
from tracegrad_pipeline.reports.markdown import code_block
from tracegrad_pipeline.resources.failures import explained
from tracegrad_pipeline.resources.shadow import shadow_backend
from tracegrad_pipeline.shadow.batch_plan import batch_of_partition
from tracegrad_pipeline.shadow.marks import read_report
from tracegrad_pipeline.shadow.ports import ShadowBackend
from tracegrad_pipeline.shadow.progress import taken_up
from tracegrad_pipeline.shadow.report import queue_url
from tracegrad_pipeline.shadow.request import ShadowRequest
from tracegrad_pipeline.shadow.runner import open_queue, replay_samples, waiter
from tracegrad_pipeline.shadow.stop import Stop, halt
from tracegrad_pipeline.shadow.storage import load_batch
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import printable

Backend = dg.ResourceParam[ShadowBackend]

BatchConfig = run_config("BatchConfig", ShadowRequest)
# These assets pass no values: each adds to the batch's one file, which a crash may interrupt at any sample.
asset = partial(
    dg.asset,
    group_name="shadow",
    kinds={"kitaru"},
    partitions_def=dg.DynamicPartitionsDefinition(name=BATCHES),
)


@asset()
@explained()
def batch(
    context: dg.AssetExecutionContext,
    config: BatchConfig,  # type: ignore[valid-type]
    shadow: Backend,
    store: Project,
    observer: Watcher,
) -> dg.MaterializeResult[None]:
    """The latest labelled sessions of a bucket, frozen. On a new partition, the config makes the batch."""
    planned = waiter(store, observer).retrying(
        lambda: batch_of_partition(shadow, store, context.partition_key, dict(config))
    )
    samples = table(
        [{"session": each.number, "label": each.label.value, "source": each.label.source} for each in planned.samples]
    )
    bucket = printable(str(planned.source_bucket))
    return dg.MaterializeResult(metadata={"bucket": bucket, "candidate_agent": planned.agent.label, "samples": samples})


@asset(deps=[batch])
@explained()
def batch_replays(
    context: dg.AssetExecutionContext, shadow: Backend, store: Project, observer: Watcher
) -> dg.MaterializeResult[None]:
    """Each sample under the candidate, three at a time, then checked. Tools run for real by default."""
    batch_id = load_batch(store, context.partition_key).id

    def terminate() -> bool:
        shadow.settle()
        return halt(shadow, store, batch_id, Stop(reason="cancelled", detail="Its Dagster run was terminated."))

    # Taken up first, so that terminating a run that only waits for the batch does not stop another's work on it.
    with taken_up(store, batch_id), explained(terminate):
        replayed = replay_samples(shadow, store, batch_id, observer)
    return dg.MaterializeResult(metadata=Counter(str(each.outcome.grade) for each in replayed.samples if each.outcome))


@asset(deps=[batch_replays])
@explained()
def marking_queue(
    context: dg.AssetExecutionContext, shadow: Backend, store: Project, observer: Watcher
) -> dg.MaterializeResult[None]:
    """The Kitaru investigation in which people mark the candidate's answers."""
    queued = waiter(store, observer).retrying(lambda: open_queue(shadow, store, context.partition_key))
    link = queued.queue_id and dg.MetadataValue.url(
        queue_url(queued.dashboard_url, queued.agent.agent_id, queued.queue_id)
    )
    return dg.MaterializeResult(metadata={"sessions": len(queued.markable), "kitaru": link})


@asset(deps=[marking_queue])
@explained()
def batch_report(
    context: dg.AssetExecutionContext, shadow: Backend, store: Project, observer: Watcher
) -> dg.MaterializeResult[None]:
    """Recorded against candidate, with the marks made so far. Materialising it again is free."""
    report = waiter(store, observer).retrying(lambda: read_report(shadow, store, context.partition_key))
    figures = report.model_dump(
        include={"candidate_graded_n", "candidate_accuracy_so_far", "recorded_accuracy_on_graded"}
    )
    return dg.MaterializeResult(metadata=figures | {"report": dg.MetadataValue.md(code_block(text.render(report)))})


definitions = dg.Definitions(
    assets=[batch, batch_replays, marking_queue, batch_report],
    jobs=[dg.define_asset_job("shadow_replay", dg.AssetSelection.groups("shadow"), description="Replay one batch.")],
    resources={"shadow": shadow_backend},
)


def batch_execution(store: Store, batch_id: str) -> Execution:
    return Execution(store, definitions, "shadow_replay", BATCHES, batch_id)
