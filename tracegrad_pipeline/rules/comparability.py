"""Did this replay differ from its recording in the change alone?

Each rule returns the detail of its divergence, or None. A session takes the first that applies.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tracegrad_pipeline.model.assessment import Exclusion, Need
from tracegrad_pipeline.model.change import Change
from tracegrad_pipeline.model.messages import CAUSES, import_to_change
from tracegrad_pipeline.model.session import ModelCall, ToolCall, Trace
from tracegrad_pipeline.model.trial import STOPPED_IN_TIME, Replay
from tracegrad_pipeline.model.verdict import DivergenceKind
from tracegrad_pipeline.rules.behaviour import differing_arguments, nearest_call
from tracegrad_pipeline.rules.model_names import was_used
from tracegrad_pipeline.rules.tools.answers import AnswerRules, ExpectedAnswer
from tracegrad_pipeline.text import counted, first_difference, listing, one_line

_EXCLUDED_AS: dict[Exclusion, DivergenceKind] = {
    "another_prompt": "BASELINE_PROMPT_MISMATCH",
    "unfillable": "BASELINE_PROMPT_MISMATCH",
    "not_reached": "NOT_REACHED",
    "turned_away": "NOT_REACHED",
    "provider_error": "BASELINE_FAILED",
    "interrupted": "BASELINE_FAILED",
    "unreadable": "OVERRIDE_SCOPE_DIVERGENCE",
    "beyond_an_import": "INPUT_DIVERGENCE",
    "no_extension": "INPUT_DIVERGENCE",
    "redacted": "INPUT_DIVERGENCE",
    "remote_conversation": "INPUT_DIVERGENCE",
}


@dataclass(frozen=True)
class Obstacle:
    kind: DivergenceKind | None
    """None when the replay failed."""
    detail: str


@dataclass(frozen=True)
class Expectation:
    """What one trial's replays should show."""

    change: Change
    sent: Mapping[str, str]
    excluded: Mapping[str, Exclusion] = field(default_factory=dict)
    needs: Mapping[str, Need] = field(default_factory=dict)
    answer_rules: AnswerRules = field(default_factory=AnswerRules)
    holds_another_version: Callable[[str], bool] = lambda prompt_hash: False
    """Whether a prompt that the recording lacks has an edited string in a version that this trial does not send."""


@dataclass(frozen=True)
class Pair:
    baseline: Trace
    result: Trace
    expected: Expectation
    own_history: bool

    @property
    def answer_rules(self) -> AnswerRules:
        """An experiment run knows no tool rules."""
        given = self.expected.answer_rules
        return given if self.own_history else AnswerRules(unordered=given.unordered)

    @cached_property
    def served(self) -> list[ExpectedAnswer]:
        return list(self.answer_rules.served(self.baseline, self.result))

    def counterparts(self, call: ModelCall) -> list[ModelCall]:
        """An import names no agents, so there only the main one is known."""
        if self.baseline.imported:
            return self.baseline.root_calls if call.root else []
        return [each for each in self.baseline.model_calls if each.speaker == call.speaker]


def exclusion(baseline: Trace, cause: Exclusion) -> Obstacle:
    error = f" ({baseline.error})" if cause == "provider_error" else ""
    return Obstacle(_EXCLUDED_AS[cause], f"the session {CAUSES[cause]}{error}")


def live_tools(result: Trace) -> str | None:
    live = [call.shown for call in result.live_calls]
    return f"{listing(live)} ran for real during the replay" if live else None


def missed_calls(pair: Pair) -> list[ToolCall]:
    """Those that got no answer, or another than today's rules give."""
    result = pair.result
    # An interrupted lookup that ended the run is a crash; one that the agent survived is a miss.
    missed = [
        call
        for call in result.tool_calls
        if call.outcome == "missed" or (call.outcome == "interrupted" and result.error is None)
    ]
    return missed + [
        each.call
        for each in (pair.served if pair.own_history else ())
        if each.source is None or (each.assisted and each.result_hash != each.call.result_hash)
    ]


def unrecorded_calls(pair: Pair) -> list[ToolCall]:
    """Those that a tool rule might answer: the missed ones, and those that another session's recording answered."""
    return missed_calls(pair) + [each.call for each in pair.served if each.source is None and not pair.own_history]


