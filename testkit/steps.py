"""A verification's steps, called as its assets call them, for the tests in which Dagster is not the subject."""

from tracegrad_pipeline.assets.execution import register_partitions
from tracegrad_pipeline.assets.wiring import RUNS
from tracegrad_pipeline.verify import preflight
from tracegrad_pipeline.verify.comparison import mark_answered, publish
from tracegrad_pipeline.verify.steps import VerificationSteps


def register_batches_only(store, partitions):
    if RUNS not in partitions:
        register_partitions(store, partitions)


def execute(jobs, proposal, asked):
    """In place of `Jobs._execute`."""
    steps = VerificationSteps(jobs.backend, jobs.store, jobs.observer, preflight.check(jobs.backend, proposal))
    cohort = steps.validate(steps.preflight(proposal))
    evidence = steps.follow_ups(cohort, steps.results(cohort, steps.first_pass(cohort)))
    publish(jobs.store, proposal, steps.conclude(cohort, evidence))
    mark_answered(jobs.store, proposal)
    return steps.verification, steps.spent
