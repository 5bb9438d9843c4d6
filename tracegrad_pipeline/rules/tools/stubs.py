"""An acknowledgement in the shape of a tool's results.

It is committed, and served in every session. A value that all the results share may still be one customer's, so the
only text that it keeps is made of words that any tool could say.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from tracegrad_pipeline.model.session import RecordedCall, parsed
from tracegrad_pipeline.rules.tools.kinds import name_words, vocabulary
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.shared.similarity import words_of

PLAIN_ACKNOWLEDGEMENT = "OK"
_ANY_TOOLS_WORDS = vocabulary(
    """a accepted added an applied approved been booked canceled cancelled closed complete completed confirmed created
    deleted done escalated for has is issued logged new noted ok open passed pending placed processed processing queued
    received recorded refunded removed request reserved saved scheduled sent submitted succeeded success successful
    successfully the to transferred updated was your"""
)
_FAILURE = re.compile(r"\W*(error|fail|exception|invalid|unable|cannot|could not)", re.IGNORECASE)
_FIELD = re.compile(r"[a-z_][A-Za-z_]*")
_ANY_RECORDS_WORDS = _ANY_TOOLS_WORDS | vocabulary("amount code date id message number result state status total type")
_ENOUGH_TO_SEE_FIELDS = 3


def _failed(result: JsonValue) -> bool:
    if isinstance(result, dict):
        said_no = any(result.get(name) is False for name in ("ok", "success", "accepted"))
        return said_no or bool(result.get("error")) or _failed(result.get("status"))
    return isinstance(result, str) and bool(_FAILURE.match(result))


def _kind(value: JsonValue) -> type:
    return int if type(value) is float else type(value)


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value.casefold()


class _Blanker:
    def __init__(self, calls: Sequence[RecordedCall]) -> None:
        self._harmless = _ANY_TOOLS_WORDS.union(name_words(calls[0].name))
        self._given = {text for call in calls for text in _texts(call.arguments)}
        self._varied = len({digest(call.arguments) for call in calls}) >= _ENOUGH_TO_SEE_FIELDS

    def _fields(self, tables: Sequence[dict[str, JsonValue]]) -> list[str]:
        """A table may be keyed by ids or by people. It is taken for a record only if something shows that it is."""
        keys = [key for key in tables[0] if _FIELD.fullmatch(key) and key.casefold() not in self._given]
        keys = [key for key in keys if all(key in each for each in tables)]
        steady = len(tables) >= _ENOUGH_TO_SEE_FIELDS and all(each.keys() == tables[0].keys() for each in tables)
        familiar = any(_ANY_RECORDS_WORDS.intersection(name_words(key)) for key in keys)
        return keys if familiar or (steady and self._varied) else []

    def blank(self, values: Sequence[JsonValue], *, nested: bool = False) -> JsonValue:
        kind = Counter(map(_kind, values)).most_common(1)[0][0]
        values = [each for each in values if _kind(each) is kind]
        if tables := [each for each in values if isinstance(each, dict)]:
            blanks = {key: self.blank([each[key] for each in tables], nested=True) for key in self._fields(tables)}
            return {key: value for key, value in blanks.items() if value is not None}
        if kind is bool:
            return values.count(True) * 2 >= len(values)
        if kind is str:
            texts = (str(each) for each in values)
            harmless = [each for each in texts if self._harmless.issuperset(words_of(each.casefold()))]
            return Counter(harmless).most_common(1)[0][0] if harmless else "" if nested else PLAIN_ACKNOWLEDGEMENT
        return [] if kind is list else 0 if kind is int else None


def acknowledgement(calls: Sequence[RecordedCall]) -> JsonValue:
    """Of one tool's calls. None if a value cannot stand for its results, as when they steer a graph."""
    answered = [call for call in calls if call.error is None and call.result_hash]
    if not all(call.plain for call in answered):
        return None
    good = [call.value for call in answered if not _failed(parsed(call.value))]
    if not good:
        return PLAIN_ACKNOWLEDGEMENT
    stub = _Blanker(calls).blank(list(map(parsed, good)))
    if stub is None:
        return PLAIN_ACKNOWLEDGEMENT
    # Code that reads the tool's JSON text must get text again.
    return json.dumps(stub) if isinstance(stub, dict | list) and isinstance(good[0], str) else stub
