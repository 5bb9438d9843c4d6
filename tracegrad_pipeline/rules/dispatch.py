"""What a trial sends for one session, or for a whole cohort at once.

The brief is read by tracegrad-agent, which documents its fields in `tracegrad_agent.brief`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import JsonValue

from tracegrad_pipeline.model.assessment import CohortAssessment
from tracegrad_pipeline.model.change import Edit, Text
from tracegrad_pipeline.model.session import RecordedCall, Recording, ToolCall, Trace, all_steps
from tracegrad_pipeline.model.trial import Dispatch, Side
from tracegrad_pipeline.rules.cohort import EXTENDED_FRAMEWORKS
from tracegrad_pipeline.rules.prompts.patterns import Matcher
from tracegrad_pipeline.rules.prompts.rewrite import Rewriter, Versions, distinct_prompts, holding_an_edit, override_for
from tracegrad_pipeline.rules.tools.answers import AnswerRules
from tracegrad_pipeline.rules.tools.static_cases import static_cases
from tracegrad_pipeline.shared.hashing import digest

BRIEF_VERSION = 1
_WITH_NEAR = 2
ANY_SPEAKER = "*"


def _trail(trace: Trace, position: int) -> str:
    """What led up to a model call. A recorded prompt is right for a replay's call only if that was the same."""
    if trace.framework == "langgraph":
        return digest(sorted(call.said_hash for call in trace.model_calls[:position]), 16)
    return digest(sorted(call.name for call in trace.tool_calls if call.turn <= position and call.outcome == "ran"), 16)


def prompts_for(traces: Sequence[Trace], sent: Mapping[str, list[str]], *, each_call: bool) -> dict[str, JsonValue]:
    """For each agent, the prompts of its calls in order. `sent` has the parts to send, by recorded hash."""
    positions = {prompt: position for position, prompt in enumerate(sent)}
    speakers: dict[str, list[JsonValue]] = {}
    for trace in traces:
        for position, call in enumerate(trace.model_calls):
            speaker = ANY_SPEAKER if trace.imported else call.speaker
            if (
                call.prompt_hash in positions
                and (call.root or not trace.imported)
                and (each_call or speaker not in speakers)
            ):
                trail = _trail(trace, position) if each_call and not trace.imported else None
                speakers.setdefault(speaker, []).append({"text": positions[call.prompt_hash], "after": trail})
    return {"texts": [list[JsonValue](parts) for parts in sent.values()], "speakers": dict(speakers)}


def script_of(calls: Sequence[RecordedCall]) -> list[JsonValue]:
    return [
        {
            "name": call.name,
            "arguments": call.arguments,
            "asked": call.asked,
            "agent": call.agent,
            "branch": call.branch,
            "turn": call.turn,
            "result_hash": call.result_hash,
            "result": call.result,
            "error": call.error,
            **call.hints,
        }
        for call in calls
    ]


