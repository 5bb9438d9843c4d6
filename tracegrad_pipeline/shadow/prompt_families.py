"""Telling prompts that one template rendered from prompts that somebody edited."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from tracegrad_pipeline.model.change import Edit, Text
from tracegrad_pipeline.rules.prompts.patterns import CannotFill, Matcher
from tracegrad_pipeline.text import prompt_hash

Phrases = frozenset[tuple[str, ...]]

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.Z+-]*)?")
# Few teams edit a prompt this often within a page of sessions, and few values last through this many renderings.
_MANY = 5


@dataclass(frozen=True)
class _Prompt:
    text_hash: str
    opening: tuple[str, ...]
    phrases: Phrases


def _read(text: str) -> _Prompt:
    words = ["", "", *re.findall(r"\w+|\S", _MOMENT.sub("0", text)), "", ""]
    return _Prompt(prompt_hash(text), tuple(words[:6]), frozenset(zip(words, words[1:], words[2:], strict=False)))


def _akin(first: _Prompt, second: _Prompt) -> bool:
    shared = len(first.phrases & second.phrases)
    return first.opening == second.opening or 2 * shared >= max(len(first.phrases), len(second.phrases))


def _since_the_last_edit(kin: Sequence[_Prompt]) -> tuple[Sequence[_Prompt], Phrases]:
    """A value comes and goes. Words that many newer prompts share, and no older one has, were an edit."""
    fixed = kin[0].phrases
    for position, prompt in enumerate(kin):
        if lost := fixed - prompt.phrases:
            newer = kin[:position]
            lasted = len({each.text_hash for each in newer}) >= _MANY or len({each.phrases for each in kin}) == 2
            if lasted and any(all(phrase not in each.phrases for each in kin[position:]) for phrase in lost):
                return newer, fixed
            fixed -= lost
    return kin, fixed


def _were_rendered(prompts: Sequence[_Prompt]) -> bool:
    texts, wordings = {each.text_hash for each in prompts}, {each.phrases for each in prompts}
    changes = sum(newer.phrases != older.phrases for newer, older in pairwise(prompts))
    by_date_alone = len(wordings) == 1 and len(texts) > 1
    return by_date_alone or len(wordings) >= _MANY or (len(wordings) >= 3 and 2 * changes >= len(prompts))


class PromptFamilies:
    """Gives the prompts of one template one hash. `template` is the step's, if it names one."""

    def __init__(self, template: str | None) -> None:
        self._template = template or ""
        self._eraser = Matcher(Edit(before=Text.plain(self._template), after=Text.plain("")))
        self._hashes: dict[str, str | None] = {}
        self._learnt: list[tuple[Phrases, str]] = []

    def _of_the_template(self, text: str) -> bool:
        with suppress(CannotFill):
            return text.strip() != self._template.strip() and self._eraser.apply(text) in ("", "\n")
        return False

    def learn(self, texts: Sequence[str]) -> None:
        """From the first prompts of sessions, newest first. What has been placed once stays where it is."""
        left = []
        for text, prompt in zip(texts, map(_read, texts), strict=True):
            known = (name for fixed, name in self._learnt if fixed <= prompt.phrases)
            if prompt.text_hash in self._hashes:
                continue
            if name := prompt_hash(self._template) if self._of_the_template(text) else next(known, None):
                self._hashes[prompt.text_hash] = name
            else:
                left.append(prompt)
        while left:
            kin = [each for each in left if _akin(left[0], each)]
            members, fixed = _since_the_last_edit(kin)
            name = prompt_hash(repr(sorted(fixed))) if _were_rendered(members) else None
            self._learnt += [(fixed, name)] if name else []
            self._hashes |= dict.fromkeys((each.text_hash for each in members), name)
            left = [each for each in left if each.text_hash not in self._hashes]

    def hash_of(self, text: str) -> str | None:
        """None for a prompt that stands for itself."""
        return self._hashes.get(prompt_hash(text))
