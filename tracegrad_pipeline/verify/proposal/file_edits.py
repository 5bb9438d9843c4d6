"""One file's edits: its own, those applied since the cohort was recorded, and those that nobody verified."""

from collections.abc import Iterator
from contextlib import suppress

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.model.change import Edit, Text
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.messages import refusal
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.rules.prompts.lineage import applied_since, recorded_versions
from tracegrad_pipeline.sources import front_matter, git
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


def _require_recorded_baseline(store: Store, run: Run, recorded: Recorded) -> None:
    """A commit that nobody verified stands between the recordings and the baseline, and replays would not send it."""
    earlier: dict[tuple[str, int], dict[Text, git.Version]] = {}
    for version in git.earlier_versions(store.root / run.prompt_file, run.base or "HEAD"):
        with suppress(InvalidInput):
            for each in document_of(run, version.text).strings:
                earlier.setdefault((each.place, each.number), {}).setdefault(each.text, version)
    strings = document_of(run, run.baseline).strings
    known = {text.pieces for edit in run.applied_edits for text in (edit.before, edit.after)}
    present = known | {each.text.pieces for each in strings}
    for each in (each for each in strings if each.text.pieces not in known):
        versions = earlier.get((each.place, each.number), {})
        gone = [text for text in versions if text.pieces not in present and text.is_prose]
        found = recorded_versions([each.text, *gone], recorded.prompts()) if gone else []
        # Text that was cut from a string may have moved, and then later sessions hold the longer version too.
        if found and each.text not in found:
            version = versions[found[0]]
            if not recorded.hold(each.text) or recorded.are_older_than(version.replaced):
                raise refusal("baseline_not_recorded", file=run.prompt_file, line=each.text.line, ref=version.ref)


def _require_vouched_strings(run: Run, receipt: Receipt | None, recorded: Recorded) -> None:
    """The next receipt takes over the strings that this one has not seen, and `check` would pass them."""
    if run.edits is None or receipt is None or receipt.other_strings is None or not receipt.prompt_strings:
        return
    sent = [str(edit.after) for edit in [*run.edits, *run.applied_edits]]
    for each in read_document(run.prompt_file, run.candidate).strings:
        seen = each.holder in receipt.prompt_strings or each.mark in receipt.other_strings
        if each.has_words and not (seen or any(str(each.text) in text for text in sent) or recorded.hold(each.text)):
            raise refusal("string_not_vouched_for", file=run.prompt_file, line=each.text.line)


def resolved_file(store: Store, run: Run, recorded: Recorded) -> Run:
    if run.recorded_prompt:
        return run
    receipt = receipt_of(store, run)
    run = with_applied_edits(store, with_edits(run, recorded, receipt), recorded)
    _require_recorded_baseline(store, run, recorded)
    _require_vouched_strings(run, receipt, recorded)
    return run
