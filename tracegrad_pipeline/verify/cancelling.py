"""Stopping what a run is paying for."""

from contextlib import suppress

from tracegrad_pipeline.errors import NotFound, StoreError
from tracegrad_pipeline.model.run import Experiment, Run
from tracegrad_pipeline.model.trial import ExperimentRun
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.store.folder import Store, read_record
from tracegrad_pipeline.verify.proposing import Proposal


def cancel_replays(backend: VerificationBackend, store: Store, run: Run) -> list[str]:
    """The ids of the experiment runs that were cancelled."""
    if run.target is None or run.target.agent_version_id is None:
        return []
    agent = backend.agent_version(run.target.agent_version_id)
    # Other runs share the control, so it is stopped only if this run asked for it.
    prompts = [run.candidate]
    with suppress(StoreError):
        asked = read_record(store.asset_path(run.id, "proposal"), Proposal)
        prompts += [run.baseline] if asked and asked.options.control else []
    found = [
        each
        for prompt in prompts
        for each in backend.experiment_runs(Experiment(prompt=prompt, target=run.target, agent=agent))
    ]
    # If the run spec was edited meanwhile, the fingerprint no longer leads to the run that we started.
    with suppress(NotFound, StoreError):
        if started := read_record(store.asset_path(run.id, "experiment_run"), ExperimentRun):
            found.append(backend.experiment_run(started.id))
    running = list(dict.fromkeys(each.id for each in found if each.running))
    for run_id in running:
        backend.cancel_run(run_id)
    return running
