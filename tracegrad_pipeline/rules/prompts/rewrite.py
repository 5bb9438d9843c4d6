"""What a change makes of each recorded prompt."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.change import Change, Text
from tracegrad_pipeline.model.session import Trace, whole_prompt
from tracegrad_pipeline.rules.prompts.patterns import Matcher, finder

PromptParts = Callable[[str], list[str]]
"""From a prompt's hash to its parts."""
_PRIVATE_USE = 0xF0000


@dataclass(frozen=True)
class Rewritten:
    before: list[str]
    after: list[str]
    landed: frozenset[int]
    """The positions of the edits that matched."""


class _Seals:
    """Stands in for text that has been written, so that no other edit can match it. Kitaru stores no NUL."""

    def __init__(self) -> None:
        self._seals: dict[str, str] = {}

    def seal(self, text: str) -> str:
        # A match is judged by whether its values span lines.
        line_end = "\n" * ("\n" in text)
        return text and self._seals.setdefault(text, f"\0{chr(_PRIVATE_USE + len(self._seals))}{line_end}\0")

    def opened(self, text: str) -> str:
        for written, seal in self._seals.items():
            text = text.replace(seal, written)
        return text


def holding_an_edit(change: Change, strings: Iterable[Text]) -> list[Text]:
    """Those that hold an edited string, and are not one."""
    edited = {edit.before.pieces: finder(edit.before) for edit in change.edits}
    return [
        text
        for text in strings
        if text.pieces not in edited and any(each.matched_weight(str(text)) for each in edited.values())
    ]


class Rewriter:
    def __init__(self, change: Change, parts: PromptParts, *, literal: bool = False) -> None:
        self.change, self.parts = change, parts
        # An edit's own result is among what stays, or a session that ran under it would get the edit twice.
        staying = holding_an_edit(change, [*change.kept, *(edit.after for edit in change.edits)])
        self._matchers = [*(Matcher(edit, literal=literal) for edit in change.edits), *map(finder, staying)]

    def _longest_first(self, parts: Sequence[str]) -> list[int]:
        """Where one string is part of another, a prompt that holds both was made from the longer."""
        if len(self._matchers) < 2:
            return list(range(len(self._matchers)))
        weights = [
            each.matched_weight(whole_prompt(parts)) or max(map(each.matched_weight, parts), default=0)
            for each in self._matchers
        ]
        return sorted(filter(weights.__getitem__, range(len(weights))), key=lambda position: -weights[position])

    def rewrite(self, prompt_hash: str) -> Rewritten:
        """Every edit is made in the recorded text, and none in another's result. Raises `CannotFill`."""
        before = after = self.parts(prompt_hash)
        landed, seals = set(), _Seals()
        for position in self._longest_first(before):
            matcher = self._matchers[position]
            made = [matcher.apply(part, seals.seal) for part in after]
            if any(part is not None for part in made):
                after = [old if new is None else new for old, new in zip(after, made, strict=True)]
            elif len(after) != 1 and (whole := matcher.apply(whole_prompt(after), seals.seal)) is not None:
                after = [whole]
            else:
                continue
            landed.add(position)
        return Rewritten(before, list(map(seals.opened, after)), frozenset(landed & set(range(len(self.change.edits)))))


def override_for(trace: Trace, rewrite: Callable[[str], Rewritten]) -> str | None:
    """The one system prompt that makes Kitaru's own adapter send what is wanted, if there is one."""
    roots = {call.prompt_hash for call in trace.root_calls}
    others = {call.prompt_hash for call in trace.model_calls if not call.root and call.prompt_hash}
    if len(roots) != 1 or {"instructions", "whole_graph"} & set(trace.traits):
        return None
    if any((each := rewrite(other)).after != each.before for other in others):
        return None
    root = rewrite(roots.pop() or "")
    # LangGraph's override replaces the first block, and middleware appends the rest again.
    kept = root.before[1:] if trace.framework == "langgraph" else []
    return root.after[0] if root.after and root.after[1:] == kept else None


@dataclass(frozen=True)
class Versions:
    """One string as the cohort recorded it, as the baseline has it, and as the candidate has it."""

    recorded: Text
    baseline: Text
    candidate: Text

    def furthest_match(self, prompt: str) -> Text | None:
        """Which version a prompt holds. When one is part of another, that is the longer."""
        texts = (self.recorded, self.baseline, self.candidate)
        weights = {text: finder(text).matched_weight(prompt) for text in texts}
        return max(texts, key=weights.__getitem__) if any(weights.values()) else None


def versions_of(candidate: Change, baseline: Change) -> list[Versions]:
    applied = {edit.before: edit.after for edit in baseline.edits}
    return [Versions(edit.before, applied.get(edit.before, edit.before), edit.after) for edit in candidate.edits]


def distinct_prompts(traces: Sequence[Trace]) -> list[str]:
    return list(dict.fromkeys(call.prompt_hash for trace in traces for call in trace.model_calls if call.prompt_hash))
