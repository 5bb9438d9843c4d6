"""Matching a baseline against a recorded prompt, and filling the candidate with that prompt's values.

Each literal is searched for once from the left and once from the right, so time is linear in the prompt. Where the
two searches give different results, the match is ambiguous, and nothing is guessed.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from tracegrad_pipeline.model.change import Edit, Pieces, Slot, Text
from tracegrad_pipeline.rules.prompts.templates import PLACEHOLDER, Dialect, NotATemplate, dialects

Problem = Literal["unrecorded_value", "ambiguous_match", "edit_in_logic", "broken_template", "unknown_syntax"]

# A closing full stop says little about where a value ends. This many characters do.
_TELLING_LENGTH = 8
_LOGIC = ("{%", "{{#", "{{^")
# What one syntax sends as it stands and another does not.
_ESCAPE = re.compile(r"\{\{|\}\}|\{#|\{%|\$\$")


class CannotFill(Exception):
    """The baseline matches, and the candidate cannot be made from it."""

    def __init__(self, problem: Problem, line: int, what: str) -> None:
        super().__init__(problem, line, what)
        self.problem, self.line, self.what = problem, line, what


@dataclass(frozen=True)
class Pattern:
    literals: tuple[str, ...]
    """One more than there are slots."""
    slots: tuple[str, ...]

    @classmethod
    def of(cls, pieces: Pieces) -> "Pattern":
        return cls(
            tuple(piece for piece in pieces if isinstance(piece, str)),
            tuple(piece.name for piece in pieces if isinstance(piece, Slot)),
        )

    def stripped(self) -> "Pattern":
        literals = list(self.literals)
        literals[0] = literals[0].lstrip()
        literals[-1] = literals[-1].rstrip()
        return Pattern(tuple(literals), self.slots)

    @property
    def joints(self) -> list[tuple[str, str, str]]:
        """Each two neighbouring slots, with the literal between them."""
        return list(zip(self.slots, self.literals[1:], self.slots[1:], strict=False))

    @property
    def weight(self) -> int:
        return sum(len(literal.strip()) for literal in self.literals)


@dataclass(frozen=True)
class _Match:
    start: int
    end: int
    values: tuple[str, ...]


def _leftmost(literals: Sequence[str], text: str, *, whole: bool) -> _Match | None:
    first, *rest = literals
    start = (0 if text.startswith(first) else -1) if whole else text.find(first)
    if start < 0:
        return None
    position, values = start + len(first), []
    for index, literal in enumerate(rest, 1):
        # A slot at the end of a pattern takes all that is left.
        to_the_end = index == len(rest) and (whole or not literal)
        found = len(text) - len(literal) if to_the_end else text.find(literal, position)
        if found < position or not text.startswith(literal, found):
            return None
        values.append(text[position:found])
        position = found + len(literal)
    return None if whole and position < len(text) else _Match(start, position, tuple(values))


def _extremes(pattern: Pattern, text: str, *, whole: bool) -> tuple[_Match, _Match] | None:
    left = _leftmost(pattern.literals, text, whole=whole)
    mirrored = left and _leftmost([each[::-1] for each in pattern.literals[::-1]], text[::-1], whole=whole)
    if left is None or mirrored is None:
        return None
    values = tuple(value[::-1] for value in mirrored.values[::-1])
    return left, _Match(len(text) - mirrored.end, len(text) - mirrored.start, values)


def _touches_an_unsure_boundary(before: Pattern, after: Pattern, left: _Match, right: _Match) -> bool:
    """Whether the edit falls between values that could be split in several ways. Both searches may agree by chance."""
    uses, joints = Counter(after.slots), after.joints
    in_place, gap = before.slots == after.slots, right.start - left.start
    for index, joint in enumerate(before.joints):
        gap += len(right.values[index]) - len(left.values[index])
        whole = joints[index] == joint if in_place else uses[joint[0]] == joints.count(joint) == uses[joint[2]]
        if gap and not whole:
            return True
    return False


def _line_of(text: Text, what: str) -> int:
    source = str(text)
    core = what.strip("{}$% ").split()[:1] or [what]
    found = next((at for probe in (what, what[:2] + " " + core[0], core[0]) if (at := source.find(probe)) >= 0), 0)
    return text.line + source.count("\n", 0, found)


@dataclass(frozen=True)
class _Reading:
    """An edit, read in one dialect."""

    edit: Edit
    before: Pattern
    after: Pattern | NotATemplate
    syntax: str = "literal"

    def locate(self, text: str) -> tuple[_Match, _Match] | None:
        whole = _extremes(self.before, text, whole=True)
        tail = self.before.literals[-1].strip()
        if whole and self.before.slots and 0 < len(tail) < _TELLING_LENGTH and "\n" in whole[0].values[-1]:
            whole = None  # That last value may have swallowed text which follows the pattern.
        return whole or _extremes(self.before, text, whole=False)

    def candidate(self, *, literal: bool) -> Pattern:
        source = self.edit.after
        if isinstance(self.after, NotATemplate):
            raise CannotFill("broken_template", source.line, str(self.after))
        logic = [name for name in self.before.slots if name.startswith(_LOGIC) and name not in self.after.slots]
        for name in self.after.slots:
            if name not in self.before.slots:
                problem: Problem = "edit_in_logic" if name.startswith(_LOGIC) and logic else "unrecorded_value"
                raise CannotFill(problem, _line_of(source, name), name)
        statements = (name for name in logic if name.startswith("{%"))
        if dropped := next((name for name in statements if name.split()[1] not in ("if", "for", "include")), None):
            raise CannotFill("edit_in_logic", _line_of(self.edit.before, dropped), dropped)
        would_fill = self.syntax == "replaced" or not self.before.slots
        if not literal and would_fill and not any(map(PLACEHOLDER.search, self.before.literals)):
            for match in (each for text in self.after.literals for each in PLACEHOLDER.finditer(text)):
                raise CannotFill("unrecorded_value", _line_of(source, match[0]), match[0])
        return self.after

    def filled(self, after: Pattern, text: str, match: _Match, write: Callable[[str], str]) -> str | None:
        """None where the match does not settle what the candidate's values are."""
        values: dict[str, list[str]] = {}
        for name, value in zip(self.before.slots, match.values, strict=True):
            values.setdefault(name, []).append(value)
        uses = Counter(after.slots)
        if any(len(set(values[name])) > 1 and len(values[name]) != count for name, count in uses.items()):
            return None
        # In a part of a prompt, nothing shows whether text on later lines belongs to a value at the part's end.
        open_ended = self.before.slots and not self.before.literals[-1] and match.start and "\n" in match.values[-1]
        if open_ended and (after.slots[-1:] != self.before.slots[-1:] or after.literals[-1]):
            return None
        seen: Counter[str] = Counter()
        pieces = [text[: match.start], write(after.literals[0])]
        for name, literal in zip(after.slots, after.literals[1:], strict=True):
            pieces += [values[name][min(seen[name], len(values[name]) - 1)], write(literal)]
            seen[name] += 1
        return "".join([*pieces, text[match.end :]])


