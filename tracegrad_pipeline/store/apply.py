"""Writing a candidate over the prompt, behind the gate; and rejecting or undoing that."""

import codecs
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.files import decode_text, read_bytes, read_text
from tracegrad_pipeline.model.decision import Decision, Receipt, Snapshot
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.model.run import Run, require_a_change
from tracegrad_pipeline.model.verdict import Verification, VerificationSummary
from tracegrad_pipeline.rules.concerns import concerns
from tracegrad_pipeline.rules.gate import gate, own_verification, summary
from tracegrad_pipeline.rules.prompts.lineage import KEPT_APPLIES, undo_of
from tracegrad_pipeline.sources.documents import read_document
from tracegrad_pipeline.sources.strings import Document
from tracegrad_pipeline.store import optimiser, receipts, transaction
from tracegrad_pipeline.store.decisions import (
    all_decisions,
    decisions_path,
    history,
    load_decisions,
    receipt_path,
    rejected_in,
    run_history,
)
from tracegrad_pipeline.store.folder import RUN_FILE, Store
from tracegrad_pipeline.store.formats import read_record, serialised
from tracegrad_pipeline.text import prompt_hash


@dataclass(frozen=True)
class Application:
    run: Run
    content: bytes
    verification: Verification | None
    gated: bool
    forced: bool
    done_already: bool

    @property
    def text(self) -> str:
        return decode_text(self.content, self.run.name)


def _has_backend(store: Store, run: Run) -> bool:
    if run.target or optimiser.source(store, run.id):
        return True
    from tracegrad_pipeline.store.settings import load_settings  # Slow, and rarely needed here.

    return load_settings(store.root).kitaru is not None


def _edited(run: Run, file: Run) -> str:
    baseline = ["--base", run.base] if run.base else [] if run.in_place else ["--prompt", run.prompt_file]
    command = shlex.join(["tracegrad", "verify", *baseline, *([] if run.more else ["--candidate", run.name])])
    return f"{file.name} was edited after {run.id}, so this text was never verified as that run. Run: {command}"


def _hashes(store: Store, run: Run) -> dict[Path, str]:
    return {receipts.normal(store.root / each.prompt_file): each.candidate_hash for each in run.files}


def sent_apart(store: Store, run: Run, verification: VerificationSummary) -> Finding | None:
    """Another file's edit may have been applied since the verification."""
    beside = receipts.absolute(store.root, verification.beside)
    return receipts.sent_apart(store.root, _hashes(store, run), beside, verification.target.cohort.agent_id)


def _require_more_files_untouched(store: Store, run: Run) -> None:
    for file in run.files if run.more else ():
        if read_text(store.root / file.prompt_file) != file.candidate:
            raise Refusal(f"Not applied: {_edited(run, file)}")


def _written_by(store: Store, run: Run, text: str) -> bool:
    snapshot = load_decisions(store, run.id).snapshot
    return snapshot is not None and snapshot.written_hash == prompt_hash(text)


def _require_untouched(store: Store, run: Run, text: str) -> None:
    _require_more_files_untouched(store, run)
    current = read_text(store.root / run.prompt_file)
    ours = current == text and (run.in_place or _written_by(store, run, text))
    if not ours and (run.in_place or current != run.baseline):
        raise Refusal(
            f"{run.prompt_file} has changed since {run.id} was made, and is never overwritten, even with "
            "--force. Make a new run from the file as it is now."
        )


def _beside(store: Store, run: Run, file: Run, verification: VerificationSummary) -> dict[str, str]:
    sent = receipts.absolute(store.root, verification.beside) | _hashes(store, run)
    return receipts.relative_to(receipts.normal(store.root / file.prompt_file), sent)


def plan_application(store: Store, run_id: str, accept: Sequence[int] | None, *, force: bool) -> Application:
    transaction.recover(store)
    run = optimiser.load_run(store, run_id, accept)
    if not run.edits_a_prompt:
        raise Refusal(
            f"{run.id} tries {run.name}, and only a prompt edit can be applied. Make that change in your code."
        )
    content = read_bytes(store.root / run.candidate_file) if run.candidate_file else run.candidate.encode()
    text = decode_text(content, run.name)
    require_a_change(run.baseline, text)
    _require_untouched(store, run, text)
    known = run_history(store, run) if text == run.candidate else history(store, text)
    gated = _has_backend(store, run)
    # With no backend nothing need vouch for the text, but what is known against it still counts.
    answer = gate(known, run if gated else None)
    if gated and isinstance(answer, VerificationSummary):
        answer = sent_apart(store, run, answer) or answer
    if isinstance(answer, Finding) and answer.code == "gate_no_cohort" and optimiser.source(store, run.id):
        answer = finding("gate_unverified", run=run.id)  # Its cohort is looked up when it is first verified.
    shut = word(answer) if isinstance(answer, Finding) and answer.code != "gate_unknown" else None
    if shut and accept and shut.endswith(f"verify --run {run.id}"):
        shut += f" --accept {','.join(map(str, accept))}"
    if gated and text != run.candidate:
        shut = _edited(run, run)
    applied = load_decisions(store, run.id).application
    receipt = read_record(receipt_path(store.root / run.prompt_file), Receipt)
    verification = (
        own_verification(run, store.verifications(run.candidate_hash, Verification)) if text == run.candidate else None
    )
    # A forced text that has since been verified is applied again, to earn an unforced receipt.
    as_it_would_be = receipt and (receipt.forced, receipt.verification_id) == (
        bool(shut),
        verification and verification.id,
    )
    as_it_would_be = (
        as_it_would_be and receipt and (not verification or receipt.beside == _beside(store, run, run, verification))
    )
    in_place_already = applied and _written_by(store, run, text) and read_text(store.root / run.prompt_file) == text
    done = bool(in_place_already and (as_it_would_be or not gated))
    if shut and not force:
        raise Refusal(f"Not applied: {shut}\n--force passes the gate, and is recorded.")
    return Application(run, content, verification, gated=gated, forced=bool(shut), done_already=done)


