"""Refusing a file that has changed, unverified, since the sessions. No replay would send that change."""

from collections.abc import Iterator
from contextlib import suppress

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.change import Text
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.messages import refusal
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.rules.prompts.lineage import recorded_versions
from tracegrad_pipeline.rules.prompts.patterns import finder
from tracegrad_pipeline.sources import git
from tracegrad_pipeline.sources.documents import read_document
from tracegrad_pipeline.sources.prompt_search import is_written_elsewhere
from tracegrad_pipeline.sources.python_sums import sums
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.verify.proposal.file_edits import document_of
from tracegrad_pipeline.verify.proposal.recorded import Recorded, sentences


def _was_cut(store: Store, run: Run, earlier: Text) -> bool:
    """Text that has only moved, in the file or to another, is still sent."""
    kept = "\n".join(str(each.text) for each in document_of(run, run.baseline).strings)
    lost = [each for each in sentences(str(earlier)) if each not in kept]
    return bool(lost) and not is_written_elsewhere(store.root, store.root / run.prompt_file, lost)


def _require_recorded_baseline(store: Store, run: Run, recorded: Recorded) -> None:
    """A commit that nobody verified may stand between the recordings and the baseline."""
    earlier: dict[tuple[str, int], dict[Text, str]] = {}
    for version in git.earlier_versions(store.root / run.prompt_file, run.base or "HEAD"):
        with suppress(InvalidInput):
            for each in document_of(run, version.text).strings:
                earlier.setdefault((each.place, each.number), {}).setdefault(each.text, version.ref)
    now = {(each.place, each.number): each.text for each in document_of(run, run.baseline).strings}
    known = {text.pieces for edit in run.applied_edits for text in (edit.before, edit.after)}
    present = known | {text.pieces for text in now.values()}
    for place, versions in earlier.items():
        text, gone = now.get(place), [each for each in versions if each.pieces not in present and each.is_prose]
        if not gone or (text and text.pieces in known):
            continue
        if text:
            found = recorded_versions([text, *gone], recorded.prompts())
            found = [] if text in found else found
        else:
            edited = [finder(edit.before) for edit in run.change.edits]
            reached = [prompt for prompt in recorded.prompts() if any(each.matched_weight(prompt) for each in edited)]
            found = [each for each in gone if reached and all(map(finder(each).matched_weight, reached))]
        if found and ((text and not recorded.hold(text)) or _was_cut(store, run, found[0])):
            line = (text or found[0]).line
            raise refusal("baseline_not_recorded", file=run.prompt_file, line=line, ref=versions[found[0]])


def _left_out(run: Run, recorded: Recorded) -> Iterator[Text]:
    """The strings that the file itself shows to belong with a recorded one, and that no session holds."""
    document, applied = document_of(run, run.baseline), {edit.after.pieces for edit in run.applied_edits}
    strings = [each.text for each in document.strings]

    def is_sent(text: Text) -> bool:
        return text.pieces in applied or recorded.hold(text)

    groups = sums(run.baseline, strings) if run.prompt_file.endswith(".py") else []
    # A string may be in several sums, of which the sessions need only have reached one.
    explained = {text for group in groups if all(map(is_sent, group)) for text in group}
    groups = [group for group in groups if any(is_sent(text) and text not in explained for text in group)]
    for items in document.lists.values():
        group = [text for text in strings if str(text) in items and text.is_prose]
        if any(sum(str(text) in prompt for text in group) > 1 for prompt in recorded.prompts()):
            groups.append(group)
    return (text for group in groups for text in group if not is_sent(text))


def _require_vouched_strings(run: Run, receipt: Receipt, recorded: Recorded) -> None:
    """The next receipt takes over the strings that this one has not seen."""
    sent = [str(edit.after) for edit in [*run.own_edits, *run.applied_edits]]
    for each in read_document(run.prompt_file, run.candidate).strings:
        seen = each.holder in receipt.prompt_strings or each.mark in (receipt.other_strings or ())
        if each.has_words and not (seen or any(str(each.text) in text for text in sent) or recorded.hold(each.text)):
            raise refusal("string_not_vouched_for", file=run.prompt_file, line=each.text.line)


def require_all_is_sent(store: Store, run: Run, receipt: Receipt | None, recorded: Recorded) -> None:
    _require_recorded_baseline(store, run, recorded)
    if run.edits is None:
        return
    for text in _left_out(run, recorded):
        raise refusal("joined_and_not_recorded", file=run.prompt_file, line=text.line)
    if receipt and receipt.prompt_strings and receipt.other_strings is not None:
        _require_vouched_strings(run, receipt, recorded)
