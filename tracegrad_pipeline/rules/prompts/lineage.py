"""What has been applied to a prompt since a cohort recorded it, worked out from the prompt's receipt."""

import difflib
from collections.abc import Callable, Iterable, Sequence

from tracegrad_pipeline.model.change import Edit, Slot, Text
from tracegrad_pipeline.model.decision import Undo
from tracegrad_pipeline.rules.prompts.patterns import finder
from tracegrad_pipeline.text import prompt_hash

KEPT_APPLIES = 20
_SLOT = "\x00"


def _flat(text: Text) -> str:
    """A plain string stands for itself, so a text file's hash is its prompt hash."""
    return "".join(f"{_SLOT}{each.name}{_SLOT}" if isinstance(each, Slot) else each for each in text.pieces)


def _like(text: Text, flat: str) -> Text:
    pieces = tuple(Slot(name=each) if n % 2 else each for n, each in enumerate(flat.split(_SLOT)))
    return text.model_copy(update={"pieces": pieces})


def undo_of(edit: Edit, *, with_text: bool) -> Undo:
    before, after = (_flat(text).splitlines(keepends=True) for text in (edit.before, edit.after))
    steps = difflib.SequenceMatcher(None, after, before, autojunk=False).get_opcodes()
    splices = [(start, end, "".join(before[old:stop])) for tag, start, end, old, stop in steps if tag != "equal"]
    hashes = {"after_hash": prompt_hash(_flat(edit.after)), "before_hash": prompt_hash(_flat(edit.before))}
    return Undo(**hashes, splices=splices if with_text else None)


def _undone(text: Text, undo: Undo, known: Callable[[str], str | None]) -> Text | None:
    if undo.splices is None:
        earlier = known(undo.before_hash)
    else:
        lines = _flat(text).splitlines(keepends=True)
        for start, end, old in reversed(undo.splices):
            lines[start:end] = [old]
        earlier = "".join(lines)
    return _like(text, earlier) if earlier is not None and prompt_hash(earlier) == undo.before_hash else None


def applied_since(
    strings: Sequence[Text],
    applies: Sequence[Sequence[Undo]],
    prompts: Callable[[], Iterable[str]],
    known: Callable[[str], str | None],
) -> list[Edit]:
    """For each of the baseline's strings that a recorded prompt holds in an earlier version, the edits since.

    Sessions from before and after an apply give an edit each, and the later ones' changes nothing.
    `known` finds a text by its hash, for an apply whose receipt could not keep it.
    """
    edits = []
    for text in strings:
        versions = [text]
        for undos in applies:
            undo = next((each for each in undos if each.after_hash == prompt_hash(_flat(versions[-1]))), None)
            versions += filter(None, [undo and _undone(versions[-1], undo, known)])
        recorded = recorded_versions(versions, prompts()) if len(versions) > 1 else []
        edits += [Edit(before=version, after=text) for version in recorded if recorded != [text]]
    return edits


def recorded_versions(versions: Sequence[Text], prompts: Iterable[str]) -> list[Text]:
    """The versions that some prompt holds. Where one is part of another, that is the longer."""
    finders, found = {version: finder(version) for version in versions}, set()
    for prompt in prompts:
        weights = {version: each.matched_weight(prompt) for version, each in finders.items()}
        if any(weights.values()):
            found.add(max(weights, key=weights.__getitem__))
    return [version for version in finders if version in found]


def kept_strings(strings: Iterable[Text], edits: Sequence[Edit], prompts: Sequence[str]) -> list[Text]:
    """Of the baseline's strings, those that an edit could land in, and those that are a prompt by themselves."""
    changed, finders = {edit.before.pieces for edit in edits}, [finder(edit.before) for edit in edits]
    return [
        text
        for text in dict.fromkeys(strings)
        if text.pieces not in changed and text.is_prose
        if any(each.matched_weight(str(text)) for each in finders) or any(map(finder(text).is_all_of, prompts))
    ]
