"""Users' text, made fit to hash, shorten and show."""

import difflib
import hashlib
import json
import re
from collections.abc import Iterable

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