def _in_the_style_of(prompt: bytes, candidate: bytes) -> bytes:
    """The candidate's own bytes, with the prompt file's byte order mark and line ends."""
    body = candidate.removeprefix(codecs.BOM_UTF8)
    if b"\n" in prompt and (b"\r\n" in prompt) != (b"\r\n" in body):
        body = body.replace(b"\n", b"\r\n") if b"\r\n" in prompt else body.replace(b"\r\n", b"\n")
    return codecs.BOM_UTF8 * prompt.startswith(codecs.BOM_UTF8) + body


def _receipt(store: Store, application: Application, run: Run) -> bytes:
    """`run` is one of the application's files."""
    verification, text = application.verification, run.candidate if application.run.more else application.text
    earlier = read_record(receipt_path(store.root / run.prompt_file), Receipt)
    values: dict[str, object] = {}
    if verification:
        result = verification.result
        values = result.model_dump(include=set(Receipt.model_fields))
        values |= {"verification_id": verification.id, "attempted_at": verification.attempted_at}
        values |= {"counts": result.counts, "assisted_counts": result.assisted_counts, "summary": summary(result)}
        values |= {"unreached_count": result.unreached_count, "concerns": concerns(result)}
        beside = _beside(store, application.run, run, verification)
        values |= {"agent_id": verification.target.cohort.agent_id, "beside": beside}
    if text == run.candidate:
        undos = [undo_of(edit, with_text=run.recorded_prompt is None) for edit in run.own_edits]
        applies = [undos, *(each for each in (earlier.applies if earlier else []) if each != undos)]
        values |= {"earlier": applies[:KEPT_APPLIES], "prompt_strings": run.prompt_strings, "joins": run.joins}
        document = read_document(run.prompt_file, text) if run.prompt_strings else Document()
        values["prompt_texts"] = document.text_hashes(run.prompt_strings)
        values["other_strings"] = sorted({each.mark for each in document.others(run.prompt_strings)})
    values |= {
        "candidate_prompt_hash": prompt_hash(text),
        "baseline_prompt_hash": run.baseline_hash,
        "forced": application.forced,
        "run_id": application.run.id,
        "applied_at": datetime.now(UTC),
    }
    return Receipt.model_validate(values).written()


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def apply(store: Store, application: Application) -> None:
    run, text = application.run, application.text
    prompt = store.root / run.prompt_file
    receipt = receipt_path(prompt)
    with store.locked(transaction.LOCK):
        # Again, because someone may have saved the file while the question was on the screen.
        _require_untouched(store, run, text)
        decisions, before = load_decisions(store, run.id), prompt.read_bytes()
        snapshot = decisions.snapshot
        if snapshot is None or read_text(prompt) != text:
            earlier = {each.prompt_file: _content(receipt_path(store.root / each.prompt_file)) for each in run.more}
            snapshot = Snapshot(prompt=before, receipt=_content(receipt), written_hash="", more_receipts=earlier)
        decision = Decision(
            action="forced" if application.forced else "applied",
            verification_id=application.verification and application.verification.id,
            candidate_hash=prompt_hash(text),
        )
        snapshot = snapshot.model_copy(update={"written_hash": prompt_hash(text)})
        changes: dict[Path, bytes | None] = (
            {} if run.in_place else {prompt: _in_the_style_of(before, application.content)}
        )
        for file in run.files if application.gated else ():
            changes[receipt_path(store.root / file.prompt_file)] = _receipt(store, application, file)
        if run.candidate_file is None:
            changes[store.home("run", run.id) / RUN_FILE] = serialised(run)
        transaction.commit(
            store, changes | {decisions_path(store, run.id): serialised(decisions.after(decision, snapshot))}
        )


def reject(store: Store, run_id: str, *, undo: bool = False) -> None:
    transaction.recover(store)
    run = optimiser.stored_run(store, run_id)
    with store.locked(transaction.LOCK):
        decisions = load_decisions(store, run_id)
        if undo and not rejected_in(store, run.candidate_hash, run.candidate):
            raise Refusal(f"The text of {run_id} is not rejected, so there is nothing to take back.")
        if decisions.application and not undo:
            raise Refusal(f"{run_id} has been applied. To undo that: tracegrad revert --run {run_id}")
        decision = Decision(action="reconsidered" if undo else "rejected", candidate_hash=run.candidate_hash)
        store.write(decisions_path(store, run_id), decisions.after(decision, decisions.snapshot))


def last_applied(store: Store) -> str:
    transaction.recover(store)
    applied = {
        run_id: found.at for run_id, decisions in all_decisions(store).items() if (found := decisions.application)
    }
    if not applied:
        raise Refusal("No run is applied, so there is nothing to revert.")
    return max(applied, key=applied.__getitem__)


def revert(store: Store, run_id: str) -> Run:
    transaction.recover(store)
    run = optimiser.stored_run(store, run_id)
    prompt = store.root / run.prompt_file
    with store.locked(transaction.LOCK):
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
        reverted = decisions.after(Decision(action="reverted", candidate_hash=snapshot.written_hash), None)
        changes: dict[Path, bytes | None] = {} if run.in_place else {prompt: snapshot.prompt}
        changes |= {receipt_path(prompt): snapshot.receipt, decisions_path(store, run_id): serialised(reverted)}
        changes |= {receipt_path(store.root / name): content for name, content in snapshot.more_receipts.items()}
        transaction.commit(store, changes)
    return run
