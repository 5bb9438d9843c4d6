"""How a replay's tool calls left its baseline's, and which rule would answer a call that history could not."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

from tracegrad_pipeline.model.session import ToolCall, Trace
from tracegrad_pipeline.model.verdict import Remedy
from tracegrad_pipeline.rules.tools.answers import AnswerRules
from tracegrad_pipeline.rules.tools.kinds import effect_of, text_kind
from tracegrad_pipeline.shared.arguments import Signature, folded_hash
from tracegrad_pipeline.shared.tool_matching import closeness


def _turns(trace: Trace) -> list[list[ToolCall]]:
    turns: dict[int, list[ToolCall]] = {}
    for call in trace.tool_calls:
        turns.setdefault(call.turn, []).append(call)
    return list(turns.values())


def differing_arguments(call: ToolCall, other: ToolCall) -> list[str]:
    # An imported call holds what the model wrote, without the defaults.
    options = [
        sorted(name for name in ours.keys() | theirs.keys() if ours.get(name, ...) != theirs.get(name, ...))
        for ours in (call.arguments, call.asked)
        for theirs in (other.arguments, other.asked)
        if ours is not None and theirs is not None
    ]
    return min(options, key=len)


def _unmatched(
    calls: Sequence[ToolCall], others: Sequence[ToolCall], same: Callable[[ToolCall, ToolCall], bool]
) -> list[ToolCall]:
    return [call for call in calls if not any(same(call, other) for other in others)]


def first_departure(baseline: Trace, result: Trace, answer_rules: AnswerRules) -> str | None:
    """Such as "issue_refund → escalate_to_human". It names tools and arguments, and holds no value."""
    for before, after in zip_longest(_turns(baseline), _turns(result), fillvalue=list[ToolCall]()):
        gone, new = _unmatched(before, after, answer_rules.same), _unmatched(after, before, answer_rules.same)
        if not new and (not gone or result.error):
            continue
        for call in new:
            if like := next((each for each in gone if each.name == call.name), None):
                return f"{call.name} → {call.name} with another {', '.join(differing_arguments(call, like))}"
        sides = (gone, new) if gone and new else (before, after)
        return " → ".join(" + ".join(sorted({call.name for call in calls})) or "answer" for calls in sides)
    return None


def nearest_call(call: ToolCall, baseline: Trace) -> ToolCall | None:
    def distance(other: ToolCall) -> tuple[int, float, int]:
        names = differing_arguments(call, other)
        unlike = [name for name in names if not _folds(call, other, name)]
        return len(unlike), -sum(closeness(call, other, name, Signature()) for name in unlike), len(names)

    return min((each for each in baseline.tool_calls if each.name == call.name), key=distance, default=None)


def _folds(call: ToolCall, other: ToolCall, name: str) -> bool:
    return folded_hash(call.arguments.get(name)) == folded_hash(other.arguments.get(name)) and name in other.arguments


def remedy(call: ToolCall, baseline: Trace) -> Remedy | None:
    """None where no rule could answer truly, as for another id, another subject, or a call that failed or was cut."""
    nearest, sessions = nearest_call(call, baseline), [baseline.session_id]
    if nearest is None:
        return Remedy(tool=call.name, stub=True, sessions=sessions)
    names = differing_arguments(call, nearest)
    if not names or not nearest.result_hash:
        return None
    fold = [name for name in names if _folds(call, nearest, name)]
    kinds = {
        name: text_kind(name, [call.arguments.get(name), nearest.arguments.get(name)])
        for name in names
        if name not in fold
    }
    ignore = [name for name, kind in kinds.items() if kind == "comment"]
    rest = [name for name in kinds if name not in ignore]
    if rest and effect_of(call.name) in ("acts", "may_act") and "query" not in kinds.values():
        return Remedy(tool=call.name, stub=True, sessions=sessions)
    if all(kinds[name] and closeness(call, nearest, name, Signature()) for name in rest):
        return Remedy(tool=call.name, fold=fold, ignore=ignore, near=rest, sessions=sessions)
    return None
