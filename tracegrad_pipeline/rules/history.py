"""What the cohort's recorded tool calls will answer during a replay."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tracegrad_pipeline.model.session import ToolCall, Trace


def conflicting_calls(baselines: Iterable[Trace]) -> frozenset[str]:
    """Keys of the calls that got more than one result. Kitaru serves the newest to every session."""
    results: defaultdict[str, set[str | None]] = defaultdict(set)
    for baseline in baselines:
        for call in baseline.tool_calls:
            if call.error is None:
                results[call.key].add(call.result_hash)
    return frozenset(key for key, hashes in results.items() if len(hashes) > 1)


def served_calls(baseline: Trace, result: Trace) -> Iterator[tuple[ToolCall, ToolCall | None]]:
    """Each call that history answered, with the baseline's call of the same turn, if it made one."""
    recorded: defaultdict[str, list[ToolCall]] = defaultdict(list)
    for call in baseline.tool_calls:
        recorded[call.key].append(call)
    turns: Counter[str] = Counter()
    for call in result.tool_calls:
        if call.outcome == "served":
            own = recorded[call.key]
            yield call, own[min(turns[call.key], len(own) - 1)] if own else None
            turns[call.key] += 1


def borrowed_calls(baseline: Trace, result: Trace) -> int:
    return sum(own is None for _, own in served_calls(baseline, result))
