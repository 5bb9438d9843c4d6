"""One file's edits: its own, and those applied since the cohort was recorded."""

from collections.abc import Iterator

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.model.change import Edit, Text
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.rules.prompts.lineage import applied_since
from tracegrad_pipeline.sources import front_matter
from tracegrad_pipeline.sources.documents import differing_strings, is_structured, read_document, whole_text
from tracegrad_pipeline.sources.lists import separator_of
from tracegrad_pipeline.sources.strings import Document
from tracegrad_pipeline.store.decisions import all_decisions, receipt_path
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.text import prompt_hash, trimmed_hash
from tracegrad_pipeline.verify.proposal.recorded import Recorded


def receipt_of(store: Store, run: Run) -> Receipt | None:
    return read_record(receipt_path(store.root / run.prompt_file), Receipt)


def document_of(run: Run, text: str) -> Document:
    """Any version of the run's file, read as the run reads it."""
    return whole_text(run.prompt_file, text) if run.edits is None else read_document(run.prompt_file, text, run.joins)


def _is_all_prompt(run: Run, recorded: Recorded | None) -> bool:
    name = run.prompt_file
    if is_structured(name):
        return bool(recorded and trimmed_hash(run.baseline) in map(trimmed_hash, recorded.prompts()))
    if recorded is None:
        return True
    if front_matter.read(name, run.baseline):
        return recorded.hold(Text.of_file(name, run.baseline))
    return front_matter.read(name, run.candidate) is None


def _joins(run: Run, recorded: Recorded) -> Iterator[tuple[str, str]]:
    """A list that gained or lost an item is one string, if the recordings show how its items are joined."""
    before, after = (read_document(run.prompt_file, text).lists for text in (run.baseline, run.candidate))
    for path, items in before.items():
        if len(after.get(path, items)) != len(items) and (between := separator_of(items, recorded.prompts())):
            yield path, between


def with_edits(run: Run, recorded: Recorded | None, receipt: Receipt | None = None) -> Run:
    if run.recorded_prompt or _is_all_prompt(run, recorded):
        return run
    joins = (receipt.joins if receipt else {}) | dict(_joins(run, recorded) if recorded else ())
    baseline, candidate = (read_document(run.prompt_file, text, joins) for text in (run.baseline, run.candidate))
    edits = differing_strings(run.name, baseline, candidate)
    if not edits:
        raise Refusal(
            f"{run.name} differs from its baseline only in comments and layout, so there is nothing to verify."
        )
    edited = {edit.after.pieces for edit in edits}
    places = {each.place for each in candidate.strings if each.text.pieces in edited}
    candidate = read_document(run.prompt_file, run.candidate)
    in_prompts = [
        each.holder
        for each in candidate.strings
        if each.place in places or (recorded and each.text.is_prose and recorded.hold(each.text))
    ]
    # What an earlier edit verified is still a prompt, although no session has recorded it yet.
    in_prompts += receipt.prompt_strings if receipt else []
    return run.model_copy(update={"edits": edits, "joins": joins, "prompt_strings": candidate.vouched_for(in_prompts)})


def applied_edits(store: Store, document: Document, receipt: Receipt | None, recorded: Recorded) -> list[Edit]:
    """After an apply, the cohort is a recording of an earlier prompt. The receipt says what has happened since."""

    def known(wanted: str) -> str | None:
        applied = (each.baseline for run_id in all_decisions(store) if (each := store.run(run_id)))
        texts = (text + end for source in (recorded.prompts(), applied) for text in source for end in ("", "\n"))
        return next((text for text in texts if prompt_hash(text) == wanted), None)

    strings = list(dict.fromkeys(each.text for each in document.strings))
    return applied_since(strings, receipt.applies, recorded.every_prompt, known) if receipt else []


def with_applied_edits(store: Store, run: Run, recorded: Recorded) -> Run:
    receipt = None if run.recorded_prompt else receipt_of(store, run)
    applied = applied_edits(store, document_of(run, run.baseline), receipt, recorded)
    return run.model_copy(update={"applied_edits": applied})