def _history_miss(pair: Pair) -> str | None:
    for call in missed_calls(pair):
        _, source, own, _ = pair.expected.answer_rules.answer(call, pair.baseline)
        if own and own.error:
            return f"{call.shown} has no result to serve: the baseline's own call failed ({own.error})"
        if own and own.result_hash is None:
            return f"{call.shown} cannot be served: the adapter redacted or cut the baseline's call"
        if source and call.outcome == "served":
            advice = "" if pair.result.stamp or source == "stub" else f". {import_to_change(pair.result.framework)}"
            return f"{call.shown} got another answer than today's tool rules give it{advice}".rstrip(". ")
        if source == "exact" or call.outcome == "interrupted":
            return f"{call.shown} could not be served from history: {call.error}"
        near = nearest_call(call, pair.baseline)
        hint = near and f"; nearest is {near.shown}, with another {', '.join(differing_arguments(call, near))}"
        return f"{call.shown} was never recorded in this {'session' if pair.own_history else 'cohort'}{hint or ''}"
    return None


def _wrong_prompt(call: ModelCall, pair: Pair) -> str | None:
    expected, counterparts = pair.expected, pair.counterparts(call)
    if call.prompt_hash is None:
        return "has a prompt that cannot be read, so it may have received the candidate"
    if any(expected.sent.get(each.prompt_hash or "") == call.prompt_hash for each in counterparts):
        return None
    main = {expected.sent.get(each.prompt_hash or "") for each in pair.baseline.root_calls}
    # In an import, nothing tells a later turn of the main agent from another agent's.
    if not call.root and call.prompt_hash in main and not (pair.baseline.imported and pair.result.stamp):
        return "received the candidate instead of its own prompt"
    # A prompt that quotes an earlier answer must follow the replay's answer, and not the recording's.
    follows_the_replay = call.quotes and any(each.quotes for each in counterparts)
    if (counterparts and not follows_the_replay) or expected.holds_another_version(call.prompt_hash):
        if not call.root or not expected.change.edits:
            return "ran under another prompt than in the baseline"
        return "lacks the candidate; the agent ignored the override, or altered it"
    return None


def override_scope(pair: Pair) -> str | None:
    result, change = pair.result, pair.expected.change
    if result.truncated:
        return "the replay's recording is truncated; raise the adapter's capture limits"
    if "unreadable" in result.flaws or not result.model_calls:
        return "the replay's root system prompt cannot be read from its model calls"
    if change.agent_version_id:
        # The version's prompts are part of what is tried.
        return None if result.agent_version_id == change.agent_version_id else "it ran under another agent version"
    advice = "" if result.stamp else f" {import_to_change(result.framework)}".rstrip()
    if change.edits and "instructions" in pair.baseline.traits and result.stamp is None:
        return f"nothing shows that the model was not also sent the old `instructions`.{advice}"
    for call in result.model_calls:
        if problem := _wrong_prompt(call, pair):
            return f"{'root' if call.root else 'nested'} call {call.speaker or 'of the agent'} {problem}.{advice}"
    return None


def _message_difference(baseline: Trace, result: Trace) -> str:
    ours, theirs = ({message.hash for message in trace.messages} for trace in (result, baseline))
    gone = [message for message in baseline.messages if message.hash not in ours]
    new = [message for message in result.messages if message.hash not in theirs]
    if gone and new and len(baseline.messages) == len(result.messages):
        if gone[0].excerpt == new[0].excerpt:
            return f"a {new[0].role} message differs beyond its first {len(new[0].excerpt):,} characters"
        before, after = first_difference(gone[0].excerpt, new[0].excerpt)
        return f'a {new[0].role} message was "{before}" and became "{after}"'
    if gone:
        return f'the replay lacks {counted(len(gone), "message")}, such as "{one_line(gone[0].excerpt, 80)}"'
    if new:
        return f'the replay has {counted(len(new), "more message")}, such as "{one_line(new[0].excerpt, 80)}"'
    return "it was shown other tool results, or the same messages in another order"


