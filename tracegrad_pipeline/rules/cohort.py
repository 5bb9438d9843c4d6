"""Reading the recordings for what each session needs, which cannot be compared, and how they are best replayed."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from tracegrad_pipeline.model.assessment import UNCONCERNED, CohortAssessment, Exclusion, Need, Risk
from tracegrad_pipeline.model.catalog import AgentVersion, Cohort
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.options import MAX_COHORT_SIZE, Options
from tracegrad_pipeline.model.session import Trace, whole_prompt
from tracegrad_pipeline.model.trial import Side
from tracegrad_pipeline.rules.prompts.patterns import CannotFill, finder
from tracegrad_pipeline.rules.prompts.rewrite import PromptParts, Rewriter, Rewritten, distinct_prompts, override_for
from tracegrad_pipeline.rules.tools.answers import conflicting_calls, unordered_arguments
from tracegrad_pipeline.text import listing, resemblance, trimmed_hash

EXTENDED_FRAMEWORKS = ("pydantic_ai", "langgraph", "openai-agents")
# If one session shows these, any other may come to them, and Kitaru's own adapter would run a tool or do nothing.
_OF_THE_AGENT: tuple[Need, ...] = ("output_function", "whole_graph", "no_history", "nested_tools")
_NO_PROMPT = trimmed_hash("")
_OF_A_SESSION: tuple[Need, ...] = ("conversation", "media", "rich_result", "ordered_inputs")


@dataclass(frozen=True)
class Adapter:
    """What is known of the adapter that the replays will run under."""

    framework: str | None
    witness: Trace | None = None
    """A session that ran under it, where the cohort's own did not."""
    unproven: bool = False
    extended: bool = False
    """Its code imports tracegrad-agent's."""


@dataclass(frozen=True)
class _Outline:
    """A rewritten prompt without its text, of which a cohort may have too much to keep."""

    sent_hash: str
    growth: int
    landed: frozenset[int]
    shape: Rewritten


def _outline(rewritten: Rewritten) -> _Outline:
    before, after = whole_prompt(rewritten.before), whole_prompt(rewritten.after)
    old, new = ([trimmed_hash(part) for part in parts] for parts in (rewritten.before, rewritten.after))
    return _Outline(trimmed_hash(after), len(after) - len(before), rewritten.landed, Rewritten(old, new, frozenset()))


def needed_sessions(total: int, min_comparable: float) -> int:
    return max(1, math.ceil(round(total * min_comparable, 9)))


def commonest_prompt(baselines: Sequence[Trace]) -> tuple[Trace, int] | None:
    """A session that began under the cohort's most common root prompt, and how many did."""
    readable = [baseline for baseline in baselines if "unreadable" not in baseline.flaws]
    for common, count in Counter(each.root_calls[0].prompt_hash for each in readable).most_common(1):
        return next(each for each in readable if each.root_calls[0].prompt_hash == common), count
    return None


def _risk(baseline: Trace, conflicts: frozenset[str]) -> Risk | None:
    if any(call.error for call in baseline.tool_calls):
        return "failed_tool"
    if any(call.result_hash is None for call in baseline.tool_calls):
        return "cut_result"
    return "conflicting_tools" if conflicts and any(call.key in conflicts for call in baseline.tool_calls) else None


def _one_prompt_each(baselines: Sequence[Trace]) -> bool:
    prompts: defaultdict[str, set[str | None]] = defaultdict(set)
    for call in (call for baseline in baselines for call in baseline.model_calls):
        # A prompt that quotes an answer is another one in each replay.
        prompts[call.speaker] |= {call.prompt_hash, None if call.quotes else call.prompt_hash}
    return all(len(hashes) == 1 for hashes in prompts.values())


