"""What a sample's replay is sent, and whether the replay shows that it was."""

from dataclasses import dataclass, replace
from functools import cached_property

from tracegrad_pipeline.model.assessment import CohortAssessment
from tracegrad_pipeline.model.change import Change
from tracegrad_pipeline.model.messages import CAUSES, import_to_change
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.session import Recording
from tracegrad_pipeline.model.trial import Dispatch, Replay, Side
from tracegrad_pipeline.rules.cohort import EXTENDED_FRAMEWORKS, Adapter, CohortAssessor
from tracegrad_pipeline.rules.comparability import Expectation, Pair, first_input, override_scope
from tracegrad_pipeline.rules.dispatch import ANY_SPEAKER, Dispatcher
from tracegrad_pipeline.rules.model_names import was_used
from tracegrad_pipeline.rules.prompts.rewrite import Rewriter, override_for, versions_of
from tracegrad_pipeline.rules.tools.answers import AnswerRules
from tracegrad_pipeline.shadow.batch import Batch, Prompt
from tracegrad_pipeline.text import listing, trimmed_hash

_PLACEHOLDER = "has structured output, of which Kitaru's adapter records only a placeholder"
_FLAWS = ("unreadable", "redacted", "remote_conversation")


def unconfirmed_model(result: Recording, model: str | None, recorded_model: str | None) -> str | None:
    served = [call for call in result.trace.root_calls if call.model]
    if model and not (served and all(was_used(model, call, (recorded_model or "").split("+")) for call in served)):
        actual = listing(call.model or "" for call in served)
        return f"the candidate model {model} was not used: the replay was served by {actual}"
    return None


