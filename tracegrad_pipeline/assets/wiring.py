"""What both asset groups share."""

import dagster as dg

from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.resources.io_manager import json_io_manager
from tracegrad_pipeline.resources.kitaru import KitaruResource
from tracegrad_pipeline.resources.project import LogObserver, ProjectResource
from tracegrad_pipeline.store.folder import Store

RUNS = "tracegrad_runs"
BATCHES = "tracegrad_batches"

Project = dg.ResourceParam[Store]
Watcher = dg.ResourceParam[Observer]


def with_shared_resources(*groups: dg.Definitions, observer: Observer | None = None) -> dg.Definitions:
    resources = {
        "kitaru": KitaruResource(),
        "store": ProjectResource(),
        "observer": observer or LogObserver(),
        "io_manager": json_io_manager,
    }
    return dg.Definitions.merge(*groups, dg.Definitions(resources=resources, executor=dg.in_process_executor))