class CohortAssessor:
    def __init__(
        self, baselines: Sequence[Trace], rewriters: Mapping[Side, Rewriter], parts: PromptParts, adapter: Adapter
    ) -> None:
        self._baselines, self._parts, self._adapter = baselines, parts, adapter
        self._edits = rewriters["candidate"].change.edits
        self._kept = list(map(finder, rewriters["candidate"].change.kept))
        self._edits_the_baseline = bool(rewriters["baseline"].change.edits)
        self.unfillable: dict[str, CannotFill] = {}
        self._outlines: dict[Side, dict[str, _Outline]] = {side: {} for side in rewriters}
        for prompt in distinct_prompts(baselines):
            try:
                for side, rewriter in rewriters.items():
                    self._outlines[side][prompt] = _outline(rewriter.rewrite(prompt))
            except CannotFill as error:
                self.unfillable[prompt] = error
        self.landed = {position for each in self._outlines["candidate"].values() for position in each.landed}
        self._several_agents = any(not call.root for each in baselines for call in each.model_calls)
        self._redacts = any(
            "redacted" in each.flaws and each.tool_calls and not each.tool_calls[0].result_hash for each in baselines
        )
        shown = {trait for each in [*baselines, *filter(None, [adapter.witness])] for trait in each.traits}
        self._shared_need = next((need for need in _OF_THE_AGENT if need in shown), None)
        self._uses_instructions = "instructions" in shown
        self._may_be_another_version = cache(self._resembles_an_edit)

    def _lands_in(self, prompts: Sequence[str]) -> bool:
        outlines = self._outlines["candidate"]
        return any(prompt in outlines and outlines[prompt].landed for prompt in prompts)

    @cached_property
    def _known_agents(self) -> list[tuple[str, bool]]:
        """A prompt of each agent in the sessions that the edit reaches, and whether it is the edited one."""
        reached = (each for each in self._baselines if self._lands_in(distinct_prompts([each])))
        calls = ((call.speaker, call.prompt_hash) for each in reached for call in each.model_calls if call.prompt_hash)
        prompts = {(speaker, self._lands_in([prompt])): prompt for speaker, prompt in calls}
        return [(whole_prompt(self._parts(prompt)), edited) for (_, edited), prompt in prompts.items()]

    def _resembles_an_edit(self, prompt: str) -> bool:
        text = whole_prompt(self._parts(prompt))
        if not any(resemblance(str(edit.before), text) >= 0.6 for edit in self._edits):
            return False
        # Agents' prompts can be much alike. This one is no older version if it is closest to another agent's.
        _, edited = max(
            (resemblance(other, text) + resemblance(text, other), edited) for other, edited in self._known_agents
        )
        return edited

    def _is_a_kept_string(self, prompt: str) -> bool:
        return any(each.is_all_of(whole_prompt(self._parts(prompt))) for each in self._kept)

    def _exclusion(self, baseline: Trace) -> Exclusion | None:
        prompts = distinct_prompts([baseline])
        if baseline.flaws or self._redacts:
            return baseline.flaws[0] if baseline.flaws else "redacted"
        # An agent's first prompt would reach every other agent that has none.
        bare = {call.speaker for call in baseline.model_calls if call.prompt_hash == _NO_PROMPT}
        if any(prompt in self.unfillable for prompt in prompts) or (len(bare) > 1 and self._lands_in([_NO_PROMPT])):
            return "unfillable"
        if self._edits and not self._lands_in(prompts):
            elsewhere = self.landed and self._several_agents and not any(map(self._may_be_another_version, prompts))
            return (
                "not_reached"
                if elsewhere or (self.landed and all(map(self._is_a_kept_string, prompts)))
                else "another_prompt"
            )
        return None

    def _need(self, baseline: Trace) -> Need | None:
        # An import shows neither `instructions` nor an output function, and nor may a replay of Kitaru's own.
        if baseline.imported and self._adapter.framework in EXTENDED_FRAMEWORKS:
            return "imported"
        if self._shared_need:
            return self._shared_need
        if self._edits and self._uses_instructions:
            return "instructions"
        for outlines in self._outlines.values() if self._edits else ():
            shapes = {prompt: outlines[prompt].shape for prompt in distinct_prompts([baseline])}
            if any(each.after for each in shapes.values()) and override_for(baseline, shapes.__getitem__) is None:
                return "prompt_shape"
        return next((need for need in _OF_A_SESSION if need in baseline.traits), None)

    def assessment(self, options: Options, *, has_tool_rules: bool) -> CohortAssessment:
        baselines, conflicts = self._baselines, conflicting_calls(self._baselines)
        excluded = {each.session_id: cause for each in baselines if (cause := self._exclusion(each))}
        needs = {
            each.session_id: need for each in baselines if each.session_id not in excluded if (need := self._need(each))
        }
        if self._adapter.framework not in EXTENDED_FRAMEWORKS:
            excluded, needs = excluded | dict.fromkeys(needs, "no_extension"), {}
        usable = [each for each in baselines if each.session_id not in excluded]
        at_risk = {each.session_id: risk for each in usable if (risk := _risk(each, conflicts))}
        unordered, imported = unordered_arguments(baselines), any(each.imported for each in baselines)
        extended = self._adapter.extended or any(
            each.stamp for each in [*baselines, *filter(None, [self._adapter.witness])]
        )
        own_history = (
            options.per_session
            or has_tool_rules
            or imported
            or bool(unordered)
            or any(set(each.traits) & set(_OF_A_SESSION) for each in usable)
            or bool((needs or extended) and "failed_tool" in at_risk.values())
            or len(usable) - len(at_risk) < needed_sessions(len(baselines), options.min_comparable)
        )
        # A run replays the excluded sessions too, and those must need nothing that the others do not.
        alike = len(needs) in (0, len(usable)) and not {*UNCONCERNED, "no_extension"} & set(excluded.values())
        readable = [each for each in baselines if "unreadable" not in each.flaws]
        uniform = alike and _one_prompt_each(usable)
        return CohortAssessment(
            total=len(baselines),
            excluded=excluded,
            at_risk={
                session: risk
                for session, risk in at_risk.items()
                if risk != "conflicting_tools" or (uniform and not own_history)
            },
            needs=needs,
            sent={side: {old: new.sent_hash for old, new in each.items()} for side, each in self._outlines.items()},
            growth={prompt: outline.growth for prompt, outline in self._outlines["candidate"].items()},
            uniform={
                "candidate": uniform,
                # Other runs share the control, and for them other sessions may be the usable ones.
                "baseline": alike and _one_prompt_each(usable if self._edits_the_baseline else readable),
            },
            own_history=own_history,
            baseline_is_replayed=self._edits_the_baseline or imported or any(each.opaque_output for each in usable),
            unordered=unordered,
            extended=extended,
            adapter_unproven=self._adapter.unproven,
        )

    def refusals(self) -> list[Finding]:
        """What no replay could get past, other than too few sessions to compare."""
        found = []
        if provider_side := [call.name for each in self._baselines for call in each.tool_calls if call.provider_side]:
            found.append(finding("provider_side_tools", tools=listing(provider_side)))
        if self._shared_need and self._adapter.framework not in EXTENDED_FRAMEWORKS:
            found.append(finding("nested_tools"))
        # An ambiguous match may be one session's bad luck. Any other problem is the candidate's.
        problems = {(each.problem, each.line, each.what) for each in self.unfillable.values()}
        return found + [
            finding(problem, line=line, what=what)
            for problem, line, what in sorted(problems)
            if problem != "ambiguous_match"
        ]


