"""Answering from the store, when Kitaru has gained nothing since the same question was last answered."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tracegrad_pipeline.errors import StoreError
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.store.decisions import ledger
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record


def head_of(backend: VerificationBackend, proposal: Proposal) -> str:
    """It changes with the candidate's attempts, and with any replay of the agent that has started."""
    versions = dict.fromkeys(proposal.address(side).agent_version_id for side in ("candidate", "baseline"))
    with ThreadPoolExecutor() as pool:
        newest = pool.map(backend.newest_replayed_session, versions)
        attempts = backend.attempts(proposal.address("candidate"))
        return digest([[each.model_dump(mode="json") for each in attempts], list(newest)])


def cached_verdict(backend: VerificationBackend, store: Store, proposal: Proposal) -> Verification | None:
    options, run = proposal.options, proposal.run
    if options.rerun or options.retry or options.estimate:
        return None
    if any(store.dagster_locks.glob("*")):
        return None  # A Dagster run may have died after storing its verdict, and only another closes it.
    with suppress(StoreError):
        last = ledger(store, run.candidate_hash)[-1:]
        if last and last[0].verification_id and last[0].run_id == run.id:
            stored = read_record(store.verification_path(last[0].verification_id), Verification)
            # One that failed or left something out may be one that asking again takes further.
            whole = stored and stored.opens_gate and not stored.notices and store.excerpts_path(stored.id).exists()
            if stored and whole and stored.question == proposal.question and stored.head == head_of(backend, proposal):
                return stored
    return None
