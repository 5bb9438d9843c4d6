"""`tracegrad check`: what vouches for a file, from files alone."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.model.verdict import VerificationSummary
from tracegrad_pipeline.rules.gate import gate, summary
from tracegrad_pipeline.store import receipts, transaction
from tracegrad_pipeline.store.decisions import history, receipt_path
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.text import counted, prompt_hash

_RECENT_RUNS = 20


def accept_other_strings(store: Store, file: Path) -> None:
    """Record that the strings which no replay sent are no prompts, as they are now."""
    from tracegrad_pipeline.sources.documents import read_document  # Slow to import, and most files are plain.

    transaction.recover(store)
    text, receipt = read_text(file), read_record(receipt_path(file), Receipt)
    if receipt is None or not receipt.prompt_strings:
        raise Refusal(f"{file} has no receipt that tells its prompts from other strings. Verify it, and apply that.")
    document, known = read_document(file.name, text), set(receipt.other_strings or ())
    holders = receipt.prompt_strings
    moved = set(document.vouched_for(holders)) != set(holders)
    if moved:
        holders = document.vouched_for(
            each.holder for each in document.strings if each.text_hash in receipt.prompt_texts
        )
    if moved and not (holders and document.text_hashes(holders) == receipt.prompt_texts):
        raise _unverified(file, f"a prompt in it has changed. Undo that for now, or verify it. {_how_to_verify(file)}")
    marks = {each.mark for each in document.others(holders)}
    if changed := max(len(marks - known), len(known - marks), moved):
        update: dict[str, object] = {"other_strings": sorted(marks), "prompt_strings": holders}
        update |= {"accepted_changes": receipt.accepted_changes + changed}
        with store.locked(transaction.LOCK):
            transaction.commit(
                store, {receipts.normal(receipt_path(file)): receipt.model_copy(update=update).written()}
            )


def _edited_in_place(store: Store) -> Iterator[Run]:
    """Each file that still holds the edit of a recent run, under that run's id."""
    for run in filter(None, map(store.run, reversed(store.run_ids()[-_RECENT_RUNS:]))):
        for file in run.files if run.in_place and run.base else ():
            with suppress(InvalidInput):
                if read_text(store.root / file.prompt_file) == file.candidate:
                    yield file.model_copy(update={"id": run.id, "target": run.target})


def _with_others(store: Store, file: Path) -> str | None:
    """The run that verified this text as a part of a larger change."""
    ours = (
        each.id
        for each in _edited_in_place(store)
        if receipts.normal(store.root / each.prompt_file) == receipts.normal(file)
    )
    runs = filter(None, map(store.run, ours))
    return next(
        (run.id for run in runs if run.more and store.verifications(run.candidate_hash, VerificationSummary)), None
    )


def _sent_apart(store: Store, file: Path, text_hash: str, opener: Receipt | VerificationSummary) -> Finding | None:
    own = {receipts.normal(file): text_hash}
    if isinstance(opener, Receipt):
        return receipts.sent_apart(store.root, own, receipts.absolute(file.parent, opener.beside), opener.agent_id)
    # A candidate in a copy stands for the file that it would be written to.
    if (run := store.run(opener.run_id)) and not run.in_place:
        own = {receipts.normal(store.root / run.prompt_file): text_hash}
    beside = receipts.absolute(store.root, opener.beside)
    for other in _edited_in_place(store) if run and run.in_place else ():
        path = receipts.normal(store.root / other.prompt_file)
        ours = other.target and other.target.cohort.agent_id == opener.target.cohort.agent_id
        if ours and path not in own and beside.get(path) != other.candidate_hash:
            return finding("gate_apart", other=other.prompt_file)
    return receipts.sent_apart(store.root, own, beside, opener.target.cohort.agent_id)


def _unverified(file: Path, cause: str) -> Refusal:
    return Refusal(f"{file} is not verified: {cause}")


def _how_to_verify(file: Path) -> str:
    return (
        f"Run: tracegrad verify --candidate {shlex.quote(str(file))} --base HEAD && tracegrad apply\n"
        "If the edit is committed already, name the commit before it in place of HEAD."
    )


def check(store: Store, file: Path) -> str:
    """Refuses when nothing vouches for the file."""
    transaction.recover(store)
    text = read_text(file)
    text_hash, receipt, aside = prompt_hash(text), read_record(receipt_path(file), Receipt), ""
    known = history(store, text)
    if receipt and receipt.candidate_prompt_hash != text_hash and not known.verifications:
        changed = receipts.changed_strings(file.name, text, receipt)
        if changed:
            what = f"the string on line {changed[0]} is new or has changed" if changed[0] else "a string is gone"
            raise _unverified(
                file,
                f"it has changed since its receipt was written: {what}, and may be a prompt. {_how_to_verify(file)}\n"
                f"If no model is sent it as a prompt: tracegrad check --not-a-prompt {shlex.quote(str(file))}",
            )
        if changed is not None:
            text_hash = receipt.candidate_prompt_hash
            aside = "; the strings that were verified are as they were, and other code has changed"
            accepted = f", with {counted(receipt.accepted_changes, 'change')} declared to touch no prompt"
            aside += accepted * bool(receipt.accepted_changes)
    fitting = receipt if receipt and receipt.candidate_prompt_hash == text_hash else None
    answer = gate(history(store, text, fitting) if fitting else known)
    if not isinstance(answer, Finding):
        answer = _sent_apart(store, file, text_hash, answer) or answer
    if isinstance(answer, Receipt):
        figures = f" ({summary(answer)})" if answer.counts else ""
        return f"receipt of verification {answer.verification_id}{figures}{aside}"
    if not isinstance(answer, Finding):
        return f"verification {answer.id} ({summary(answer.result)}){aside}"
    cause = word(answer)
    if answer.code == "gate_unknown" and (run_id := _with_others(store, file)):
        raise _unverified(file, f"it is one of several files, which need receipts. Run: tracegrad apply --run {run_id}")
    if answer.code in ("gate_unknown", "gate_forced"):
        cause = "it has changed since its receipt was written" if receipt and not fitting else cause
        cause += f". {_how_to_verify(file)}"
        if receipt and receipt.prompt_texts and not fitting:
            cause += (
                f"\nIf its prompts were only renamed or moved: tracegrad check --not-a-prompt {shlex.quote(str(file))}"
            )
    raise _unverified(file, cause)
