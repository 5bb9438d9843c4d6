"""A file as its strings, and what is left of it without them."""

from dataclasses import dataclass

from tracegrad_pipeline.model.change import Text


@dataclass(frozen=True)
class Held:
    text: Text
    holder: str
    """A hash of the string with the place and the expression that hold it, which edits elsewhere leave alone."""


@dataclass(frozen=True)
class Document:
    strings: list[Held]
    shape: list[tuple[str, int]]
    """Everything but the strings, comments and layout, each piece with its line."""
