"""Which recorded call answers a replay's call, under the rules that people have given for tools."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, permutations, product
from typing import Protocol, TypeVar

from pydantic import JsonValue

from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.model.session import Arguments, RecordedCall, ToolCall, Trace
from tracegrad_pipeline.model.trial import StaticAnswer
from tracegrad_pipeline.records import digest
from tracegrad_pipeline.text import suggestion

_MAX_SPELLINGS = 120


class Call(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> Arguments: ...
    @property
    def asked(self) -> Arguments | None: ...


Recorded = TypeVar("Recorded", bound=Call)


def folded(value: JsonValue) -> JsonValue:
    if isinstance(value, list):
        return [folded(item) for item in value]
    return " ".join(value.casefold().split()) if isinstance(value, str) else value


def _as_set(value: JsonValue) -> JsonValue:
    return list[JsonValue](sorted(set(map(digest, value)))) if isinstance(value, list) else value


def unordered_arguments(traces: Iterable[Trace]) -> dict[str, list[str]]:
    """An argument is a set if the framework has been seen to reorder what the model wrote."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for call in (call for trace in traces for call in trace.tool_calls if call.asked):
        for name, written in (call.asked or {}).items():
            passed = call.arguments.get(name)
            if isinstance(written, list) and written != passed and _as_set(written) == _as_set(passed):
                found[call.name].add(name)
    return {tool: sorted(names) for tool, names in found.items()}


def conflicting_calls(baselines: Iterable[Trace]) -> frozenset[str]:
    """Keys of the calls that got more than one result. Kitaru serves the newest to every session of a cohort."""
    results: defaultdict[str, set[str | None]] = defaultdict(set)
    for baseline in baselines:
        for call in baseline.tool_calls:
            if call.error is None:
                results[call.key].add(call.result_hash)
    return frozenset(key for key, hashes in results.items() if len(hashes) > 1)


