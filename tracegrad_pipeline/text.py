"""Users' text, made fit to hash, shorten and show."""

import difflib
import hashlib
import json
import re
from collections.abc import Collection, Iterable
from itertools import takewhile

# Control characters, bidirectional overrides, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LISTED_NAMES = 30
EXCERPT_LENGTH = 4000


def prompt_hash(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def trimmed_hash(text: str) -> str:
    """Equal for prompts that differ only in outer white space or line ends, as recorded ones do."""
    unified = text.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
    return hashlib.sha256(unified.strip().encode()).hexdigest()[:32]


def printable(text: str) -> str:
    """Spell out the characters that a terminal or an XML parser would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 200) -> str:
    return shorten(" ".join(text.split()), limit)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def with_assisted(count: int, what: str, assisted: int) -> str:
    return f"{count} {what}".strip() + f" ({assisted} assisted)" * bool(assisted)


def listing(names: Iterable[str], near: str = "") -> str:
    """When there are too many to show, those most like `near` are kept."""
    ordered = sorted(set(names))
    if near and len(ordered) > _LISTED_NAMES:
        ordered.sort(key=lambda name: -difflib.SequenceMatcher(None, near, name).ratio())
    more = f" and {len(ordered) - _LISTED_NAMES} more" if len(ordered) > _LISTED_NAMES else ""
    return ", ".join(ordered[:_LISTED_NAMES]) + more if ordered else "none"


def unified_diff(before: str, after: str, before_name: str, after_name: str) -> str:
    old, new = (text.removesuffix("\n").split("\n") for text in (before, after))
    return "\n".join(difflib.unified_diff(old, new, before_name, after_name, lineterm=""))


def suggestion(mistyped: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(mistyped, known, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Those that exist: {listing(known)}."


def resemblance(text: str, other: str) -> float:
    """The share of the text's words that the other holds too."""
    words = set(text.split())
    return len(words & set(other.split())) / len(words) if words else 0.0


def first_difference(before: str, after: str, reach: int = 40) -> tuple[str, str]:
    """Each text around the place where they part."""
    shared = sum(1 for _ in takewhile(bool, map(str.__eq__, before, after)))
    at = max(0, shared - reach // 2)
    return "…" * bool(at) + one_line(before[at:], reach * 2), "…" * bool(at) + one_line(after[at:], reach * 2)


def decimal(value: float | None, places: int = 3) -> str:
    if value is None:
        return "–"
    return f"{value:,.{places}f}" if abs(value) < 1e15 else f"{value:.{places}e}"


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.{4 if amount >= 0.001 else 6}f}"
