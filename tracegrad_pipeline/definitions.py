"""What Dagster loads."""

from tracegrad_pipeline.assets import shadow, verification
from tracegrad_pipeline.assets.wiring import with_shared_resources

defs = with_shared_resources(verification.definitions, shadow.definitions)