def first_input(pair: Pair) -> str | None:
    baseline, result = pair.baseline, pair.result
    if "redacted" in result.flaws:
        return f"the session {CAUSES['redacted']}"
    # An import is in another format, so only its words can be checked. Its baseline side is a replay too.
    if baseline.imported:
        sent = {message.hash for message in result.messages}
        lost = [each for each in baseline.messages if result.stamp and each.role == "user" and each.hash not in sent]
        return f'the replay was not sent the imported message "{one_line(lost[0].excerpt, 80)}"' if lost else None
    tools = [
        set(each.stamp.first_tools) for each in (baseline, result) if each.stamp and each.stamp.first_tools is not None
    ]
    if len(tools) == 2 and tools[0] != tools[1] and not pair.expected.change.agent_version_id:
        return f"the model was not offered the same tools: they differ in {listing(tools[0] ^ tools[1])}"
    before, after = baseline.root_calls[0], result.root_calls[0]
    if before.inputs_hash is None or after.inputs_hash is None:
        return "the first model call's messages were not recorded whole"
    earlier = baseline.model_calls[: baseline.model_calls.index(before)]
    led_up_alike = [call.said_hash for call in earlier] == [
        call.said_hash for call in result.model_calls[: len(earlier)]
    ]
    if before.inputs_hash == after.inputs_hash or not led_up_alike:
        return None
    if cause := next((trait for trait in ("conversation", "media") if trait in baseline.traits), None):
        return f"the session {CAUSES[cause]}: {_message_difference(baseline, result)}"
    return f"the first model call was sent other messages: {_message_difference(baseline, result)}"


def _later_inputs(pair: Pair) -> str | None:
    """For as long as the model says what it said before, it must be shown what it was shown before."""
    baseline, result = pair.baseline, pair.result
    for served, _, own, _ in pair.served:
        if own and own.seen_hash and served.seen_hash not in (None, own.seen_hash):
            return f"the model was shown another result of {served.shown} than before; the adapter cannot rebuild it"
    if baseline.imported or pair.expected.change.agent_version_id:
        return None
    shown = {(call.speaker, call.inputs_hash) for call in baseline.model_calls}
    exchanges = {(call.speaker, call.inputs_hash, call.said_hash) for call in baseline.model_calls}
    for position, call in enumerate(result.model_calls[: len(baseline.model_calls)], 1):
        if (call.speaker, call.inputs_hash) not in shown and pair.counterparts(call):
            return f"model call {position} was sent other messages: {_message_difference(baseline, result)}"
        if (call.speaker, call.inputs_hash, call.said_hash) not in exchanges:
            break
    return None


def _model_divergence(pair: Pair) -> str | None:
    baseline, result, change = pair.baseline, pair.result, pair.expected.change
    if change.agent_version_id:
        return None
    aspects: dict[str, Callable[[ModelCall], str | None]] = {"used the params": lambda call: call.params}
    if change.model:
        served = [call for call in result.root_calls if call.model]
        if not (
            served
            and all(was_used(change.model, call, {each.model for each in baseline.root_calls}) for call in served)
        ):
            return (
                f"{change.model} was not used: the replay was served by {listing(call.model or '' for call in served)}"
            )
    else:
        aspects |= {
            "asked for": lambda call: call.requested_model,
            "was served by": lambda call: call.model,
            "used the provider": lambda call: call.provider,
        }
    speakers = dict.fromkeys(call.speaker for call in result.model_calls) if not baseline.imported else {}
    for speaker in speakers:
        sides = [[call for call in trace.model_calls if call.speaker == speaker] for trace in (baseline, result)]
        for aspect, read in aspects.items() if sides[0] else ():
            before, after = ([value for call in calls if (value := read(call))] for calls in sides)
            # With a fallback model, which call it served matters: above all the last, which gives the answer.
            if before[-1:] != after[-1:] or before[: len(after)] != after[: len(before)] or set(after) - set(before):
                return f"the replay {aspect} {_sequence(after)}; the baseline {_sequence(before)}"
    return None


def _sequence(values: list[str]) -> str:
    return " then ".join(value for index, value in enumerate(values) if values[index - 1 : index] != [value]) or "none"


