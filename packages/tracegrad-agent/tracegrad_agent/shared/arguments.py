"""A tool call's arguments, in the forms in which they are compared."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from .hashing import digest

Arguments = dict[str, JsonValue]

LONGEST_VALUE = 2000
_ABRIDGED = re.compile(r".{100}… [0-9a-f]{12}/([0-9a-f]{12})", re.DOTALL)


def folded(value: JsonValue) -> JsonValue:
    if isinstance(value, list):
        return [folded(item) for item in value]
    return " ".join(value.casefold().split()) if isinstance(value, str) else value


def as_set(value: JsonValue) -> JsonValue:
    return list[JsonValue](sorted(set(map(digest, value)))) if isinstance(value, list) else value


def abridged(value: JsonValue) -> JsonValue:
    """A cohort's long values may not fit in memory. This form matches just what the whole value would."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return value if len(text) <= LONGEST_VALUE else f"{text[:100]}… {digest(value, 12)}/{digest(folded(value), 12)}"


def folded_hash(value: JsonValue) -> str:
    known = _ABRIDGED.fullmatch(value) if isinstance(value, str) else None
    return known[1] if known else digest(folded(value), 12)


def wording(value: JsonValue) -> str | None:
    """The text of a string or a list of strings, unless it is too long to have been kept."""
    kept = abridged(value)
    parts = kept if isinstance(kept, list) else [kept]
    texts = [part for part in parts if isinstance(part, str) and not _ABRIDGED.fullmatch(part)]
    return " ".join(texts) if texts and len(texts) == len(parts) else None


@dataclass(frozen=True)
class Signature:
    """What is known of a tool's arguments, so that each way of writing one call reads the same."""

    defaults: Mapping[str, JsonValue] = field(default_factory=dict)
    sets: Collection[str] = ()

    def normal(self, arguments: Arguments, without: Collection[str] = (), fold: Collection[str] = ()) -> Arguments:
        def form(name: str, value: JsonValue) -> JsonValue:
            if name in self.sets and isinstance(value, list):
                return as_set(folded(value) if name in fold else value)
            return folded_hash(value) if name in fold else value

        return {
            name: form(name, value) for name, value in {**self.defaults, **arguments}.items() if name not in without
        }
