"""Writing a candidate over the prompt, behind the gate; and rejecting or undoing that."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.files import read_text, write_atomically
from tracegrad_pipeline.model.run import Run, require_a_change
from tracegrad_pipeline.model.verdict import Verification
from tracegrad_pipeline.store import optimiser
from tracegrad_pipeline.store.decisions import Decision, Snapshot, load_decisions, save_decisions
from tracegrad_pipeline.store.folder import Store, read_record
from tracegrad_pipeline.store.gate import Receipt, newest_verification, receipt_path
from tracegrad_pipeline.text import prompt_hash


@dataclass(frozen=True)
class Application:
    run: Run
    text: str
    verification: Verification | None
    gated: bool
    forced: bool


def _has_backend(store: Store, run: Run) -> bool:
    if run.target or optimiser.source(store, run.id):
        return True
    from tracegrad_pipeline.store.settings import load_settings  # Slow, and rarely needed here.

    return load_settings(store.root).kitaru is not None


def _why_shut(run: Run, text: str, verification: Verification | None, accept: Sequence[int] | None) -> str | None:
    verify = f"tracegrad verify --run {run.id}" + (f" --accept {','.join(map(str, accept))}" if accept else "")
    if verification:
        return None if verification.opens_gate else f"its newest verification failed. {verification.result.reason}"
    if run.candidate_file and (text != run.candidate or run.target is None):
        files = ([] if run.in_place else ["--prompt", run.prompt_file]) + ["--candidate", run.candidate_file]
        cause = (
            f"{run.candidate_file} was edited after {run.id}" if text != run.candidate else f"{run.id} has no cohort"
        )
        return f"{cause}, so this text was never verified. Run: tracegrad run {shlex.join(files)} && tracegrad verify"
    return f"this text has no finished verification. Run: {verify}"


def _require_untouched(store: Store, run: Run, text: str) -> None:
    current = read_text(store.root / run.prompt_file)
    snapshot = load_decisions(store, run.id).snapshot
    ours = current == text and (run.in_place or (snapshot and snapshot.written_hash == prompt_hash(text)))
    if not ours and (run.in_place or current != run.baseline):
        raise Refusal(
            f"{run.prompt_file} has changed since {run.id} was made, and is never overwritten, even with "
            "--force. Make a new run from the file as it is now."
        )


def plan_application(store: Store, run_id: str, accept: Sequence[int] | None, *, force: bool) -> Application:
    run = optimiser.load_run(store, run_id, accept)
    text = read_text(store.root / run.candidate_file) if run.candidate_file else run.candidate
    require_a_change(run.baseline, text)
    _require_untouched(store, run, text)
    gated = _has_backend(store, run)
    verification = newest_verification(store, run, prompt_hash(text), Verification)
    shut = _why_shut(run, text, verification, accept) if gated else None
    if load_decisions(store, run.id).latest == "rejected":
        shut = shut or f"{run.id} was rejected. Make a new run to reconsider it"
    if shut and not force:
        raise Refusal(f"Not applied: {shut}\n--force passes the gate, and is recorded.")
    return Application(run=run, text=text, verification=verification, gated=gated, forced=bool(shut))


def _receipt(application: Application) -> bytes:
    run, verification = application.run, application.verification
    evidence: dict[str, object] = {}
    if verification:
        result = verification.result
        evidence = result.model_dump(include=set(Receipt.model_fields))
        evidence |= {"verification_id": verification.id, "counts": result.counts}
    receipt = Receipt.model_validate(
        evidence
        | {
            "candidate_prompt_hash": prompt_hash(application.text),
            "baseline_prompt_hash": run.baseline_hash,
            "forced": application.forced,
            "run_id": run.id,
            "applied_at": datetime.now(UTC),
        }
    )
    return receipt.model_dump_json(indent=2).encode() + b"\n"


def apply(store: Store, application: Application) -> None:
    run, text = application.run, application.text
    prompt = store.root / run.prompt_file
    receipt = receipt_path(prompt)
    with store.locked("apply"):
        # Again, because someone may have saved the file while the question was on the screen.
        _require_untouched(store, run, text)
        decisions = load_decisions(store, run.id)
        snapshot = decisions.snapshot
        if snapshot is None or read_text(prompt) != text:
            earlier_receipt = receipt.read_bytes() if receipt.exists() else None
            snapshot = Snapshot(prompt=prompt.read_bytes(), receipt=earlier_receipt, written_hash=prompt_hash(text))
        snapshot = snapshot.model_copy(update={"written_hash": prompt_hash(text)})
        save_decisions(store, run.id, decisions.history, snapshot)
        if run.candidate_file is None:
            store.save_run(run)
        if not run.in_place:
            write_atomically(prompt, text.encode())
        if application.gated:
            write_atomically(receipt, _receipt(application))
        verification_id = application.verification.id if application.verification else None
        decision = Decision(action="forced" if application.forced else "applied", verification_id=verification_id)
        save_decisions(store, run.id, [*decisions.history, decision], snapshot)


def reject(store: Store, run_id: str) -> None:
    with store.locked("apply"):
        decisions = load_decisions(store, run_id)
        if decisions.applied:
            raise Refusal(f"{run_id} has been applied. To undo that: tracegrad revert --run {run_id}")
        save_decisions(store, run_id, [*decisions.history, Decision(action="rejected")], decisions.snapshot)


def last_applied(store: Store) -> str:
    decided = {run_id: load_decisions(store, run_id) for run_id in store.run_ids()}
    applied = {run_id: decisions.history[-1].at for run_id, decisions in decided.items() if decisions.applied}
    if not applied:
        raise Refusal("No run is applied, so there is nothing to revert.")
    return max(applied, key=applied.__getitem__)


def revert(store: Store, run_id: str) -> Run:
    run = optimiser.stored_run(store, run_id)
    prompt = store.root / run.prompt_file
    with store.locked("apply"):
        decisions = load_decisions(store, run_id)
        snapshot = decisions.snapshot
        if snapshot is None:
            raise Refusal(f"{run_id} is not applied, so there is nothing to revert.")
        if run.in_place:
            receipt = read_record(receipt_path(prompt), Receipt)
            edited = receipt is not None and receipt.candidate_prompt_hash != snapshot.written_hash
        else:
            edited = prompt_hash(read_text(prompt)) != snapshot.written_hash and prompt.read_bytes() != snapshot.prompt
        if edited:
            raise Refusal(
                f"{run.prompt_file} was edited after {run_id} was applied, and reverting would discard that. "
                "Undo those edits, or revert the later run, first."
            )
        if not run.in_place:
            write_atomically(prompt, snapshot.prompt)
        if snapshot.receipt is None:
            receipt_path(prompt).unlink(missing_ok=True)
        else:
            write_atomically(receipt_path(prompt), snapshot.receipt)
        save_decisions(store, run_id, [*decisions.history, Decision(action="reverted")], None)
    return run
