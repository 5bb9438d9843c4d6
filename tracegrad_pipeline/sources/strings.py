"""A file as its strings, and what is left of it without them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tracegrad_pipeline.model.change import Text
from tracegrad_pipeline.shared.hashing import digest

_NAMES_A_PROMPT = re.compile("prompt|instruction|system", re.IGNORECASE)


@dataclass(frozen=True)
class Held:
    text: Text
    place: str
    """The variable, argument, function or list that it is in, from the top of the file."""
    holder: str
    """A hash of the string with its place and the expression that holds it, which edits elsewhere leave alone."""

    @property
    def looks_like_a_prompt(self) -> bool:
        named = _NAMES_A_PROMPT.search(self.place.rpartition("/")[2])
        return bool(named) and self.text.is_prose and " " in str(self.text).strip()


@dataclass
class Document:
    strings: list[Held] = field(default_factory=list)
    shape: list[tuple[str, int]] = field(default_factory=list)
    """Everything but the strings, comments and layout, each piece with its line."""
    _counts: Counter[str] = field(default_factory=Counter)

    def add(self, text: Text, place: str, around: Sequence[str] = ()) -> None:
        pieces = [piece if isinstance(piece, str) else [piece.name] for piece in text.pieces]
        self.strings.append(Held(text, place, digest([place, self._counts[place], pieces, list(around)])))
        self._counts[place] += 1

    def vouched_for(self, holders: Iterable[str]) -> list[str]:
        """These strings, and all that could join them in a prompt: their neighbours, and those named like one."""
        wanted = set(holders)
        places = {each.place for each in self.strings if each.holder in wanted}
        return [each.holder for each in self.strings if each.place in places or each.looks_like_a_prompt]
