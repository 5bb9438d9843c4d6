"""Has this exact text been verified? Answered from files alone."""

import shlex
from datetime import datetime
from pathlib import Path

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.verdict import Status, VerificationSummary
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.store.decisions import load_decisions
from tracegrad_pipeline.store.folder import Store, Summary, read_record
from tracegrad_pipeline.text import prompt_hash


class Receipt(StoredRecord):
    """Meant to be committed, so it holds no recorded text."""

    candidate_prompt_hash: str
    baseline_prompt_hash: str
    forced: bool
    run_id: str
    applied_at: datetime
    status: Status | None = None
    verification_id: str | None = None
    experiment_run_id: str | None = None
    cohort_version_id: str | None = None
    agent_version_id: str | None = None
    evaluator_version: str | None = None
    counts: dict[str, int] | None = None


def receipt_path(prompt: Path) -> Path:
    return prompt.with_name(f"{prompt.name}.receipt.json")


def newest_verification(store: Store, run: Run, candidate_hash: str, model: type[Summary]) -> Summary | None:
    """The newest finished attempt at this text, against this run's baseline, cohort and evaluators."""
    for verification in reversed(store.verifications(candidate_hash, model)):
        same_baseline = verification.result.baseline_prompt_hash == run.baseline_hash
        if same_baseline and run.target and verification.target.grading == run.target.grading:
            return (
                verification if run.accepts_reading(verification.run_id, verification.result.measures[0].name) else None
            )
    return None


def check(store: Store, file: Path) -> str:
    """What vouches for the file's text. Refuses when nothing does."""
    text_hash = prompt_hash(read_text(file))
    receipt = read_record(receipt_path(file), Receipt)
    receipted = receipt is not None and receipt.candidate_prompt_hash == text_hash
    if receipt and receipted and not receipt.forced and receipt.status in ("completed", "partial"):
        return f"receipt of verification {receipt.verification_id}"
    newest = {
        (each.result.baseline_prompt_hash, each.target.grading): each
        for each in store.verifications(text_hash, VerificationSummary)
    }
    passed = [verification for verification in newest.values() if verification.opens_gate]
    for verification in passed:
        if not load_decisions(store, verification.run_id).overruled(verification.id):
            return f"verification {verification.id}"
    if newest:
        cause = "its run was rejected" if passed else "its newest verification failed"
    elif receipted:
        cause = "it was applied with --force"
    else:
        cause = "it has changed since its receipt was written" if receipt else "it has no verification or receipt"
    raise Refusal(
        f"{file} is not verified: {cause}. "
        f"Run: tracegrad run --candidate {shlex.quote(str(file))} && tracegrad verify && tracegrad apply"
    )
