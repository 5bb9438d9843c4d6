"""What a change makes of each recorded prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.change import Change, Edit, Text
from tracegrad_pipeline.model.session import Trace, whole_prompt
from tracegrad_pipeline.rules.patterns import Matcher

PromptParts = Callable[[str], list[str]]
"""From a prompt's hash to its parts."""


@dataclass(frozen=True)
class Rewritten:
    before: list[str]
    after: list[str]
    landed: frozenset[int]
    """The positions of the edits that matched."""


class Rewriter:
    def __init__(self, change: Change, parts: PromptParts, *, literal: bool = False) -> None:
        self.change, self.parts = change, parts
        self._matchers = [Matcher(edit, literal=literal) for edit in change.edits]

    def rewrite(self, prompt_hash: str) -> Rewritten:
        """Raises `CannotFill`."""
        before = after = self.parts(prompt_hash)
        landed = set()
        for position, matcher in enumerate(self._matchers):
            made = [matcher.apply(part) for part in after]
            if any(part is not None for part in made):
                after = [old if new is None else new for old, new in zip(after, made, strict=True)]
            elif len(after) > 1 and (whole := matcher.apply(whole_prompt(after))) is not None:
                after = [whole]
            else:
                continue
            landed.add(position)
        return Rewritten(before, after, frozenset(landed))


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
        weights = {text: Matcher(Edit(before=text, after=text)).matched_weight(prompt) for text in texts}
        return max(texts, key=weights.__getitem__) if any(weights.values()) else None


def versions_of(candidate: Change, baseline: Change) -> list[Versions]:
    applied = {edit.before: edit.after for edit in baseline.edits}
    return [Versions(edit.before, applied.get(edit.before, edit.before), edit.after) for edit in candidate.edits]


def distinct_prompts(traces: Sequence[Trace]) -> list[str]:
    return list(dict.fromkeys(call.prompt_hash for trace in traces for call in trace.model_calls if call.prompt_hash))