def announcements(assessment: CohortAssessment) -> list[Finding]:
    groups: dict[str, Mapping[str, str]] = {
        "sessions_excluded": assessment.excluded,
        "sessions_needing_extension": {} if assessment.extended else assessment.needs,
        "sessions_at_risk": {
            session: risk
            for session, risk in assessment.at_risk.items()
            if risk != "failed_tool" or not assessment.extended
        },
    }
    in_a_run = assessment.uniform["candidate"] and not assessment.own_history
    return [
        finding(
            "sessions_at_risk_in_a_run" if code == "sessions_at_risk" and in_a_run else code,
            count=count,
            total=assessment.total,
            cause=cause,
        )
        for code, sessions in groups.items()
        for cause, count in Counter(sessions.values()).most_common()
    ]


def size_problems(cohort: Cohort) -> list[Finding]:
    if cohort.size == 0:
        return [finding("empty_cohort", cohort=cohort.label, name=cohort.name)]
    return (
        [finding("large_cohort", cohort=cohort.label, limit=MAX_COHORT_SIZE)] if cohort.size > MAX_COHORT_SIZE else []
    )


def agent_problems(agent: AgentVersion) -> list[Finding]:
    if agent.run_spec_hash is None:
        return [finding("no_run_spec", version=agent.label, agent=agent.agent_name)]
    abilities = {"overrides": agent.takes_overrides, "tool_policies": agent.takes_tool_policies}
    return [
        finding("capability_off", version=agent.label, agent=agent.agent_name, capability=name)
        for name, supported in abilities.items()
        if not supported
    ]
