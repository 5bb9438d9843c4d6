"""Dagster re-executes only a job that it can import by name."""

from tracegrad_pipeline.definitions import defs


def verify_job():
    return defs.resolve_job_def("verify")