class Matcher:
    """One edit, ready to be made in any recorded prompt."""

    def __init__(self, edit: Edit, *, literal: bool = False) -> None:
        """With `literal`, a candidate may add text that looks like a placeholder."""
        self._edit, self._literal = edit, literal
        self._known: dict[Pattern, _Reading] = {}
        self._candidates: dict[Pattern, Pattern] = {}
        self._dialects = dialects(edit.before)
        self._unparsed = iter(self._dialects)

    def _read_in(self, dialect: Dialect) -> list[_Reading]:
        after: Pattern | NotATemplate
        try:
            before = Pattern.of(dialect.parse(self._edit.before))
        except NotATemplate:
            return []
        try:
            after = Pattern.of(dialect.parse(self._edit.after))
        except NotATemplate as error:
            after = error
        bare = after.stripped() if isinstance(after, Pattern) else after
        # White space around the text is matched only where the prompt is the text and no more.
        forms = [(before, after), (before.stripped(), bare)]
        # Slots alone would match any prompt.
        return [_Reading(self._edit, *form, dialect.syntax) for form in forms if before.weight]

    def _parse_next(self) -> bool:
        dialect = next(self._unparsed, None)
        for reading in self._read_in(dialect) if dialect else ():
            self._known.setdefault(reading.before, reading)
        return dialect is not None

    def _twins(self, reading: _Reading) -> Iterator[_Reading]:
        """The readings in other syntaxes that the recordings cannot tell from this one."""
        layout = self._dialects[0].layout
        for dialect in (each for each in self._dialects if each.layout == layout):
            yield from [each for each in self._read_in(dialect) if each.before == reading.before][:1]

    def _candidate(self, reading: _Reading) -> Pattern:
        """The baseline may fit several syntaxes, where the edit brings in something that they read differently."""
        source, is_known = self._edit.after, reading.syntax in self._edit.before.hints
        if isinstance(reading.after, NotATemplate) and not is_known:
            reading = next((each for each in self._twins(reading) if isinstance(each.after, Pattern)), reading)
        after, escape = reading.candidate(literal=self._literal), _ESCAPE.search(str(source))
        if escape and not (is_known or self._literal or reading.syntax != "literal"):
            others = (each.after for each in self._twins(reading) if isinstance(each.after, Pattern))
            if any(each.slots == after.slots and each != after for each in others):
                raise CannotFill("unknown_syntax", _line_of(source, escape[0]), escape[0])
        return after

    def _readings(self) -> Iterator[_Reading]:
        position = 0
        while position < len(self._known) or self._parse_next():
            yield from (known := list(self._known.values())[position:])
            position += len(known)

    def _locate(self, text: str) -> tuple[_Reading, tuple[_Match, _Match]] | None:
        for reading in self._readings():
            found, padded = reading.locate(text), reading.before != reading.before.stripped()
            if found and (not padded or found == _extremes(reading.before, text, whole=True)):
                return reading, found
        return None

    def matched_weight(self, text: str) -> int:
        """How many characters of the baseline's own the text holds; 0 if it does not match."""
        found = self._locate(text)
        return found[0].before.weight if found else 0

    def is_all_of(self, text: str) -> bool:
        found = self._locate(text)
        return found is not None and not (text[: found[1][0].start] + text[found[1][0].end :]).strip()

    def apply(self, text: str, write: Callable[[str], str] = str) -> str | None:
        """The prompt with the edit made, or None if the baseline is not in it. `write` gives each literal's text."""
        if not (str(self._edit.before).strip() or text.strip()) and str(self._edit.after).strip():
            first_prompt = _Reading(self._edit, Pattern.of(("",)), Pattern.of(self._edit.after.pieces))
            return write(first_prompt.candidate(literal=self._literal).literals[0])
        found = self._locate(text)
        if found is None:
            return None
        reading, matches = found
        if reading.before not in self._candidates:
            self._candidates[reading.before] = self._candidate(reading)
        after = self._candidates[reading.before]
        results = {reading.filled(after, text, match, str) for match in matches}
        if len(results) > 1 or None in results or _touches_an_unsure_boundary(reading.before, after, *matches):
            edited = [old for old, new in zip(reading.before.literals, after.literals, strict=False) if old != new]
            what = next(iter(reading.before.slots), None) or (edited or reading.before.literals)[0].strip()
            raise CannotFill("ambiguous_match", _line_of(self._edit.before, what), what)
        return reading.filled(after, text, matches[0], write)

    def replacements(self, text: str) -> list[tuple[str, str]] | None:
        """The edit as old and new literals, in order, where it moves no value. `text` shows its dialect."""
        found = self._locate(text)
        with suppress(CannotFill):
            if found and (after := self._candidate(found[0])).slots == found[0].before.slots:
                return list(zip(found[0].before.stripped().literals, after.stripped().literals, strict=True))
        return None


def finder(text: Text) -> Matcher:
    """For looking a string up, which changes nothing."""
    return Matcher(Edit(before=text, after=text), literal=True)