def _history_crossover(pair: Pair) -> str | None:
    for call, _, own, _ in pair.served:
        if call.result_hash is None and not (own and own.error and call.error):
            return f"{call.shown} was served a result that was not recorded whole"
        if own is not None and own.result_hash != call.result_hash:
            return f"{call.shown} was served another result than the baseline got; history keeps one per call"
        # Equal arguments prove nothing: a tool may know its user from elsewhere.
        if own is None and not pair.own_history:
            return f"{call.shown} was never recorded in this session, and was served another session's result"
    return None


_ONCE_ANSWERED: list[tuple[DivergenceKind, Callable[[Pair], str | None]]] = [
    ("OVERRIDE_SCOPE_DIVERGENCE", override_scope),
    ("INPUT_DIVERGENCE", first_input),
    ("MODEL_DIVERGENCE", _model_divergence),
    ("TOOL_HISTORY_CROSSOVER", _history_crossover),
    ("INPUT_DIVERGENCE", _later_inputs),
]


def _failure(baseline: Trace, replay: Replay, expected: Expectation) -> Obstacle:
    result = replay.result
    error = (result and result.error) or replay.error
    if not replay.refused:
        return Obstacle(
            None, error or ("cancelled, or expired before it started" if replay.void else "no result session")
        )
    if STOPPED_IN_TIME in (error or ""):
        return Obstacle(None, (error or "").partition(STOPPED_IN_TIME)[2].strip())
    advice = import_to_change((result and result.framework) or baseline.framework)
    if replay.needs_extension and (need := expected.needs.get(baseline.session_id)):
        return Obstacle("NEEDS_TRACEGRAD_AGENT", f"the session {CAUSES[need]}. {advice}")
    return Obstacle(None, f"{error}. {advice}")


def obstacle(baseline: Trace, replay: Replay, expected: Expectation) -> Obstacle | None:
    """What keeps this replay from being compared, scores aside."""
    result = replay.result
    if result is None:
        return _failure(baseline, replay, expected)
    pair = Pair(baseline, result, expected, own_history=replay.run_id is None)
    if detail := live_tools(result):
        return Obstacle("LIVE_TOOL_CALL", detail)
    if detail := _history_miss(pair):
        return Obstacle("TOOL_HISTORY_MISS", detail)
    if (replay.answered or replay.refused) and (cause := expected.excluded.get(baseline.session_id)):
        return exclusion(baseline, cause)
    if not replay.answered:
        return _failure(baseline, replay, expected)
    return next((Obstacle(kind, detail) for kind, rule in _ONCE_ANSWERED if (detail := rule(pair))), None)


def assisted_calls(baseline: Trace, replay: Replay, expected: Expectation) -> list[ExpectedAnswer]:
    if replay.result is None or replay.run_id or not expected.answer_rules.rules:
        return []
    return [each for each in expected.answer_rules.served(baseline, replay.result) if each.assisted]


def fixable(baseline: Trace, replay: Replay, found: Obstacle, expected: Expectation) -> bool:
    """Whether the session's own history, today's tool rules or tracegrad-agent would get past this divergence."""
    result, answer_rules = replay.result, expected.answer_rules
    if result is None:
        return False

    def has_an_answer(call: ToolCall) -> bool:
        found = answer_rules.answer(call, baseline)
        return found.result_hash is not None or bool(found.recorded and found.recorded.error and result.stamp)

    unanswered = unrecorded_calls(Pair(baseline, result, expected, replay.run_id is None))
    if found.kind == "TOOL_HISTORY_MISS" or (found.kind == "TOOL_HISTORY_CROSSOVER" and unanswered):
        return all(map(has_an_answer, unanswered))
    shared_history = replay.run_id is not None
    if found.kind == "OVERRIDE_SCOPE_DIVERGENCE":
        return shared_history or result.stamp is None
    needs_its_own = found.kind == "INPUT_DIVERGENCE" and baseline.session_id in expected.needs
    return shared_history and (found.kind == "TOOL_HISTORY_CROSSOVER" or needs_its_own)


def unlike_baseline_replay(baseline: Trace, result: Trace, expected: Expectation) -> Obstacle | None:
    """For an import, the checks that its own format did not allow, made against the baseline's replay."""
    pair = Pair(baseline, result, expected, own_history=True)
    rules = [(kind, rule) for kind, rule in _ONCE_ANSWERED if rule in (first_input, _model_divergence)]
    return next((Obstacle(kind, detail) for kind, rule in rules if (detail := rule(pair))), None)
