"""How nearly two wordings ask for the same thing."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_NEAR_ENOUGH = 0.4
# High enough for a plural or a slip of one letter in a long word, and too high for "Austria" and "Australia".
_SAME_WORD = 88
_SHORTEST_STEM = 5
# Thai, Japanese and Chinese put no spaces between words, so pairs of characters stand for them.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+)")
_FILLER = frozenset(
    """a about an and any are as at be by can could did do does find for from get has have how i in info information is
    it its look many me much must my of on or our please s search should show tell that the their there this to up was
    we were what when where which who with would you your""".split()  # noqa: SIM905
)


class _Terms(NamedTuple):
    words: frozenset[str]
    content: frozenset[str]
    names: frozenset[str]
    numbers: frozenset[str]


def words_of(text: str) -> list[str]:
    # By category, since \w breaks a word at each of Hindi's vowel signs.
    letters = (each if unicodedata.category(each)[0] in "LMN" else " " for each in unicodedata.normalize("NFKC", text))
    words: list[str] = []
    for run in _UNSPACED.sub(r" \1 ", "".join(letters)).split():
        words += [run[at : at + 2] for at in range(max(1, len(run) - 1))] if _UNSPACED.match(run) else [run]
    return words


@lru_cache(maxsize=1024)
def _terms(text: str) -> _Terms:
    words = [word for word in words_of(text) if word.casefold() not in _FILLER] or words_of(text)
    return _Terms(
        frozenset(word.casefold() for word in words_of(text)),
        frozenset(word.casefold() for word in words),
        frozenset(word.casefold() for word in words if word[0].isupper()),
        frozenset(word.casefold() for word in words if any(map(str.isdigit, word))),
    )


def _found_in(words: frozenset[str], others: frozenset[str]) -> frozenset[str]:
    from rapidfuzz import fuzz, process  # Slow to import, and production never needs it.

    def has_a_stem_in_common(word: str) -> bool:
        pairs = (sorted([word, other], key=len) for other in others)
        return any(len(stem) >= _SHORTEST_STEM and longer.startswith(stem) for stem, longer in pairs)

    def is_like_one(word: str) -> bool:
        return bool(process.extractOne(word, others, scorer=fuzz.ratio, score_cutoff=_SAME_WORD))

    alike = (word for word in words - others if word.isalpha() and (is_like_one(word) or has_a_stem_in_common(word)))
    return words.intersection(others).union(alike)


def similarity(text: str, other: str) -> float:
    """From 0 to 1. It is 0 unless they share enough words that matter, and are about the same names and numbers."""
    ours, theirs = _terms(text), _terms(other)
    kept, found = _found_in(ours.content, theirs.content), _found_in(theirs.content, ours.content)
    other_numbers = ours.numbers - theirs.numbers and theirs.numbers - ours.numbers
    other_names = ours.names and theirs.names and not (ours.names & kept or theirs.names & found)
    share = math.sqrt(len(kept) * len(found) / max(1, len(ours.content) * len(theirs.content)))
    if other_numbers or other_names or share < _NEAR_ENOUGH:
        return 0.0
    # Filler words cannot make two texts alike, but they do tell which of several is closest.
    common = len(_found_in(ours.words, theirs.words)) + len(_found_in(theirs.words, ours.words))
    return common / (len(ours.words) + len(theirs.words))
