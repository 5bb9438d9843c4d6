"""The one variable of a verification: a prompt edit, another model, or another agent version."""

from collections.abc import Sequence
from pathlib import PurePath

from tracegrad_pipeline.records import Record
from tracegrad_pipeline.shared.hashing import digest

_PROSE = 12
_SYNTAX_BY_ENDING = {
    **dict.fromkeys((".j2", ".jinja", ".jinja2", ".prompty"), "jinja"),
    **dict.fromkeys((".prompt", ".hbs", ".handlebars", ".mustache"), "mustache"),
}


class Slot(Record):
    """A place in a prompt that each session fills with a value of its own."""

    name: str
    """As it is written in the source, such as {customer} or a whole Jinja block."""


Pieces = tuple[str | Slot, ...]


def joined(pieces: Pieces) -> Pieces:
    """The same text, with one string between any two slots and at both ends."""
    merged: list[str | Slot] = [""]
    for piece in pieces:
        if isinstance(piece, Slot):
            merged += [piece, ""]
        else:
            merged[-1] = f"{merged[-1]}{piece}"
    return tuple(merged)


class Text(Record):
    """One string of a prompt file. Only an f-string or a concatenation has slots before it is read as a template."""

    pieces: Pieces
    line: int = 1
    hints: tuple[str, ...] = ()
    """What its file shows of how the program reads it: a template syntax, `dedent` or `cleandoc`."""

    @classmethod
    def plain(cls, text: str, line: int = 1) -> "Text":
        return cls(pieces=(text,), line=line)

    @classmethod
    def of_file(cls, name: str, text: str, line: int = 1) -> "Text":
        syntax = _SYNTAX_BY_ENDING.get(PurePath(name).suffix.lower())
        return cls(pieces=(text,), line=line, hints=(syntax,) if syntax else ())

    @property
    def is_prose(self) -> bool:
        """Long enough not to stand in a prompt by chance."""
        return sum(len(piece) for piece in self.pieces if isinstance(piece, str)) >= _PROSE

    def __str__(self) -> str:
        return "".join(piece.name if isinstance(piece, Slot) else piece for piece in self.pieces)


class Edit(Record):
    before: Text
    after: Text


def composed(applied: Sequence[Edit], own: Sequence[Edit]) -> list[Edit]:
    """From each recorded version of a string to the candidate's. `applied` leads to the baseline, and `own` from it."""
    wanted, reached = {edit.before.pieces: edit.after for edit in own}, {edit.after.pieces for edit in applied}
    onward = [
        Edit(before=edit.before, after=wanted.get(edit.after.pieces, edit.after))
        for edit in applied
        if edit.before != edit.after or edit.after.pieces in wanted
    ]
    return onward + [edit for edit in own if edit.before.pieces not in reached]


class Change(Record):
    """With no field set it is the unchanged agent, which is what the control sends."""

    edits: list[Edit] = []
    """From the prompt that the cohort recorded to the one that is sent."""
    kept: list[Text] = []
    """The file's other strings that a prompt is made of. No edit may land inside one."""
    model: str | None = None
    agent_version_id: str | None = None

    @property
    def identity(self) -> str:
        """Outer white space is left out, since no comparison sees it."""
        edits = sorted([str(edit.before).strip(), str(edit.after).strip()] for edit in self.edits)
        return digest([edits, self.model, self.agent_version_id])
