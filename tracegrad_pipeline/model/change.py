"""The one variable of a verification: a prompt edit, another model, or another agent version."""

from tracegrad_pipeline.records import Record, digest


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

    @classmethod
    def plain(cls, text: str, line: int = 1) -> "Text":
        return cls(pieces=(text,), line=line)

    def __str__(self) -> str:
        return "".join(piece.name if isinstance(piece, Slot) else piece for piece in self.pieces)


class Edit(Record):
    before: Text
    after: Text


class Change(Record):
    """With no field set it is the unchanged agent, which is what the control sends."""

    edits: list[Edit] = []
    """From the prompt that the cohort recorded to the one that is sent."""
    model: str | None = None
    agent_version_id: str | None = None

    @property
    def identity(self) -> str:
        """Outer white space is left out, since no comparison sees it."""
        edits = sorted([str(edit.before).strip(), str(edit.after).strip()] for edit in self.edits)
        return digest([edits, self.model, self.agent_version_id])
