"""Shadow replay's view of the Kitaru resource."""

import dagster as dg

from tracegrad_pipeline.kitaru.backend import KitaruBackend
from tracegrad_pipeline.kitaru.shadow import KitaruShadow
from tracegrad_pipeline.shadow.ports import ShadowBackend


@dg.resource(required_resource_keys={"kitaru"}, description="Standalone replays and marks, on the same connection.")
def shadow_backend(context: dg.InitResourceContext) -> ShadowBackend:
    kitaru: KitaruBackend = context.resources.kitaru
    return KitaruShadow(kitaru.connection)
