"""A file as its strings, and what is left of it without them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tracegrad_pipeline.model.change import Text
from tracegrad_pipeline.shared.hashing import digest

_WORDS = re.compile(r"\S\s+\S|[^\x00-\x7f]")


@dataclass(frozen=True)
class Held:
    text: Text
    place: str
    """The variable, argument, function or list that it is in, from the top of the file."""
    holder: str
    """A hash of the string with its place and the expression that holds it, which edits elsewhere leave alone."""
    number: int = 0
    """Among the strings in its place."""

    @property
    def mark(self) -> str:
        """Like `holder`, and the same when another string is put in front of it."""
        return digest([self.place, str(self.text)], 12)

    @property
    def text_hash(self) -> str:
        return digest(
            [[each if isinstance(each, str) else [each.name] for each in self.text.pieces], self.text.hints], 12
        )

    @property
    def has_words(self) -> bool:
        """A key, a path or a model's name has none."""
        return bool(_WORDS.search(str(self.text)))


@dataclass
class Document:
    strings: list[Held] = field(default_factory=list)
    shape: list[tuple[str, int]] = field(default_factory=list)
    """Everything but the strings, comments and layout, each piece with its line."""
    lists: dict[str, list[str]] = field(default_factory=dict)
    """A data file's lists of strings, by their paths."""
    _counts: Counter[str] = field(default_factory=Counter)

    def add(self, text: Text, place: str, around: Sequence[str] = ()) -> None:
        pieces = [piece if isinstance(piece, str) else [piece.name] for piece in text.pieces]
        number = self._counts[place]
        self.strings.append(Held(text, place, digest([place, number, pieces, list(around)]), number))
        self._counts[place] += 1

    def vouched_for(self, holders: Iterable[str]) -> list[str]:
        """These strings, and their neighbours, which could join them in a prompt."""
        wanted = set(holders)
        places = {each.place for each in self.strings if each.holder in wanted}
        return [each.holder for each in self.strings if each.place in places]

    def text_hashes(self, holders: Iterable[str]) -> list[str]:
        wanted = set(holders)
        return [each.text_hash for each in self.strings if each.holder in wanted]

    def others(self, holders: Iterable[str]) -> list[Held]:
        known = set(self.vouched_for(holders))
        return [each for each in self.strings if each.holder not in known]
