"""Which of a session's recorded tool calls answers a call of its replay.

tracegrad-agent serves the answer. The pipeline works it out again, and compares only replays that got it.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product, starmap
from typing import Literal, NamedTuple, Protocol

from pydantic import JsonValue

from .arguments import Arguments, Signature, folded_hash, wording
from .similarity import similarity

# In the order in which they are tried. `loose` is by `ignore` or `fold`.
Source = Literal["exact", "loose", "near", "stub"]


class Rule(Protocol):
    """A [tools.NAME] table."""

    @property
    def ignore(self) -> Sequence[str]: ...
    @property
    def fold(self) -> Sequence[str]: ...
    @property
    def near(self) -> Sequence[str]: ...
    @property
    def stub(self) -> JsonValue: ...


class Call(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> Arguments: ...
    @property
    def asked(self) -> Arguments | None:
        """As the model wrote them, where the framework then changed them."""

    @property
    def agent(self) -> str: ...


class Recorded(Call, Protocol):
    @property
    def branch(self) -> int:
        """Agents that worked side by side have one each. All other calls share one."""

    @property
    def turn(self) -> int:
        """Equal for the calls that one answer of a model made together."""

    @property
    def result_hash(self) -> str | None: ...


class Match(NamedTuple):
    source: Source
    position: int | None = None
    """Among the recorded calls. None for a stub."""


def overlooked(rule: Rule) -> list[str]:
    """The arguments that need not equal the recorded ones."""
    return [*rule.ignore, *rule.fold, *rule.near]


def alike(
    call: Call, other: Call, signature: Signature, without: Collection[str] = (), fold: Collection[str] = ()
) -> bool:
    ours, theirs = (
        [signature.normal(form, without, fold) for form in (each.arguments, each.asked) if form is not None]
        for each in (call, other)
    )
    return call.name == other.name and any(form in theirs for form in ours)


def closeness(call: Call, other: Call, name: str, signature: Signature) -> float:
    def between(ours: JsonValue, theirs: JsonValue) -> float:
        if folded_hash(ours) == folded_hash(theirs):
            return 1.0
        text, other_text = wording(ours), wording(theirs)
        return similarity(text, other_text) if text and other_text else 0.0

    ours, theirs = (
        [form.get(name, signature.defaults.get(name)) for form in (each.arguments, each.asked) if form is not None]
        for each in (call, other)
    )
    return max(starmap(between, product(ours, theirs)))


class ToolMatcher:
    """For one replay. It remembers which recorded calls have answered, so that repeated calls keep their order."""

    def __init__(self, recorded: Sequence[Recorded], rules: Mapping[str, Rule]) -> None:
        self._recorded, self._rules = recorded, rules
        self._used: set[int] = set()

    def match(self, call: Call, signature: Signature) -> Match | None:
        found = self.peek(call, signature)
        if found and found.position is not None:
            self._used.add(found.position)
        return found

    def peek(self, call: Call, signature: Signature) -> Match | None:
        recorded, rule = self._recorded, self._rules.get(call.name)
        named = [at for at, each in enumerate(recorded) if each.name == call.name]
        same = [at for at in named if recorded[at].arguments == call.arguments]
        same = self._own(call, same or [at for at in named if alike(call, recorded[at], signature)])
        if same and (rule is None or self._unused(same)):
            return Match("exact", self._next(same))
        if rule is None:
            return None
        loose = [at for at in named if alike(call, recorded[at], signature, rule.ignore, [*rule.fold, *rule.near])]
        position = self._in_its_place(call, self._own(call, loose), rule, signature)
        if position is not None:
            as_before = any(at == position or self._same_result([at, position]) for at in same)
            return Match("exact" if as_before else "loose", position)
        if (position := self._nearest(call, named, rule, signature)) is not None:
            return Match("near", position)
        return None if rule.stub is None else Match("stub")

    def _own(self, call: Call, positions: list[int]) -> list[int]:
        """Another agent's calls count only where this one made none. It may have been renamed, or share the tool."""
        return [at for at in positions if self._recorded[at].agent == call.agent] or positions

    def _unused(self, positions: Sequence[int]) -> list[int]:
        return [at for at in positions if at not in self._used]

    def _next(self, positions: Sequence[int]) -> int:
        """A call that is made more often than it was gets its last answer again."""
        return next(iter(self._unused(positions)), positions[-1])

    def _same_result(self, positions: Sequence[int]) -> bool:
        results = {self._recorded[at].result_hash for at in positions}
        return len(results) == 1 and None not in results

    def _in_its_place(self, call: Call, positions: list[int], rule: Rule, signature: Signature) -> int | None:
        """Within a conversation the order decides. Between calls that ran side by side, only their wording can."""
        if not positions:
            return None
        recorded = self._recorded
        scores = {at: sum(closeness(call, recorded[at], name, signature) for name in rule.ignore) for at in positions}

        def closest(among: Sequence[int]) -> int:
            best = max(scores[at] for at in among)
            return self._next([at for at in among if scores[at] == best])

        if rule.ignore and len({recorded[at].branch for at in positions}) > 1:
            if not any(scores.values()) and not self._same_result(positions):
                return None
            branch = recorded[closest(positions)].branch
            positions = [at for at in positions if recorded[at].branch == branch]
        reached = max((recorded[at].turn for at in positions if at in self._used), default=0)
        positions = [at for at in positions if recorded[at].turn >= reached]
        turn = recorded[self._next(positions)].turn
        return closest([at for at in self._unused(positions) or positions if recorded[at].turn == turn])

    def _nearest(self, call: Call, named: list[int], rule: Rule, signature: Signature) -> int | None:
        scores = {
            at: score
            for at in (named if rule.near else ())
            if alike(call, self._recorded[at], signature, [*rule.ignore, *rule.near], rule.fold)
            if (score := min(closeness(call, self._recorded[at], name, signature) for name in rule.near))
        }
        if not (own := self._own(call, list(scores))):
            return None
        best = max(scores[at] for at in own)
        return self._next([at for at in own if scores[at] == best])