@dataclass(frozen=True)
class SampleReplay:
    batch: Batch
    prompt: Prompt
    recording: Recording

    @cached_property
    def _rewriter(self) -> Rewriter:
        change = Change(edits=self.prompt.edits, kept=self.prompt.kept, model=self.batch.request.model)
        return Rewriter(change, self.recording.prompts.__getitem__, literal=True)

    @cached_property
    def _assessment(self) -> CohortAssessment:
        trace, parts = self.recording.trace, self._rewriter.parts
        sides: dict[Side, Rewriter] = {"candidate": self._rewriter, "baseline": Rewriter(Change(), parts)}
        assessor = CohortAssessor([trace], sides, parts, Adapter(trace.framework))
        return assessor.assessment(Options(), has_tool_rules=False)

    @property
    def _another_version(self) -> bool:
        recorded = self.recording.trace.agent_version_id
        return self.batch.request.agent is not None and recorded != self.batch.agent.id

    @property
    def _must_override(self) -> bool:
        """Otherwise the agent is expected to send the recorded prompt by itself."""
        return self.prompt.overridden or (self._another_version and bool(self.prompt.text.strip()))

    @property
    def _stands_alone(self) -> bool:
        """The system prompt is no edit of a recorded one: the agent had none, or the batch is of format 1."""
        return self.prompt.role == "system" and self.prompt.overridden and not self.prompt.edits

    @property
    def need(self) -> str | None:
        """Why only tracegrad-agent can replay it. Tools that run for real take away most of the reasons."""
        trace, request = self.recording.trace, self.batch.request
        shown = set(trace.traits)
        needs = shown & {"conversation", "media"}
        if request.tools == "recorded":
            needs |= shown & {"no_history", "whole_graph"}
        if request.model or self._must_override:
            needs |= shown & {"whole_graph"}
        if self._must_override and self.prompt.role == "system":
            needs |= shown & {"instructions"}
            if not (needs or self._stands_alone or override_for(trace, self._rewriter.rewrite)):
                return CAUSES["prompt_shape"]
        return CAUSES[min(needs)] if needs else _PLACEHOLDER if trace.opaque_output else None

    @property
    def obstacle(self) -> str | None:
        """Why the sample cannot be replayed, as far as that is known beforehand."""
        trace = self.recording.trace
        if flaw := next((each for each in _FLAWS if each in trace.flaws), None):
            return f"it {CAUSES[flaw]}"
        if self.need and (self.batch.extended is False or trace.framework not in EXTENDED_FRAMEWORKS):
            return f"it {self.need}. {import_to_change(trace.framework)}".rstrip(". ")
        return None

    @property
    def dispatch(self) -> Dispatch:
        trace, prompt, rewriter = self.recording.trace, self.prompt, self._rewriter
        if self._stands_alone:
            return Dispatch(system_prompt=prompt.text, model=self.batch.request.model)
        versions = versions_of(rewriter.change, Change())
        dispatcher = Dispatcher(
            "candidate", rewriter, versions, [trace], self._assessment, AnswerRules(), trace.framework
        )
        whole = dispatcher.for_session(trace, self.recording, [])
        # Kitaru's override also reaches subagents, so it is sent for no less than a change.
        pinned = self._must_override or trace.root_calls == trace.model_calls
        # Two of Kitaru's adapters refuse a policy that carries a brief.
        brief = whole.brief if self.need or self.batch.extended else None
        if brief and self._another_version and isinstance(speakers := brief["speakers"], dict):
            first = speakers.get(trace.root_calls[0].speaker, [])
            brief = brief | {"other_agent": True, "speakers": {ANY_SPEAKER: first} | speakers}
        asks = prompt.role == "user" and self._must_override
        return replace(
            whole,
            system_prompt=whole.system_prompt if prompt.role == "system" and pinned else None,
            user_prompt=prompt.text if asks else whole.user_prompt,
            needs_extension=bool(self.need),
            brief=brief and brief | ({"prompt": prompt.text} if asks else {}),
            static=whole.static if self.batch.request.tools == "recorded" else {},
        )

    def refusal(self, replay: Replay) -> str | None:
        """In our words, where Kitaru's own adapter refused a replay that needs ours."""
        if self.need and replay.refused:
            return f"it {self.need}. {import_to_change(self.recording.trace.framework)}"
        return None

    def _unconfirmed_prompt(self, result: Recording, pair: Pair) -> str | None:
        wanted, calls = trimmed_hash(self.prompt.text), result.trace.model_calls
        if self.prompt.role == "user" or self._stands_alone:
            roots = {call.prompt_hash for call in result.trace.root_calls}
            sent = {trimmed_hash(result.user_prompt or "")} if self.prompt.role == "user" else roots
            return None if sent == {wanted} else "the replay's model calls show another"
        if problem := override_scope(pair):
            return problem
        recorded = pair.baseline.model_calls
        agents = {call.speaker for call in recorded if pair.expected.sent.get(call.prompt_hash or "") == wanted}
        if self._must_override and not any(call.prompt_hash == wanted or call.speaker in agents for call in calls):
            return "the replay never reached the agent whose prompt it is"
        return None

    def unconfirmed(self, result: Recording) -> str | None:
        """Why the replay's own nodes do not show the candidate at work on the recorded input."""
        batch, baseline = self.batch, self.recording.trace
        if not result.trace.root_calls:
            return "the replay recorded no root model call, so the candidate cannot be confirmed"
        if result.trace.opaque_output:
            return f"it {_PLACEHOLDER}. {import_to_change(result.trace.framework)}"
        if doubt := unconfirmed_model(result, batch.request.model, batch.source_bucket.model):
            return doubt
        expected = Expectation(self._rewriter.change, self._assessment.sent["candidate"])
        pair = Pair(baseline, result.trace, expected, own_history=True)
        if doubt := self._unconfirmed_prompt(result, pair):
            return f"the {self.prompt.role} prompt was not used: {doubt}"
        # Another agent builds its messages in its own way, and a new user prompt is meant to differ.
        if batch.agent.agent_name != batch.source_bucket.agent or (self.prompt.role == "user" and self._must_override):
            return None
        version = Change(agent_version_id=batch.agent.id if self._another_version else None)
        doubt = first_input(replace(pair, expected=replace(expected, change=version)))
        return doubt and f"the input was not the recorded one: {doubt}"
