"""Did this replay differ from its baseline in the system prompt alone?

Each rule returns the detail of its divergence, or None. A session takes the first that applies.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tracegrad_pipeline.model.session import ModelCall, Trace
from tracegrad_pipeline.model.trial import Replay
from tracegrad_pipeline.model.verdict import Divergence, DivergenceKind, ReplayFailure
from tracegrad_pipeline.rules.history import served_calls
from tracegrad_pipeline.text import counted, listing


@dataclass(frozen=True)
class Expectation:
    baseline_prompt_hash: str
    sent_prompt_hash: str
    conflicting_calls: frozenset[str]


Rule = Callable[[Trace, Trace, Expectation], str | None]


def ran_under_another_prompt(baseline: Trace, baseline_prompt_hash: str) -> bool:
    return any(call.prompt_hash not in (None, baseline_prompt_hash) for call in baseline.root_calls)


def unreadable(trace: Trace) -> str | None:
    """Why this recording cannot show which prompts were sent."""
    if trace.truncated:
        return "recording is truncated; raise the adapter's capture limits"
    if not trace.root_calls or any(call.prompt_hash is None for call in trace.root_calls):
        return "root system prompt cannot be read from its model calls"
    return None


def _live_tool_call(_: Trace, result: Trace, __: Expectation) -> str | None:
    live = [call.shown for call in result.tool_calls if call.outcome == "ran"]
    return f"{listing(live)} ran for real during the replay" if live else None


def _history_miss(baseline: Trace, result: Trace, _: Expectation) -> str | None:
    for call in result.tool_calls:
        # An interrupted lookup that ended the run is a crash; one that the agent survived is a miss.
        if call.outcome == "missed" or (call.outcome == "interrupted" and result.error is None):
            own = [recorded for recorded in baseline.tool_calls if recorded.key == call.key]
            if failure := next((recorded.error for recorded in own if recorded.error), None):
                return f"{call.shown} has no result to serve: the baseline's own call failed ({failure})"
            if any(recorded.result_hash is None for recorded in own):
                return f"{call.shown} cannot be served: the adapter redacted or cut the baseline's call"
            if own or call.outcome == "interrupted":
                return f"{call.shown} could not be served from history: {call.error}"
            return f"{call.shown} was never recorded in this cohort"
    return None


def _baseline_prompt_mismatch(baseline: Trace, _: Trace, expected: Expectation) -> str | None:
    if ran_under_another_prompt(baseline, expected.baseline_prompt_hash):
        return "the session ran under another system prompt than this run's baseline (older, or per session)"
    return None


def _override_scope(baseline: Trace, result: Trace, expected: Expectation) -> str | None:
    for side, trace in (("baseline", baseline), ("replay", result)):
        if reason := unreadable(trace):
            return f"the {side}'s {reason}"
    for call in result.model_calls:
        if call.root and call.prompt_hash != expected.sent_prompt_hash:
            return f"root call {call.path} lacks the candidate; the agent ignored the override, or altered it"
        if not call.root and (change := _nested_prompt_change(call, baseline, expected)):
            return f"nested call {call.path} {change}"
    return None


def _nested_prompt_change(call: ModelCall, baseline: Trace, expected: Expectation) -> str | None:
    counterparts = {each.prompt_hash for each in baseline.model_calls if each.path == call.path}
    if call.prompt_hash is None:
        return "has a prompt that cannot be read, so it may have received the candidate"
    if call.prompt_hash in counterparts:
        return None
    if call.prompt_hash == expected.sent_prompt_hash:
        return "received the candidate instead of its own prompt"
    return "ran under another prompt than in the baseline" if counterparts else None


def _input_divergence(baseline: Trace, result: Trace, _: Expectation) -> str | None:
    if baseline.messages_hash is None or result.messages_hash is None:
        return "the first model call's messages were not recorded whole"
    if baseline.messages_hash == result.messages_hash:
        return None
    if result.message_count < baseline.message_count:
        return (
            f"the baseline began with {counted(baseline.message_count, 'message')} and the replay with "
            f"{result.message_count}: the conversation is not in the session's inputs"
        )
    return "the first model call's messages differ from the baseline's: a date, retrieval or other state moved"


def _model_divergence(baseline: Trace, result: Trace, _: Expectation) -> str | None:
    aspects: dict[str, Callable[[ModelCall], str | None]] = {
        "asked for": lambda call: call.requested_model,
        "was served by": lambda call: call.model,
        "used the provider": lambda call: call.provider,
        "used the params": lambda call: call.params,
    }
    for aspect, read in aspects.items():
        before, after = ({value for call in t.root_calls if (value := read(call))} for t in (baseline, result))
        # Fewer calls may use fewer of the baseline's models, but never none or a new one.
        if after - before or (before and not after):
            return f"the replay {aspect} {listing(after)}; the baseline {listing(before)}"
    return None


def _history_crossover(baseline: Trace, result: Trace, expected: Expectation) -> str | None:
    for call, own in served_calls(baseline, result):
        if call.result_hash is None:
            return f"{call.shown} was served a result that was not recorded whole"
        if own is not None and own.result_hash != call.result_hash:
            return f"{call.shown} was served another result than the baseline got; history keeps one per call"
        if own is None and not call.arguments:
            return f"{call.shown} takes no arguments and was served another session's result"
        if own is None and call.key in expected.conflicting_calls:
            return f"{call.shown} was served one of several results that other sessions got"
    return None


_EVEN_IF_FAILED: dict[DivergenceKind, Rule] = {
    "LIVE_TOOL_CALL": _live_tool_call,
    "TOOL_HISTORY_MISS": _history_miss,
}
_ONCE_FINISHED: dict[DivergenceKind, Rule] = {
    "BASELINE_PROMPT_MISMATCH": _baseline_prompt_mismatch,
    "OVERRIDE_SCOPE_DIVERGENCE": _override_scope,
    "INPUT_DIVERGENCE": _input_divergence,
    "MODEL_DIVERGENCE": _model_divergence,
    "TOOL_HISTORY_CROSSOVER": _history_crossover,
}


def obstacle(baseline: Trace, replay: Replay, expected: Expectation) -> Divergence | ReplayFailure | None:
    """What keeps this pair from being compared, scores aside."""
    result = replay.result
    finished = result is not None and result.finished and result.error is None and replay.status != "failed"
    if result is not None:
        for kind, rule in (_EVEN_IF_FAILED | _ONCE_FINISHED if finished else _EVEN_IF_FAILED).items():
            if detail := rule(baseline, result, expected):
                return Divergence(session_id=baseline.session_id, number=baseline.number, kind=kind, detail=detail)
    if finished and replay.status != "canceled":
        return None
    unexplained = "cancelled, or expired before it started" if replay.status == "canceled" else "no result session"
    error = (result and result.error) or replay.error or unexplained
    return ReplayFailure(session_id=baseline.session_id, number=baseline.number, error=error)
