"""Guesses at what a tool and its arguments are for. A wrong guess is less faithful, and never runs anything."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import JsonValue

from tracegrad_pipeline.shared.arguments import wording
from tracegrad_pipeline.shared.similarity import words_of

Effect = Literal["acts", "may_act", "reads"]
# comment: says why the call is made. query: says what to look for. prose: any other free text.
TextKind = Literal["comment", "query", "prose"]


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_ACTS = vocabulary(
    """activate add append apply approve assign buy cancel clear close confirm create deactivate delete deploy disable
    edit enable escalate insert invite modify move notify pay publish put reflect register reject remember remove rename
    reschedule reserve reset restart revoke save send set submit subscribe think unlock unsubscribe update upload upsert
    write"""
)
# Each is a noun too, as in `refund_policy`, so it counts only at the start, and where no word says otherwise.
_MAY_ACT = vocabulary("book charge email exchange issue log mark place post record refund reply schedule transfer")
_READS = vocabulary(
    """availability balance browse calculate can check count describe details download eligibility eligible fetch find
    get has history info is list load look lookup policy query read retrieve search show status validate view"""
)
_COMMENTS = vocabulary("explanation justification rationale reason reasoning reflection thinking thought thoughts why")
_QUERIES = vocabulary("keyword keywords phrase q queries query question questions search term terms topic")
# Two of these that look alike are still two things.
_KEYS = vocabulary(
    """address city code command country date email expression file filename id ids key location name number path sql
    time title url"""
)
_CODE = re.compile(r"[=*{}<>;|\\]|://|\w\(|(?i:^\s*select\b.*\bfrom\b)", re.DOTALL)
_PROSE_WORDS = 3
_ENOUGH_TO_SEE_A_MENU = 10


def name_words(name: str) -> list[str]:
    return [word.casefold() for word in words_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))]


def effect_of(tool: str) -> Effect | None:
    """By its name, in which the first verb counts."""
    words = name_words(tool)
    for word in words:
        if word in _READS or word in _ACTS:
            return "reads" if word in _READS else "acts"
    return "may_act" if _MAY_ACT.intersection(words[:1]) else None


def text_kind(argument: str, values: Sequence[JsonValue]) -> TextKind | None:
    """None for an argument that is no free text, such as an id, a name, a choice from a menu, or code."""
    words, given = name_words(argument)[-1:], [value for value in values if value not in (None, "", [])]
    texts = [text for value in given if (text := wording(value))]
    from_a_menu = len(texts) >= _ENOUGH_TO_SEE_A_MENU and len(set(texts)) * 3 <= len(texts)
    if _COMMENTS.intersection(words) and all(isinstance(value, str) for value in given):
        return None if from_a_menu else "comment"
    if not texts or len(texts) * 2 < len(given) or _KEYS.intersection(words):
        return None
    if fmean(bool(_CODE.search(text)) for text in texts) > 0.5:
        return None
    if _QUERIES.intersection(words):
        return "query"
    split = [words_of(text) if " " in text.strip() or not text.isascii() else [] for text in texts]
    ordinary = fmean(sum(word.isalpha() and not word[0].isupper() for word in each) for each in split)
    return "prose" if ordinary >= _PROSE_WORDS and not from_a_menu else None
