"""What both asset groups share."""

import dagster as dg

from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.resources.io_manager import json_io_manager
from tracegrad_pipeline.resources.kitaru import KitaruResource
from tracegrad_pipeline.resources.project import LogObserver, ProjectResource
from tracegrad_pipeline.resources.steps import steps_resource
from tracegrad_pipeline.store.folder import Store

RUNS = "tracegrad_runs"
BATCHES = "tracegrad_batches"

Project = dg.ResourceParam[Store]
Watcher = dg.ResourceParam[Observer]


def with_shared_resources(*groups: dg.Definitions, **own: object) -> dg.Definitions:
    """`own` are the resources that a front door brings."""
    resources = {
        "kitaru": KitaruResource(),
        "store": ProjectResource(),
        "observer": LogObserver(),
        "steps": steps_resource,
        "io_manager": json_io_manager,
    }
    return dg.Definitions.merge(*groups, dg.Definitions(resources=resources | own, executor=dg.in_process_executor))
