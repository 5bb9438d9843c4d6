"""The [tools.NAME] tables that a cohort's recordings suggest."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.model.session import RecordedCall, Recording, parsed
from tracegrad_pipeline.rules.tools.kinds import Effect, effect_of, text_kind
from tracegrad_pipeline.rules.tools.stubs import PLAIN_ACKNOWLEDGEMENT, acknowledgement
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.text import as_text

# A tool's first calls show its shape, and a large cohort's results would not fit in memory.
_EXAMPLES = 200
_ENOUGH_TO_SEE_A_CONSTANT = 3


@dataclass(frozen=True)
class Suggestion:
    tool: str
    calls: int
    rule: ToolRule | None
    reasons: dict[str, str]
    """By setting."""


def _only_acknowledges(calls: Sequence[RecordedCall]) -> bool:
    """Whatever it was asked, it answered with the same few words that say nothing of the world."""
    stub = acknowledgement(calls)
    varied = len({digest(call.arguments) for call in calls}) >= _ENOUGH_TO_SEE_A_CONSTANT
    return varied and isinstance(stub, str) and all(call.value == stub for call in calls)


def _is_quoted(argument: str, calls: Sequence[RecordedCall]) -> bool:
    """Then a recorded result would show the model words that it never wrote."""
    pairs = [(call.arguments.get(argument), as_text(call.value)) for call in calls]
    return sum(bool(text) and as_text(text) in result for text, result in pairs) * 2 > len(pairs)


def _acts(effect: Effect | None, calls: Sequence[RecordedCall], *, searches: bool) -> bool:
    """A number or a list is the answer to a question, whatever the tool is called."""
    answers = {type(parsed(call.value)) for call in calls if call.error is None}
    if answers & {int, float, list}:
        return False
    if effect == "may_act":
        return not searches and bool not in answers
    return effect == "acts" or (effect is None and _only_acknowledges(calls))


def _suggestion(tool: str, count: int, calls: Sequence[RecordedCall]) -> Suggestion:
    effect, names = effect_of(tool), dict.fromkeys(name for call in calls for name in call.arguments)
    values = {name: [call.arguments[name] for call in calls if name in call.arguments] for name in names}
    kinds = {name: kind for name in names if (kind := text_kind(name, values[name]))}
    texts = [name for name in names if all(isinstance(each, str) for each in values[name])]
    acts = _acts(effect, calls, searches="query" in kinds.values())
    if acts:
        ignore, near = [name for name, kind in kinds.items() if kind != "query" and not _is_quoted(name, calls)], []
    else:
        # A reason in one word may well be a code that the result depends on.
        ignore = [name for name, kind in kinds.items() if kind == "comment" and " " in "".join(map(str, values[name]))]
        near = [name for name, kind in kinds.items() if kind != "comment"]
    stub = acknowledgement(calls) if acts else None
    fold = [name for name in texts if name not in ignore] if stub is not None else []
    why_it_acts = "its name says that it acts" if effect else "it only ever acknowledges"
    shape = "a plain acknowledgement" if stub == PLAIN_ACKNOWLEDGEMENT else "its results' shape, without their data"
    reasons = {
        "ignore": "free text that the result does not seem to depend on",
        "fold": "for the same action in other capitals, its own result is better than the stub",
        "near": "free text that the result depends on",
        "stub": f"{why_it_acts}; this is {shape}",
    }
    rule = ToolRule(ignore=ignore, fold=fold, near=near, stub=stub) if ignore or near or stub is not None else None
    return Suggestion(tool, count, rule, reasons)


def suggest_rules(recordings: Iterable[Recording]) -> list[Suggestion]:
    """One for each tool that a session called, with no rule where only its exact calls should be answered."""
    examples: defaultdict[str, list[RecordedCall]] = defaultdict(list)
    counts: defaultdict[str, int] = defaultdict(int)
    for call in (call for recording in recordings for call in recording.calls):
        counts[call.name] += 1
        if counts[call.name] <= _EXAMPLES:
            examples[call.name].append(call)
    return [_suggestion(tool, counts[tool], calls) for tool, calls in sorted(examples.items())]
