"""Applying the optimiser's edits, which name their place by its text and hold no offsets."""

import re
from collections.abc import Sequence
from typing import Literal

from tracegrad_pipeline.errors import Refusal
from tracegrad_pipeline.records import Record

_WHOLE_LINE = re.compile(r"\s*(?:[-*+]|\d+[.)]|#{1,6})\s")
_SENTENCE_BREAK = re.compile(r"""[.!?。！？]["')\]]*\s*$""")  # noqa: RUF001


class EditKind(Record):
    instruction_id: str
    operation: Literal["REWRITE", "ADD", "DELETE"]


class Edit(Record):
    edit: EditKind
    before: str | None = None
    after: str | None = None


def _anchor(template: str, edit: Edit, name: str) -> tuple[int, int]:
    anchor = edit.before or ""
    places: list[tuple[int, int]] = []
    doubtful = False
    for match in re.finditer(re.escape(anchor), template) if anchor.strip() else ():
        head = template[: match.start()].rpartition("\n")[2]
        tail = template[match.end() :].partition("\n")[0]
        if _WHOLE_LINE.match(anchor):
            whole = not head.strip() and not tail.strip()
        else:
            starts = not head.strip() or _SENTENCE_BREAK.search(head) or _WHOLE_LINE.fullmatch(head)
            whole = bool(starts and (not tail.strip() or _SENTENCE_BREAK.search(anchor)))
        if whole:
            places.append(match.span())
            # Whether the optimiser counted a copy inside a list item or a code block cannot be known.
            doubtful |= bool(_WHOLE_LINE.match(head)) or template.count("```", 0, match.start()) % 2 == 1
    digits = re.search(r"-(\d\d)$", edit.edit.instruction_id)
    if len(places) > 1 and (doubtful or not digits):
        raise Refusal(f"The anchor of {name} is ambiguous: {anchor!r} stands {len(places)} times in the template.")
    position = int(digits[1]) if digits else 0
    if position >= len(places):
        raise Refusal(f"The anchor of {name} is missing from the template: {anchor!r}.")
    return places[position]


def _splice(template: str, edit: Edit, name: str) -> tuple[int, int, str]:
    operation, after = edit.edit.operation, edit.after or ""
    ends = {"START": 0, "END": len(template), "APPEND": len(template)}
    if operation == "ADD" and (place := ends.get(edit.edit.instruction_id)) is not None:
        return place, place, after
    start, end = _anchor(template, edit, name)
    if operation == "ADD":
        return end, end, after
    if operation == "REWRITE":
        return start, end, after
    if template[end : end + 1] == "\n":
        return start, end + 1, ""
    return start - template.endswith("\n", 0, start), end, ""


def apply_edits(template: str, edits: Sequence[Edit], accepted: Sequence[int] | None) -> str:
    chosen = range(len(edits)) if accepted is None else sorted(set(accepted))
    if unknown := [index for index in chosen if not 0 <= index < len(edits)]:
        raise Refusal(f"There is no edit {unknown[0]}. This run has {len(edits)}, numbered from 0.")
    names = {index: f"edit {index} ({edits[index].edit.instruction_id})" for index in chosen}
    splices = [(*_splice(template, edits[index], name), name) for index, name in names.items()]
    pieces, position = [], 0
    for start, end, text, name in sorted(splices, key=lambda splice: splice[:2]):
        # Deletions of two neighbouring lines may both claim the newline between them.
        if template[start:position].strip("\n"):
            raise Refusal(f"The anchor of {name} overlaps another edit's. Leave one out with --accept.")
        pieces += [template[position:start], text]
        position = max(position, end)
    return "".join([*pieces, template[position:]])
