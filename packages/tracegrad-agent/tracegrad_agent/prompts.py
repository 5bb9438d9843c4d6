"""Which prompt each model call of a replay is sent.

The agent renders a prompt from today's world. What is wanted is the recorded one with the edit made, for as long as
the replay goes the way that the recording went.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from tracegrad_agent.brief import ANY_SPEAKER, Brief, Json
from tracegrad_agent.identity import Identity
from tracegrad_agent.safety import Stopped

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?")
_TELLING_WORDS = 5


def _positions(literals: Sequence[str], text: str) -> list[int] | None:
    positions, start = [], 0
    for index, literal in enumerate(literals):
        found = len(text) if index and not literal and index == len(literals) - 1 else text.find(literal, start)
        if found < 0:
            return None
        positions.append(found)
        start = found + len(literal)
    return positions


def rewritten(text: str, rewrites: Sequence[Mapping[str, Json]]) -> str:
    """Each version is a string's fixed texts, between its values. When one is part of another, the longer counts."""
    versions = [(version, number) for number, rewrite in enumerate(rewrites) for version in rewrite["versions"]]
    splices: list[tuple[int, int, str]] = []
    done = set()
    for version, number in sorted(versions, key=lambda each: -sum(map(len, each[0]))):
        if number not in done and (positions := _positions(version, text)):
            done.add(number)
            found = zip(positions, version, rewrites[number]["wanted"], strict=True)
            own = [(at, at + len(old), new) for at, old, new in found]
            if not any(start < stop and begin < end for start, end, _ in own for begin, stop, _ in splices):
                splices += own
    splices.sort(key=lambda each: each[:2])
    for start, end, new in reversed(splices):
        text = text[:start] + new + text[end:]
    return text


def _at_the_recorded_time(text: str, recorded: str) -> str:
    today = tuple(f"{datetime.now(UTC).astimezone(zone):%Y-%m-%d}" for zone in (UTC, None))
    moments = _MOMENT.findall(recorded)
    if len(moments) != len(_MOMENT.findall(text)):
        return text
    then = iter(moments)
    return _MOMENT.sub(lambda now: (next(then), now[0])[not now[0].startswith(today)], text)


def phrases(text: str, length: int) -> set[tuple[str, ...]]:
    words = text.split()
    return {tuple(words[at : at + length]) for at in range(max(1, len(words) - length + 1))}


def _share_a_phrase(first: str, second: str) -> bool:
    length = min(_TELLING_WORDS, *(len(text.split()) // 4 for text in (first, second)))
    return bool(phrases(first, length) & phrases(second, length))


def another_agent(sign: str, otherwise: str = "") -> Stopped:
    advice = "Register a command that runs only the agent which recorded these sessions"
    return Stopped(". ".join(filter(None, [sign, advice, otherwise])), spent=False)


class Prompts:
    def __init__(self, brief: Brief, *, prompts_quote_answers: bool) -> None:
        """In a graph, a prompt often holds what an earlier node answered. Elsewhere it holds what a tool stored."""
        self._brief, self._quoting = brief, prompts_quote_answers
        self._calls: Counter[tuple[str, str | None]] = Counter()
        self._turns: Counter[str] = Counter()
        self._latest: dict[str, tuple[list[str], list[str]]] = {}
        self._rendered: dict[tuple[str, ...], list[str]] = {}
        self._first_speaker: str | None = None
        self.identity = Identity()
        """Of the agent that the replay begins at."""

    def edited(self, live: Sequence[str]) -> list[str]:
        return [rewritten(part, self._brief.rewrites) for part in live]

    def _require_the_same_agent(self, live: Sequence[str], recorded: Sequence[str]) -> None:
        known = "\n".join([*recorded, *self._brief.was])
        if _share_a_phrase("\n".join(self.edited(live)), known):
            return
        # Two agents may share their functions and differ in the rest.
        if self._is_named_in_the_brief() and all(text.strip() in known for text in self.edited(self.identity.fixed)):
            return
        raise another_agent(
            "the agent that it reached first has nothing of the recorded prompt, so it seems to be another one",
            "If it only chose another prompt, have the command choose the recorded one, or name the agent and record "
            "through tracegrad-agent",
        )

    def _is_named_in_the_brief(self) -> bool:
        brief, identity = self._brief, self.identity
        if brief.identities:
            return identity.key in brief.identities
        # A recording with no identity may still name its agent, as at a handoff.
        return bool(identity.functions and identity.name and identity.name == (brief.opening or {}).get("agent"))

    def choose(self, speaker: str, live: Sequence[str], trail: str) -> list[str]:
        """`trail` is a hash of what has led up to this call."""
        brief, first = self._brief, self._first_speaker is None
        self._first_speaker = speaker if first else self._first_speaker
        calls = brief.speakers.get(speaker) or brief.speakers.get(
            ANY_SPEAKER if speaker == self._first_speaker else speaker
        )
        if not calls:
            return self.edited(live)
        recorded = brief.texts[calls[min(self._turns[speaker], len(calls) - 1)]["text"]]
        self._turns[speaker] += 1
        if first and not brief.other_agent:
            self._require_the_same_agent(live, recorded)
        timeless, latest = [_MOMENT.sub("", part) for part in live], self._latest.get(speaker)
        if alike := [call for call in calls if call["after"] in (None, trail)]:
            key = speaker, alike[0]["after"]
            chosen = brief.texts[alike[min(self._calls[key], len(alike) - 1)]["text"]]
            self._calls[key] += 1
        elif latest and latest[0] == timeless:
            chosen = latest[1]
        elif self._rendered.get(tuple(timeless)) == recorded or (latest is None and not self._quoting):
            # In the first case, two nodes share one prompt, now as in the recording.
            chosen = recorded
        else:
            edited = self.edited(live)
            chosen = list(map(_at_the_recorded_time, edited, recorded)) if len(edited) == len(recorded) else edited
        self._latest[speaker] = timeless, chosen
        self._rendered[tuple(timeless)] = chosen
        return chosen
