"""Where decisions, ledgers and receipts are kept, and all that the gate knows of a text."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

from tracegrad_pipeline.model.decision import Decisions, Entry, Ledger, Receipt
from tracegrad_pipeline.model.run import Run, verification_prefix
from tracegrad_pipeline.model.verdict import VerificationSummary
from tracegrad_pipeline.rules.gate import History, question
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.text import prompt_hash

_FILE = "pipeline-decisions.json"
RECEIPT_ENDING = ".receipt.json"


def decisions_path(store: Store, run_id: str) -> Path:
    return store.home("run", run_id) / _FILE


def load_decisions(store: Store, run_id: str) -> Decisions:
    return read_record(decisions_path(store, run_id), Decisions) or Decisions()


def all_decisions(store: Store) -> dict[str, Decisions]:
    """Of the runs that have any."""
    return {run_id: load_decisions(store, run_id) for run_id in store.ids("run", _FILE)}


def receipt_path(prompt: Path) -> Path:
    return prompt.with_name(prompt.name + RECEIPT_ENDING)


def _ledger_path(store: Store, candidate_hash: str) -> Path:
    return store.folder / "ledger" / f"{verification_prefix(candidate_hash)}ledger.json"


def ledger(store: Store, candidate_hash: str) -> list[Entry]:
    return (read_record(_ledger_path(store, candidate_hash), Ledger) or Ledger()).entries


def log_event(store: Store, run: Run, verification_id: str | None, *, reached_a_tool: bool = False) -> None:
    """With no verification, the entry says that the run's text has replays which are yet to be read."""
    entry = Entry(
        event="verified" if verification_id else "reached_a_tool" if reached_a_tool else "unread",
        run_id=run.id,
        question=question(run.baseline_hash, run.target.grading if run.target else ""),
        verification_id=verification_id,
    )
    with store.locked("ledger"):
        entries = ledger(store, run.candidate_hash)
        # Only a verification answers a live tool, and more unread replays must not hide it.
        earlier = [each.event for each in entries if each.question == entry.question][-1:]
        if entries[-1:] != [entry] and [*earlier, entry.event] != ["reached_a_tool", "unread"]:
            store.write(_ledger_path(store, run.candidate_hash), Ledger(entries=[*entries, entry]))


def rejected_in(store: Store, candidate_hash: str, text: str) -> str | None:
    """A rejection is of the text, whichever run holds it, and forcing it through does not take that back."""
    rulings: list[tuple[datetime, str | None]] = []
    for run_id, decisions in all_decisions(store).items():
        for decision in (each for each in decisions.history if each.action in ("rejected", "reconsidered")):
            run = store.run(run_id)
            ruled_on = decision.candidate_hash or (run and run.candidate_hash)
            # Texts that differ only in outer white space share their replays.
            alike = (
                run
                and not run.more
                and text
                and ruled_on == run.candidate_hash
                and run.candidate.strip() == text.strip()
            )
            if ruled_on == candidate_hash or alike:
                rulings.append((decision.at, run_id if decision.action == "rejected" else None))
    return max(rulings, key=lambda ruling: ruling[0])[1] if rulings else None


def history(store: Store, text: str, receipt: Receipt | None = None) -> History:
    """With a receipt, of the text that it was written for."""
    return _history(store, receipt.candidate_prompt_hash if receipt else prompt_hash(text), text, receipt)


def run_history(store: Store, run: Run) -> History:
    """Of all that the run tries. A rejection stands whether the files come together or one by one."""
    whole = _history(store, run.candidate_hash, "" if run.more else run.candidate)
    alone = (rejected_in(store, each.candidate_hash, each.candidate) for each in run.files if run.more)
    sent = (run.beside | {each.prompt_file: each.candidate_hash for each in run.files}).items()
    ruled_on = filter(None, map(store.run, all_decisions(store))) if run.beside else ()
    completed = (
        rejected_in(store, other.candidate_hash, "")
        for other in ruled_on
        if other.more and all((each.prompt_file, each.candidate_hash) in sent for each in other.files)
    )
    return replace(whole, rejected_in=whole.rejected_in or next(filter(None, [*alone, *completed]), None))


def _history(store: Store, candidate_hash: str, text: str, receipt: Receipt | None = None) -> History:
    return History(
        verifications=store.verifications(candidate_hash, VerificationSummary),
        ledger=ledger(store, candidate_hash),
        rejected_in=rejected_in(store, candidate_hash, text),
        receipt=receipt,
    )
