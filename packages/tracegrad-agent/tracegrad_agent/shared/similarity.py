"""How nearly two wordings ask for the same thing."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_NEAR_ENOUGH = 0.35
# High enough for a plural or a slip of one letter in a long word, and too high for "Austria" and "Australia".
_SAME_WORD = 88
_SHORTEST_STEM = 5
# Thai, Japanese and Chinese put no spaces between words, so pairs of characters stand for them.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+)")
# A number, with the rest of the id that it is part of.
_NUMBERED = re.compile(r"(?<![A-Za-z\d_-])[A-Za-z_-]*\d[A-Za-z\d_-]*")
_FILLER = frozenset(
    """a about an and any are as at be by can could did do does find for from get has have how i in info information is
    it its look many me much must my of on or our per please s search should show tell that the their there this to up
    was we were what when where which who with would you your""".split()  # noqa: SIM905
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
    names = [word for word in words if word[0].isupper()]
    # The first word may have its capital only because it begins a sentence, as in "Weather in New York".
    begins_a_sentence = names[1:] and names[0] == words_of(text)[0] and not words_of(text)[1][0].isupper()
    return _Terms(
        frozenset(word.casefold() for word in words_of(text)),
        frozenset(word.casefold() for word in words),
        frozenset(word.casefold() for word in (names[1:] if begins_a_sentence else names)),
        frozenset(
            "".join(words_of(each)).casefold() for each in _NUMBERED.findall(unicodedata.normalize("NFKC", text))
        ),
    )


def _found_in(words: frozenset[str], others: frozenset[str]) -> frozenset[str]:
    from rapidfuzz import distance, fuzz, process  # Slow to import, and production never needs it.

    def has_a_stem_in_common(word: str) -> bool:
        """As in "change" and "changing"."""
        stems = ((distance.Prefix.similarity(word, other), min(len(word), len(other))) for other in others)
        return any(stem >= max(_SHORTEST_STEM, shorter - 1) for stem, shorter in stems)

    def is_like_one(word: str) -> bool:
        return bool(process.extractOne(word, others, scorer=fuzz.ratio, score_cutoff=_SAME_WORD))

    alike = (word for word in words - others if word.isalpha() and (is_like_one(word) or has_a_stem_in_common(word)))
    return words.intersection(others).union(alike)


def similarity(text: str, other: str) -> float:
    """From 0 to 1. It is 0 unless they share enough words that matter, and are about the same names and numbers."""
    ours, theirs = _terms(text), _terms(other)
    kept, found = _found_in(ours.content, theirs.content), _found_in(theirs.content, ours.content)
    other_numbers = ours.numbers - theirs.numbers and theirs.numbers - ours.numbers
    only_ours, only_theirs = ours.content - kept, theirs.content - found
    a_name_is_swapped = (
        0 < len(only_ours) == len(only_theirs) and only_ours <= ours.names and only_theirs <= theirs.names
    )
    no_name_is_shared = ours.names and theirs.names and not (ours.names & kept or theirs.names & found)
    share = math.sqrt(len(kept) * len(found) / max(1, len(ours.content) * len(theirs.content)))
    if other_numbers or a_name_is_swapped or no_name_is_shared or share < _NEAR_ENOUGH:
        return 0.0
    # Filler words cannot make two texts alike, but they do tell which of several is closest.
    common = len(_found_in(ours.words, theirs.words)) + len(_found_in(theirs.words, ours.words))
    return common / (len(ours.words) + len(theirs.words))
