"""What has been applied to a prompt since a cohort recorded it, worked out from the prompt's receipt."""

import difflib
from collections.abc import Callable, Sequence

from tracegrad_pipeline.model.change import Edit, Slot, Text
from tracegrad_pipeline.model.decision import Undo
from tracegrad_pipeline.rules.patterns import Matcher
from tracegrad_pipeline.text import prompt_hash

KEPT_APPLIES = 20
_SLOT = "\x00"


def _flat(text: Text) -> str:
    """A plain string stands for itself, so a text file's hash is its prompt hash."""
    return "".join(f"{_SLOT}{each.name}{_SLOT}" if isinstance(each, Slot) else each for each in text.pieces)


def _text(flat: str, line: int) -> Text:
    return Text(pieces=tuple(Slot(name=each) if n % 2 else each for n, each in enumerate(flat.split(_SLOT))), line=line)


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
    return _text(earlier, text.line) if earlier is not None and prompt_hash(earlier) == undo.before_hash else None


def applied_since(
    strings: Sequence[Text],
    applies: Sequence[Sequence[Undo]],
    prompts: Sequence[str],
    known: Callable[[str], str | None],
) -> list[Edit]:
    """For each of the baseline's strings that the recorded `prompts` hold in an earlier version, the edit since.

    `known` finds a text by its hash, for an apply whose receipt could not keep it.
    """

    def fit(version: Text) -> int:
        matcher = Matcher(Edit(before=version, after=version))
        return sum(map(matcher.matched_weight, prompts))

    edits = []
    for text in strings:
        versions = [text]
        for undos in applies:
            undo = next((each for each in undos if each.after_hash == prompt_hash(_flat(versions[-1]))), None)
            versions += filter(None, [undo and _undone(versions[-1], undo, known)])
        if len(versions) > 1 and (recorded := max(versions, key=fit)) != text:
            edits.append(Edit(before=recorded, after=text))
    return edits
