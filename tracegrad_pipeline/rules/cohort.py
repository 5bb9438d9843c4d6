"""What the baselines say, before anything is paid for, about the answer that a run can give."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Literal

from tracegrad_pipeline.model.run import Cohort
from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.records import Record
from tracegrad_pipeline.rules.comparability import ran_under_another_prompt, unreadable
from tracegrad_pipeline.rules.history import conflicting_calls
from tracegrad_pipeline.text import counted, listing

MAX_COHORT_SIZE = 20_000

Cause = Literal["another_prompt", "unreadable", "lost_conversation", "conflicting_tools", "failed_tool", "cut_result"]
CAUSES: dict[Cause, str] = {
    "another_prompt": "ran under another system prompt than the baseline",
    "unreadable": "did not record the root system prompt whole",
    "lost_conversation": "continued a conversation that the session's inputs do not hold",
    "conflicting_tools": "made a tool call that the cohort answered in conflicting ways",
    "failed_tool": "had a tool call fail, which history cannot serve",
    "cut_result": "has a tool call that the adapter redacted or cut, which history cannot serve",
}
SEVERAL_PARTS = (
    "The agent sends its system prompt in several parts, and an override replaces them all, so a replay would "
    "also lose the parts that are not in your file. Move them all into the file, and pass it as --prompt."
)


class Outlook(Record):
    total: int
    incomparable: dict[str, Cause]
    at_risk: dict[str, Cause]

    @property
    def reachable(self) -> int:
        return self.total - len(self.incomparable)

    @property
    def findings(self) -> list[str]:
        groups = {"cannot be compared": self.incomparable, "at risk": self.at_risk}
        return [
            f"{count} of {counted(self.total, 'session')} {heading}: {CAUSES[cause]}."
            for heading, sessions in groups.items()
            for cause, count in Counter(sessions.values()).most_common()
        ]


def needed_sessions(total: int, min_comparable: float) -> int:
    return max(1, math.ceil(round(total * min_comparable, 9)))


def assess(baselines: Sequence[Trace], baseline_prompt_hash: str, *, restores_conversation: bool) -> Outlook:
    conflicts = conflicting_calls(baselines)
    incomparable: dict[str, Cause] = {}
    at_risk: dict[str, Cause] = {}
    for baseline in baselines:
        if ran_under_another_prompt(baseline, baseline_prompt_hash):
            incomparable[baseline.session_id] = "another_prompt"
        elif unreadable(baseline):
            incomparable[baseline.session_id] = "unreadable"
        elif baseline.conversation_outside_inputs:
            (at_risk if restores_conversation else incomparable)[baseline.session_id] = "lost_conversation"
        elif any(call.key in conflicts for call in baseline.tool_calls):
            at_risk[baseline.session_id] = "conflicting_tools"
        elif any(call.error for call in baseline.tool_calls):
            at_risk[baseline.session_id] = "failed_tool"
        elif any(call.result_hash is None for call in baseline.tool_calls):
            at_risk[baseline.session_id] = "cut_result"
    return Outlook(total=len(baselines), incomparable=incomparable, at_risk=at_risk)


def commonest_prompt(baselines: Sequence[Trace]) -> tuple[Trace, int] | None:
    """A session that began under the cohort's most common root prompt, and how many did."""
    readable = [baseline for baseline in baselines if not unreadable(baseline)]
    for common, count in Counter(each.root_calls[0].prompt_hash for each in readable).most_common(1):
        return next(each for each in readable if each.root_calls[0].prompt_hash == common), count
    return None


def uncovered_tool_problems(baselines: Sequence[Trace], instrumented_agents: Collection[str]) -> list[str]:
    calls = [call for baseline in baselines for call in baseline.tool_calls]
    problems = []
    if provider_side := [call.name for call in calls if call.provider_side]:
        problems.append(
            f"The cohort used provider-side tools ({listing(provider_side)}), which run live whatever the "
            "tool policy. Verify an agent version without them, or try this one with `tracegrad shadow start`."
        )
    for agent in sorted({call.nested_agent for call in calls if call.nested_agent} - set(instrumented_agents)):
        tools = listing(call.name for call in calls if call.nested_agent == agent)
        problems.append(
            f"The nested agent '{agent}' runs outside a tool and used tools ({tools}), which a replay would "
            "call live. Once it has Kitaru's middleware, say so in tracegrad.toml: "
            f'[kitaru] instrumented_agents = ["{agent}"]'
        )
    return problems


def instructions_problems(baselines: Sequence[Trace]) -> list[str]:
    count = sum(baseline.uses_instructions for baseline in baselines)
    if not count:
        return []
    return [
        f"{counted(count, 'session')} gave PydanticAI the prompt as `instructions`. Kitaru's override does "
        "not remove those: the model would get the old prompt and the candidate, while the recording shows "
        "only the candidate. Use `system_prompt=` and record a fresh cohort; or pass no instructions while "
        "KITARU_REPLAY_ID is set, and say so in tracegrad.toml: [kitaru] drops_instructions = true"
    ]


def output_function_problems(baselines: Sequence[Trace]) -> list[str]:
    tools = [baseline.output_function for baseline in baselines if baseline.output_function]
    if not tools:
        return []
    return [
        f"{counted(len(tools), 'session')} ended in a PydanticAI output function ({listing(tools)}). No tool policy "
        "covers those, so a replay would run it for real. If it has no side effects, or skips them while "
        "KITARU_REPLAY_ID is set, say so in tracegrad.toml: [kitaru] pure_output_functions = true"
    ]


def size_problems(cohort: Cohort) -> list[str]:
    if cohort.size == 0:
        return [
            f"Cohort {cohort.label} is empty. Add sessions: kitaru cohort version create {cohort.name} --add-session ID"
        ]
    if cohort.size > MAX_COHORT_SIZE:
        return [
            f"Cohort {cohort.label} is above the limit of {MAX_COHORT_SIZE:,} sessions. "
            "Make a smaller one: kitaru cohort create"
        ]
    return []
