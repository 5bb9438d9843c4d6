"""An agent's prompt in several files: those that changed together, and those whose edits were applied before."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.change import Edit, Pieces
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import refusal
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.rules.prompts.lineage import kept_strings
from tracegrad_pipeline.rules.prompts.patterns import finder
from tracegrad_pipeline.sources import git
from tracegrad_pipeline.sources.documents import read_document, whole_text
from tracegrad_pipeline.sources.project_files import is_a_test_or_a_document
from tracegrad_pipeline.sources.strings import Document
from tracegrad_pipeline.store import receipts
from tracegrad_pipeline.store.decisions import RECEIPT_ENDING
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import listing
from tracegrad_pipeline.verify.proposal.file_edits import applied_edits, document_of, receipt_of
from tracegrad_pipeline.verify.proposal.recorded import Recorded


def _as_receipted(name: str, text: str, receipt: Receipt | None) -> Document:
    if receipt and not receipt.prompt_strings:
        return whole_text(name, text)
    return read_document(name, text, receipt.joins if receipt else None)


def _edits_a_prompt(store: Store, run: Run, recorded: Recorded) -> bool:
    receipt = receipt_of(store, run)
    if not receipt and is_a_test_or_a_document(store.root, store.root / run.prompt_file):
        return False
    before, after = (_as_receipted(run.prompt_file, text, receipt) for text in (run.baseline, run.candidate))
    old, new = ({(each.place, each.number, str(each.text).strip()) for each in it.strings} for it in (before, after))
    places = {place for place, _, _ in old ^ new}
    applied = {edit.after for edit in applied_edits(store, before, receipt, recorded)}
    texts = (each.text for each in before.strings if each.place in places)
    return any(text in applied or (text.is_prose and recorded.hold(text)) for text in texts)


def changed_prompt_files(store: Store, blank: Run, ref: str, recorded: Recorded, observer: Observer) -> list[Run]:
    runs, others = [], []
    for path in (each for each in git.changed_files(store.root, ref) if not each.name.endswith(RECEIPT_ENDING)):
        name = str(path.relative_to(store.root))
        with suppress(InvalidInput):  # It is new, or it is no text, or it is code that cannot be parsed.
            texts = {"candidate": read_text(path), "baseline": git.read_at(path, ref)}
            run = blank.model_copy(update={"prompt_file": name, "candidate_file": name} | texts)
            if _edits_a_prompt(store, run, recorded):
                runs.append(run)
                continue
        others.append(name)
    if not runs:
        raise refusal("no_prompt_changed", ref=ref)
    if others:
        observer.notice(finding("other_files_changed", files=listing(others)))
    return runs


def _require_distinct_edits(files: Sequence[Run]) -> None:
    seen: dict[Pieces, tuple[Run, Edit]] = {}
    for file, edit in ((each, edit) for each in files for edit in each.own_edits):
        first, twin = seen.setdefault(edit.before.pieces, (file, edit))
        if twin.after.pieces != edit.after.pieces:
            raise Refusal(
                f"{first.name} and {file.name} held the same text, so nothing shows which of them a session was sent. "
                "Edit both alike, or name one as the candidate."
            )


def _receipted_text(path: Path, receipt: Receipt, base: str | None) -> str | None:
    """The file may hold its next edit already."""
    with suppress(InvalidInput):
        committed = (each.text for ref in filter(None, ["HEAD", base]) for each in git.earlier_versions(path, ref))
        texts = chain([read_text(path)], committed)
        return next((text for text in texts if receipts.is_written_for(receipt, path.name, text)), None)
    return None


def _overlap(one: Edit, other: Edit) -> bool:
    return any(finder(a.before).matched_weight(str(b.before)) for a, b in ((one, other), (other, one)))


def as_one_change(store: Store, files: Sequence[Run], recorded: Recorded, agent_id: str) -> Run:
    """With the edits that have been applied to the agent's other files, which production will send beside these."""
    _require_distinct_edits(files)
    run = files[0].model_copy(update={"more": [each.model_copy(update={"applied_edits": []}) for each in files[1:]]})
    applied, beside = [edit for each in files for edit in each.applied_edits], {}
    ours, own_paths = [*run.own_edits, *applied], {receipts.normal(store.root / each.prompt_file) for each in files}
    for path, receipt in receipts.receipts(store.root).items():
        ignored = path in own_paths or receipt.agent_id not in (None, agent_id)
        if ignored or (text := _receipted_text(path, receipt, run.base)) is None:
            continue
        theirs = applied_edits(store, _as_receipted(path.name, text, receipt), receipt, recorded)
        # An earlier release's receipt names no agent, so only the recordings can show that it is this one's.
        if theirs or receipt.agent_id:
            beside[os.path.relpath(path, store.root)] = receipt.candidate_prompt_hash
            applied += [edit for edit in theirs if not any(_overlap(edit, each) for each in ours)]
    run = run.model_copy(update={"applied_edits": applied, "beside": beside})
    parsed = (each for each in files if each.edits is not None and not each.recorded_prompt)
    strings = [held.text for each in parsed for held in document_of(each, each.baseline).strings]
    kept = kept_strings(strings, [*run.own_edits, *run.change.edits], recorded.prompts()) if strings else []
    return run.model_copy(update={"kept": kept})