@dataclass(frozen=True)
class Answering:
    rules: Mapping[str, ToolRule] = field(default_factory=dict)
    unordered: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def _normal(self, tool: str, arguments: Arguments, rule: ToolRule | None) -> Arguments:
        sets = self.unordered.get(tool, ())
        kept = {name: value for name, value in arguments.items() if rule is None or name not in rule.ignore}
        kept = {name: folded(value) if rule and name in rule.fold else value for name, value in kept.items()}
        return {name: _as_set(value) if name in sets else value for name, value in kept.items()}

    def _alike(self, call: Call, other: Call, rule: ToolRule | None) -> bool:
        ours, theirs = (
            [self._normal(call.name, form, rule) for form in (each.arguments, each.asked) if form is not None]
            for each in (call, other)
        )
        return any(form in theirs for form in ours)

    def same(self, call: Call, other: Call) -> bool:
        return call.name == other.name and (call.arguments == other.arguments or self._alike(call, other, None))

    def own_calls(self, call: Call, recorded: Sequence[Recorded]) -> tuple[list[Recorded], bool]:
        """The session's own calls that answer this one, and whether it took a rule to find them."""
        named = [each for each in recorded if each.name == call.name]
        rule = self.rules.get(call.name)
        if (same := [each for each in named if self.same(call, each)]) or rule is None:
            return same, False
        alike = [each for each in named if self._alike(call, each, rule)]
        return alike, bool(alike)

    def stub(self, tool: str) -> JsonValue:
        return self.rules[tool].stub if tool in self.rules else None

    def served(self, baseline: Trace, result: Trace) -> Iterator[tuple[ToolCall, ToolCall | None, bool]]:
        """Each call that was answered, with the baseline's call of the same turn, and whether a rule found that."""
        by_key: defaultdict[str, list[ToolCall]] = defaultdict(list)
        for recorded in baseline.tool_calls:
            by_key[recorded.key].append(recorded)
        turns: Counter[str] = Counter()
        for call in (each for each in result.tool_calls if each.outcome == "served"):
            own, helped = (same, False) if (same := by_key[call.key]) else self.own_calls(call, baseline.tool_calls)
            key = own[0].key if own else ""
            yield call, own[min(turns[key], len(own) - 1)] if own else None, helped
            turns[key] += 1

    def _spellings(self, tool: str, arguments: Arguments) -> Iterator[Arguments]:
        rule, sets = self.rules.get(tool), self.unordered.get(tool, ())

        def variants(name: str, value: JsonValue) -> Iterable[JsonValue]:
            if name in sets and isinstance(value, list):
                return [list(order) for order in islice(permutations(value), _MAX_SPELLINGS)]
            if rule and name in rule.fold and isinstance(value, str):
                text = " ".join(value.split())
                return dict.fromkeys([value, text.lower(), text.title(), text.capitalize(), text.upper()])
            return [value]

        for values in islice(product(*(variants(*item) for item in arguments.items())), _MAX_SPELLINGS):
            yield dict(zip(arguments, values, strict=True))

    def static_answers(
        self, recorded: Sequence[RecordedCall], missed: Sequence[ToolCall], *, imported: bool
    ) -> dict[str, list[StaticAnswer]]:
        """Kitaru's own adapters match arguments whole or in part, and no more. So each likely spelling is listed,
        and last comes a loose match, which `served` checks afterwards. `missed` are earlier replays' calls."""
        answered = [call for call in recorded if call.error is None]
        mended = [(call, own[0]) for call in missed if (own := self.own_calls(call, answered)[0])]
        tools = {*self.rules, *self.unordered, *(call.name for call, _ in mended)}
        answers: dict[str, list[StaticAnswer]] = {}
        for tool in sorted(tools | {call.name for call in answered if imported}):
            rule, own = self.rules.get(tool), [call for call in answered if call.name == tool]
            ignored, stub = rule.ignore if rule else [], self.stub(tool)
            loose = {*ignored, *(rule.fold if rule else ()), *self.unordered.get(tool, ())}
            cases = [StaticAnswer(call.arguments, True, call.result) for call in own]
            cases += [StaticAnswer(call.arguments, True, same.result) for call, same in mended if call.name == tool]
            cases += [
                StaticAnswer(spelling, False, call.result)
                for call in own
                for spelling in self._spellings(tool, _without(call.arguments, ignored))
            ]
            if stub is None:
                cases += [StaticAnswer(_without(call.arguments, loose), False, call.result) for call in own]
            answers[tool] = cases if stub is None else [*cases, StaticAnswer(None, False, stub)]
        return answers


def _without(arguments: Arguments, names: Collection[str]) -> Arguments:
    return {name: value for name, value in arguments.items() if name not in names}


def unknown_names(rules: Mapping[str, ToolRule], traces: Sequence[Trace], declared: Sequence[str]) -> list[Finding]:
    """Rules for a tool or an argument that the agent does not have. A typo would silently leave the misses."""
    known: defaultdict[str, set[str]] = defaultdict(set, {name: set() for name in declared})
    for trace in traces:
        for tool, arguments in (trace.offered_tools or {}).items():
            known[tool] |= set(arguments)
        for call in trace.tool_calls:
            known[call.name] |= set(call.arguments)
    all_listed = declared or any(trace.offered_tools for trace in traces)
    found = []
    for tool, rule in rules.items():
        # A stub is for a call that nobody recorded, and Kitaru's own adapters list no tools.
        unseen_stub = (
            rule.stub is not None and not all_listed and not difflib.get_close_matches(tool, known, cutoff=0.8)
        )
        if tool not in known and not unseen_stub:
            found.append(finding("unknown_tool", tool=tool, hint=suggestion(tool, known)))
        for argument in [*rule.ignore, *rule.fold] if known.get(tool) or (rule.stub is None and tool in known) else ():
            if argument not in known[tool]:
                hint = suggestion(argument, known[tool])
                found.append(finding("unknown_argument", tool=tool, argument=argument, hint=hint))
    return found