@dataclass(frozen=True)
class Dispatcher:
    side: Side
    rewriter: Rewriter
    versions: Sequence[Versions]
    usable: Sequence[Trace]
    assessment: CohortAssessment
    answer_rules: AnswerRules
    framework: str | None

    def _literals(self, recorded: Text, version: Text) -> list[JsonValue] | None:
        matcher = Matcher(Edit(before=recorded, after=version), literal=True)
        parts = (part for prompt in distinct_prompts(self.usable) for part in self.rewriter.parts(prompt))
        pairs = matcher.replacements(next((part for part in parts if matcher.matched_weight(part)), ""))
        return None if pairs is None else [new for _, new in pairs]

    @cached_property
    def _rewrites(self) -> list[JsonValue]:
        """The worker's code may hold any version of an edited string, so each is listed."""
        rewrites: list[JsonValue] = []
        for each in self.versions:
            texts = dict.fromkeys([each.recorded, each.baseline, each.candidate])
            literals = {text: self._literals(each.recorded, text) for text in texts}
            if wanted := literals[each.candidate if self.side == "candidate" else each.baseline]:
                rewrites.append({"versions": [version for version in literals.values() if version], "wanted": wanted})
        for text in holding_an_edit(self.rewriter.change, self.rewriter.change.kept):
            same: JsonValue = [piece for piece in text.pieces if isinstance(piece, str)]
            rewrites.append({"versions": [same], "wanted": same})
        return rewrites

    @cached_property
    def _graph(self) -> dict[str, JsonValue]:
        """What any session shows of the graph, another's replay may come to."""
        steps = all_steps(step for trace in self.usable for step in trace.steps.items())
        signals = sorted({name for trace in self.usable for name in trace.signals})
        return {"steps": dict(steps), "signals": list(signals)} if steps or signals else {}

    def _brief(self, traces: Sequence[Trace], *, each_call: bool) -> dict[str, JsonValue]:
        change = self.rewriter.change
        # Another agent version's prompts are part of what is tried.
        recorded = [] if change.agent_version_id else distinct_prompts(traces)
        sent = {prompt: self.rewriter.rewrite(prompt).after for prompt in recorded}
        lines = {line for prompt in recorded for part in self.rewriter.parts(prompt) for line in part.splitlines()}
        if change.agent_version_id and self.framework == "openai-agents":
            # It is sent to no model, and only shows which of the agents the session began at.
            sent = {prompt: self.rewriter.parts(prompt) for prompt in distinct_prompts(traces)[:1]}
        asked_for = {call.requested_model for trace in traces for call in trace.root_calls if change.model}
        identities = list[JsonValue](
            sorted({trace.stamp.identity for trace in traces if trace.stamp and trace.stamp.identity})
        )
        return {
            "version": BRIEF_VERSION,
            "model": change.model,
            "replaces": list[JsonValue](sorted(filter(None, asked_for))),
            "was": list[JsonValue](
                sorted(lines - {line for parts in sent.values() for part in parts for line in part.splitlines()})
            ),
            **prompts_for([] if change.agent_version_id else traces, sent, each_call=each_call),
            **self._graph,
            # Left out when empty: runs are reused by what they were sent.
            **({"identities": identities} if identities else {}),
        }

    def _override(self, trace: Trace) -> str | None:
        return None if self.rewriter.change.agent_version_id else override_for(trace, self.rewriter.rewrite)

    @cached_property
    def for_a_run(self) -> Dispatch | None:
        if not self.assessment.uniform[self.side] or not self.usable:
            return None
        override, needs = self._override(self.usable[0]), bool(self.assessment.needs)
        briefed = (needs or override is None) and self.framework in EXTENDED_FRAMEWORKS
        return Dispatch(
            system_prompt=override,
            model=self.rewriter.change.model,
            needs_extension=needs,
            brief=self._brief(self.usable, each_call=False) if briefed else None,
            rewrites=self._rewrites if briefed else [],
        )

    def needs_recording(self, trace: Trace, *, again: bool) -> bool:
        """Whether the session must be read in full. Otherwise Kitaru's own history answers it."""
        special = trace.session_id in self.assessment.needs or trace.session_id in self.assessment.at_risk
        # Kitaru's history cannot tell which agent made a call.
        calls = {(call.agent, call.key) for call in trace.tool_calls}
        special |= len(calls) > len({key for _, key in calls})
        return bool(again or special or trace.imported or self.answer_rules.rules or self.answer_rules.unordered)

    def for_session(self, trace: Trace, recording: Recording | None, missed: Sequence[ToolCall]) -> Dispatch:
        needs, brief = trace.session_id in self.assessment.needs, self._brief([trace], each_call=True)
        if recording:
            rules: JsonValue = {tool: rule.model_dump() for tool, rule in self.answer_rules.rules.items()}
            brief |= {
                "opening": recording.opening,
                "calls": script_of(recording.calls),
                "rules": rules,
            }
            if any(rule.near for rule in self.answer_rules.rules.values()):
                brief["version"] = _WITH_NEAR
        static = (
            recording
            and not needs
            and static_cases(self.answer_rules, recording.calls, missed, imported=trace.imported)
        )
        extended = self.framework in EXTENDED_FRAMEWORKS
        return Dispatch(
            system_prompt=self._override(trace),
            model=self.rewriter.change.model,
            needs_extension=needs,
            brief=brief if extended else None,
            rewrites=self._rewrites if extended else [],
            static=static or {},
        )
