"""What should have answered each tool call of a replay, under today's tool rules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tracegrad_pipeline.model.options import ToolRule
from tracegrad_pipeline.model.session import ToolCall, Trace, result_hash
from tracegrad_pipeline.shared.arguments import Signature, as_set
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.shared.tool_matching import Match, Source, ToolMatcher, alike


def unordered_arguments(traces: Iterable[Trace]) -> dict[str, list[str]]:
    """An argument is a set if the framework has been seen to reorder what the model wrote."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for call in (call for trace in traces for call in trace.tool_calls if call.asked):
        for name, written in (call.asked or {}).items():
            passed = call.arguments.get(name)
            if isinstance(written, list) and written != passed and as_set(written) == as_set(passed):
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


class ExpectedAnswer(NamedTuple):
    call: ToolCall
    source: Source | None
    """None where the session's recording and the rules have no answer."""
    recorded: ToolCall | None
    result_hash: str | None

    @property
    def assisted(self) -> bool:
        return self.source not in (None, "exact")


@dataclass(frozen=True)
class AnswerRules:
    rules: Mapping[str, ToolRule] = field(default_factory=dict)
    unordered: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def rules_hash(self) -> str | None:
        return digest({tool: rule.model_dump() for tool, rule in self.rules.items()}, 12) if self.rules else None

    def signature(self, tool: str) -> Signature:
        return Signature(sets=self.unordered.get(tool, ()))

    def same(self, call: ToolCall, other: ToolCall) -> bool:
        return call.name == other.name and (
            call.arguments == other.arguments or alike(call, other, self.signature(call.name))
        )

    def _answer(self, call: ToolCall, match: Match | None, baseline: Trace) -> ExpectedAnswer:
        if match is None:
            return ExpectedAnswer(call, None, None, None)
        if match.position is None:
            return ExpectedAnswer(call, match.source, None, result_hash(self.rules[call.name].stub))
        recorded = baseline.tool_calls[match.position]
        return ExpectedAnswer(call, match.source, recorded, recorded.result_hash)

    def answer(self, call: ToolCall, baseline: Trace) -> ExpectedAnswer:
        """As if it were the replay's first call."""
        matcher = ToolMatcher(baseline.tool_calls, self.rules)
        return self._answer(call, matcher.match(call, self.signature(call.name)), baseline)

    def served(self, baseline: Trace, result: Trace) -> Iterator[ExpectedAnswer]:
        """For each call that the replay got an answer to, the one that it should have got."""
        matcher = ToolMatcher(baseline.tool_calls, self.rules)
        calls = (each for each in result.tool_calls if each.outcome == "served")
        for call in sorted(calls, key=lambda each: each.order or 0):
            yield self._answer(call, matcher.match(call, self.signature(call.name)), baseline)
