"""`tracegrad check`: what vouches for a file, from files alone."""

import shlex
from pathlib import Path

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.finding import Finding
from tracegrad_pipeline.model.messages import word
from tracegrad_pipeline.rules.gate import gate, summary
from tracegrad_pipeline.store import transaction
from tracegrad_pipeline.store.decisions import history, receipt_path
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.text import prompt_hash


def _same_prompts(file: Path, text: str, receipt: Receipt) -> bool:
    """In a file that holds more than prompts, the rest may change without a verification."""
    if not receipt.prompt_strings:
        return False
    from tracegrad_pipeline.sources.documents import read_document  # Slow to import, and most files are plain.

    return set(receipt.prompt_strings) == set(read_document(file.name, text).vouched_for(receipt.prompt_strings))


def check(store: Store, file: Path) -> str:
    """Refuses when nothing vouches for the file."""
    transaction.recover(store)
    text = read_text(file)
    text_hash, receipt, aside = prompt_hash(text), read_record(receipt_path(file), Receipt), ""
    known = history(store, text)
    if (
        receipt
        and receipt.candidate_prompt_hash != text_hash
        and not known.verifications
        and _same_prompts(file, text, receipt)
    ):
        text_hash, aside = (
            receipt.candidate_prompt_hash,
            "; the strings that were verified are as they were, and other code has changed",
        )
    fitting = receipt if receipt and receipt.candidate_prompt_hash == text_hash else None
    answer = gate(history(store, text, fitting) if fitting else known)
    if isinstance(answer, Receipt):
        figures = f" ({summary(answer)})" if answer.counts else ""
        return f"receipt of verification {answer.verification_id}{figures}{aside}"
    if not isinstance(answer, Finding):
        return f"verification {answer.id} ({summary(answer.result)}){aside}"
    cause = word(answer)
    if answer.code in ("gate_unknown", "gate_forced"):
        cause = "it has changed since its receipt was written" if receipt and not fitting else cause
        cause += (
            f". Run: tracegrad verify --candidate {shlex.quote(str(file))} --base HEAD && tracegrad apply\n"
            "If the edit is committed already, name the commit before it in place of HEAD."
        )
    raise Refusal(f"{file} is not verified: {cause}")
