"""The prompts that a cohort recorded, and the one among them that stands in for a baseline which nobody named."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.change import Edit, Text
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import refusal
from tracegrad_pipeline.model.run import Run, require_a_change
from tracegrad_pipeline.model.session import Trace, whole_prompt
from tracegrad_pipeline.ports import Observer
from tracegrad_pipeline.rules.cohort import commonest_prompt
from tracegrad_pipeline.rules.prompts.lineage import recorded_versions
from tracegrad_pipeline.rules.prompts.patterns import finder
from tracegrad_pipeline.rules.prompts.rewrite import distinct_prompts
from tracegrad_pipeline.sources import front_matter, git
from tracegrad_pipeline.sources.documents import is_structured, read_document
from tracegrad_pipeline.sources.prompt_search import prompt_file
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import prompt_hash, shorten
from tracegrad_pipeline.verify.traces import Traces

# Enough to tell which strings of a file are prompts.
_SAMPLED_PROMPTS = 200
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")  # noqa: RUF001
# A sentence this much like a part of the candidate is still in it, with a word changed.
_ALIKE_PERCENT = 85


class Recorded:
    """The cohort's prompts, read only if a run turns out to need them."""

    def __init__(self, traces: Traces, baselines: Callable[[], list[Trace]]) -> None:
        self.traces, self.baselines = traces, cache(baselines)
        self.prompts = cache(lambda: list(islice(self.every_prompt(), _SAMPLED_PROMPTS)))

    def every_prompt(self) -> Iterator[str]:
        return (whole_prompt(self.traces.prompt(each)) for each in distinct_prompts(self.baselines()))

    def hold(self, text: Text) -> bool:
        return any(map(finder(text).matched_weight, self.prompts()))


def sentences(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _SENTENCE_END.split(text))))


def _same_layout(name: str, recorded: str, candidate: str) -> bool:
    """An agent may send a whole JSON or YAML file as its prompt, and then the recording looks like the file."""
    with suppress(InvalidInput):
        ours, theirs = ({place for place, _ in read_document(name, text).shape} for text in (candidate, recorded))
        return not name.endswith(".py") and len(ours & theirs) > max(2, len(ours) / 2)
    return False


def _lost_sentence(store: Store, run: Run, recorded: str, candidate: str) -> str | None:
    """One that code may be adding to the file's text. It stands at an end, or the committed file lacks it too."""
    from rapidfuzz import fuzz  # Slow to import.

    def lacks(text: str, sentence: str) -> bool:
        return sentence not in text and fuzz.partial_ratio(sentence, text.ljust(len(sentence))) < _ALIKE_PERCENT

    found = sentences(recorded)
    committed = [each.text for each in islice(git.earlier_versions(store.root / run.prompt_file, "HEAD"), 1)]
    inner = (each for each in found[1:-1] for text in committed if lacks(text, each))
    return next((each for each in [found[0], found[-1], *inner] if lacks(candidate, each)), None) if found[1:] else None


def _recorded_version(store: Store, run: Run, prompt: str) -> git.Version | None:
    versions: dict[Text, git.Version] = {}
    for version in git.earlier_versions(store.root / run.prompt_file, "HEAD"):
        with suppress(InvalidInput):
            for each in read_document(run.prompt_file, version.text).strings[:1]:
                versions.setdefault(each.text, version)
    return next((versions[each] for each in recorded_versions(list(versions), [prompt])), None)


def _is_written_out_whole(store: Store, prompt: str) -> bool:
    file = prompt_file(store.root, [prompt])
    strings = read_document(file.name, read_text(file)).strings if file else []
    return any(str(each.text).strip() == prompt.strip() for each in strings)


def _sent_text(run: Run, baseline: str) -> Run:
    """Front matter is for the program, unless the recording shows that it sends that too."""
    if is_structured(run.prompt_file):
        if not _same_layout(run.prompt_file, baseline, run.candidate):
            raise refusal("needs_baseline", file=run.name)
        return run
    document = None if front_matter.read(run.prompt_file, baseline) else front_matter.read(run.name, run.candidate)
    if document is None:
        return run
    if not document.strings or any(each.has_words for each in document.strings[1:] if not _is_a_slot(each.text)):
        raise refusal("needs_baseline", file=run.name)
    first = document.strings[0]
    edits = [Edit(before=Text.plain(baseline), after=first.text)]
    return run.model_copy(update={"edits": edits, "prompt_strings": document.vouched_for([first.holder])})


def _is_a_slot(text: Text) -> bool:
    return bool(re.fullmatch(r"\{\{[^{}]*\}\}", str(text)))


def with_recorded_baseline(store: Store, run: Run, recorded: Recorded, label: str, observer: Observer) -> Run:
    commonest = commonest_prompt(recorded.baselines())
    if commonest is None:
        raise refusal("no_recorded_prompt", cohort=label)
    example, count = commonest
    parts = recorded.traces.prompt(example.root_calls[0].prompt_hash or "")
    # What LangGraph's middleware appends comes after the agent's own prompt.
    if len(parts) > 1 and example.framework != "langgraph":
        raise refusal("several_parts", file=run.name)
    baseline = whole_prompt(parts[:1])
    whole = _sent_text(run, baseline).model_copy(
        update={"baseline": baseline, "recorded_prompt": prompt_hash(baseline)}
    )
    sent = str(whole.own_edits[0].after)
    require_a_change(baseline, sent)
    if not is_structured(run.prompt_file) and (lost := _lost_sentence(store, run, baseline, sent)):
        version = _recorded_version(store, run, baseline)
        if version and version.text.strip() != baseline.strip():
            observer.notice(finding("baseline_from_git", file=run.name, ref=version.ref))
            require_a_change(version.text, run.candidate)
            return run.model_copy(update={"baseline": version.text, "base": version.ref})
        if not version and not _is_written_out_whole(store, baseline):
            raise refusal("may_be_a_part", file=run.name, quote=shorten(lost, 120))
    observer.notice(finding("recorded_baseline", count=count, total=len(recorded.baselines())))
    return whole
