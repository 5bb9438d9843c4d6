"""The words for each finding. Where the terminal names a flag, Dagster names run config and Python a keyword."""

import json
from collections.abc import Sequence
from string import Formatter

from tracegrad_pipeline.errors import InvalidInput, Refusal, TracegradError
from tracegrad_pipeline.model.finding import Door, Fact, Finding
from tracegrad_pipeline.text import counted

_IMPORTS = {
    "pydantic_ai": ("kitaru_pydantic_ai", "pydantic_ai", "KitaruAgent"),
    "langgraph": ("kitaru_langgraph", "langgraph", "KitaruGraphRunner"),
    "openai-agents": ("kitaru_openai_agents", "openai_agents", "KitaruRunner"),
}

CAUSES = {
    "another_prompt": "ran under another system prompt than the baseline",
    "not_reached": "never reached the prompt that is edited",
    "unfillable": "has a prompt that the baseline matches in more than one way",
    "unreadable": "did not record its inputs and its system prompt whole",
    "beyond_an_import": "was imported, and a trace cannot give a replay its image, file, resumed run or graph command",
    "provider_error": "died on an error of the model's provider",
    "turned_away": "was turned away by an input guardrail, before the agent answered",
    "interrupted": "stopped at an interrupt, or resumed from one",
    "redacted": "was recorded through a redactor, so its inputs are not what the model got",
    "remote_conversation": "continued a conversation that is kept at the model's provider",
    "no_extension": "needs more than one override can give, in a framework that tracegrad-agent does not extend",
    "conflicting_tools": "made a tool call that the cohort answered in conflicting ways",
    "failed_tool": "had a tool call fail, which only tracegrad-agent can serve",
    "cut_result": "has a tool call that the adapter redacted or cut, which history cannot serve",
    "instructions": "gave PydanticAI its prompt as `instructions`, which Kitaru's override leaves in force",
    "output_function": "is from an agent with an output function, which Kitaru's adapter would run",
    "nested_tools": "is from an agent whose subagents have tools, which Kitaru's adapter would run",
    "whole_graph": "is from a hand-built graph, which Kitaru's adapter cannot replay",
    "no_history": "is from OpenAI Agents, whose Kitaru adapter takes no history for all tools",
    "conversation": "continued a conversation that its inputs do not hold",
    "media": "has an image, a file or a cache point in the user's message",
    "rich_result": "has a tool result that history would not show to the model as it was",
    "ordered_inputs": "has inputs whose keys Kitaru's adapter would give in another order",
    "prompt_shape": "has a prompt in several parts, agents or versions, which one override cannot replace",
    "reworded": "has a search that a model will reword, and Kitaru's adapter cannot choose the nearest recorded one",
    "imported": "was imported, in a format that Kitaru's adapter cannot replay",
}

_MORE_TIME = "add workers, use {ask[per_session]}, or raise KITARU_SERVER_JOB_PENDING_TIMEOUT_SECONDS on the server"
_NEW_VERSION = "kitaru agent version register {agent}"
_WHOSE_TEMPLATE = "These sessions ran several agents ({agents}), and nothing shows whose prompt the template is."
_OTHER_VALUES = "{text}\nTo read other values from the recorded prompts, name today's template:"
_FIELD = "the field “Today's version”"

# {ask[NAME]} is an option, as the front door spells it.
_WORDS = {
    "text": "{text}",
    # Making a run.
    "no_change": "A new run needs a change. Give {ask[candidate]}, {ask[base]}, {ask[model]} or {ask[agent_version]}.",
    "two_changes": "A run tries one change, or nobody could say which of them did what. "
    "Give only one of {ask[candidate]}, {ask[model]} and {ask[agent_version]}.",
    "two_baselines": "The baseline is named twice. Give {ask[prompt]} or {ask[base]}.",
    "baseline_without_candidate": "{ask[prompt]} and {ask[base]} name the baseline of a {ask[candidate]}. "
    "Leave them out.",
    "needs_baseline": "{file} holds more than a prompt, so the recording cannot stand for its baseline. "
    "Name the git ref that has the earlier version with {ask[base]}, or a copy of it with {ask[prompt]}.",
    "no_baseline": "Without {ask[prompt]} or {ask[base]}, the baseline comes from recorded sessions. "
    "Give one of those, or {ask[cohort]}.",
    "no_sessions": "No sessions are named. Give {ask[cohort]}, or {ask[agent]} with {ask[last]}; "
    "or let `tracegrad init` write them into tracegrad.toml.",
    "no_backend": "{run} has no backend: it names no sessions. "
    "To verify, point tracegrad at Kitaru (KITARU_API_URL, or "
    "`kitaru login`), start a worker where your agent runs, and make a run with {ask[cohort]} NAME. "
    "`tracegrad init` sets that up.",
    "no_recorded_prompt": "No system prompt can be read from {cohort}. Name the baseline with {ask[prompt]}.",
    "several_parts": "The agent sends its prompt in several parts, and nothing shows which of them {file} holds. "
    "Name the baseline with {ask[base]} or {ask[prompt]}.",
    "may_be_a_part": "{file} lacks a part of the recorded prompt (“{quote}”). If your code adds that, a replay "
    "would drop it. Name the file's earlier version with {ask[base]}, or a copy of it with {ask[prompt]}.",
    "baseline_from_git": "Your code adds to the text of {file}, so the baseline is that file at {ref}.",
    "no_prompt_changed": "No file that has changed since {ref} holds a prompt that the sessions recorded. "
    "If one does, name it with {ask[candidate]}.",
    "other_files_changed": "Also changed, with no edit to a recorded prompt, and so not verified: {files}.",
    "baseline_not_recorded": "{file}, line {line}: the sessions recorded an earlier version of this text, and its "
    "change was never verified, so no replay would send it. To verify it too, give {ask[base]} {ref}.",
    "joined_and_not_recorded": "{file}, line {line}: the file joins this string to the prompt, and no session recorded "
    "it, so no replay would send it. Give a baseline from before its change, or record sessions under it.",
    "string_not_vouched_for": "{file}, line {line}: this string has changed since the file's receipt, and no session's "
    "prompt holds it, so no replay would send it. If it is a prompt, give a {ask[base]} from before its change. "
    "If not, stash your edit and run: tracegrad check --not-a-prompt {file}",
    "few_new_sessions": "{version} has only {count}, so those of the version before are used. "
    "To take the new ones: {ask[last]} {last}",
    "recorded_baseline": "The baseline is the prompt that {count} of {total} sessions recorded.",
    "several_scorers": "Several evaluators have scored {cohort}. Choose with {ask[evaluator]}: {choices}.",
    "no_scorer": "No evaluator has scored {cohort}, so nothing will be called better or worse. Naming one later with "
    "{ask[evaluator]} scores the replays that are paid for. Those that exist: {choices}.",
    "same_model": "The sessions already ran on {model}, so there is nothing to verify.",
    "same_version": "The sessions already ran under {version}, so there is nothing to verify.",
    "no_production": "{agent} has no finished production session that fits. "
    "Record some, or widen {ask[since]} and {ask[tag]}.",
    "frozen": "Took the last {count} of {version}. Left out: {left_out}.",
    "newer_sessions": "This change was tried on {cohort}, which it keeps. "
    "Newer sessions would make a new cohort version; "
    "{ask[rerun]} pays for that.",
    "run_never_changes": "{run} was made with another {what} and has paid for replays, so it cannot change. "
    "Make a new run, or use a new partition.",
    "changed_since": "Warning: {what} changed after {run} was made, and this verifies what it was then. "
    "For what it is now, make a new run.",
    "measure_unknown": "No evaluation is named '{name}'. Choose one of: {choices}.",
    "measure_ambiguous": "Several evaluations are named '{name}'. Choose one of: {choices}.",
    "several_measures": "Evaluator '{evaluator}' yields several evaluations: {choices}. "
    "Name the one that decides with {ask[evaluation]}; choosing costs nothing.",
    "fail_fast_alone": "{ask[fail_fast]} needs a rule to trip. Add {ask[fail_on]}.",
    "only_an_estimate": "This proposal asks only for an estimate. Materialise it again without {ask[estimate]}.",
    # Before spending.
    "empty_cohort": "Cohort {cohort} is empty. Add sessions: kitaru cohort version create {name} --add-session ID",
    "large_cohort": "Cohort {cohort} is above the limit of {limit:,} sessions. Make a smaller one: "
    "kitaru cohort create",
    "no_version": "No session of {cohort} names an agent version. Record sessions under one.",
    "no_run_spec": "Agent version {version} has no run spec, so no worker can run it. "
    f"Register one that has, and record under it: {_NEW_VERSION} --command 'python agent.py'",
    "capability_off": "Agent version {version} declares runtime_capabilities.{capability} = false, and a replay needs "
    "it. "
    f"Register a version that supports it: {_NEW_VERSION} --spec FILE",
    "no_adapter": "Nothing shows that {version} runs through a Kitaru adapter. Without one a replay ignores the tool "
    "policy, and every tool runs. Wrap the agent as docs/your-agent.md shows, and record one session under this "
    "version; or run this where the command's own script can be read.",
    "imported_without_adapter": "The sessions were imported, and the command of {version} shows no adapter here. "
    "Unless it has one, wrap the agent with tracegrad-agent, as docs/your-agent.md shows.",
    "provider_side_tools": "The cohort used provider-side tools ({tools}), which run live whatever the tool policy. "
    "Verify an agent version without them, or try this one with `tracegrad shadow start`.",
    "nested_tools": "A nested agent runs outside a tool and used tools, which a replay would call live. "
    "Move it into a tool, or try the change with `tracegrad shadow start`.",
    "unrecorded_value": "{file}, line {line}: no session recorded a value for {what}, so it would be sent unfilled. "
    "If the file is a template, name its earlier version with {ask[base]} or {ask[prompt]}, and use only that "
    "version's values. If the model is meant to see it as it stands, add {ask[literal]}.",
    "edit_in_logic": "{file}, line {line}: the edit is inside template logic, and no session recorded what that logic "
    "was given. Edit the text around it, or register the new template as an agent version and verify that.",
    "broken_template": "{file}, line {line}: the baseline is a template, and the candidate is not a valid one "
    "({what}).",
    "unknown_syntax": "{file}, line {line}: a template would not send {what} as it stands, and nothing shows whether "
    "this text is one. If the model is meant to see it so, add {ask[literal]}. Otherwise end the file's name with .j2 "
    "or .mustache, or register the new text as an agent version and verify that.",
    "ambiguous_match": "{file}, line {line}: the baseline matches the recorded prompt in more than one way around "
    "{what}, "
    "and they give different candidates. Put more of the prompt's fixed text into the file.",
    "not_a_prompt": "{file}, line {line}: this string differs from the baseline's, and no session's prompt holds it. "
    "A replay can change only prompts. Undo that edit, or register the new code as an agent version and verify that.",
    "out_of_reach": "At most {reachable} of {total} sessions can be compared; min_comparable asks for {needed}.",
    "prompt_diff": "{quote}\nNext: give the prompt that was recorded as {ask[prompt]}, or record fresh sessions.",
    "prompt_per_session": "{quote}\nNext: the prompt looks rendered for each session. Give its template as "
    "{ask[prompt]}, or the git ref that holds the template as {ask[base]}.",
    "unknown_tool": "tracegrad.toml: [tools.{tool}] names no tool of the agent. {hint}",
    "unknown_argument": "tracegrad.toml: [tools.{tool}] names '{argument}', which is no argument of that tool. {hint}",
    "cost_unknown": "{ask[max_cost]} cannot be kept: {unpriced} of {total} sessions recorded no cost. "
    "Give the adapter a cost calculator and record again, or drop {ask[max_cost]}.",
    "over_budget": "The estimate, {estimate}, is above {ask[max_cost]} {limit}. "
    "Raise the limit, or use fewer sessions or repeats.",
    "run_spec_changed": "The run spec of {version} was edited after this verification began ({what}), so its replays "
    "would not be of one agent. Put it back, or start afresh.",
    "deleted": "The {what} of this verification was deleted in Kitaru.",
    "sessions_excluded": "{count} of {of} cannot be compared. {each} {cause}.",
    "sessions_needing_extension": "{count} of {of} can be replayed only through tracegrad-agent. {each} {cause}.",
    "sessions_at_risk": "{count} of {of} may not be comparable. {each} {cause}.",
    "sessions_at_risk_in_a_run": "{count} of {of} may not be comparable. {each} {cause}. "
    "With {ask[per_session]}, a session is answered from its own recording.",
    "baseline_pass": "The recording cannot stand for the baseline, so {count} of the baseline must be bought too: "
    "{cost}.",
    "reused": "Reusing {count} that Kitaru already has.",
    "slow_cohort": "The recorded sessions took {minutes:.0f} min in all, and Kitaru drops replays that have not "
    "started "
    f"after {{limit:.0f}} min. Unless your workers run at least {{slots}} at a time, {_MORE_TIME}.",
    "slow_pace": "At this pace the last replay starts after {minutes:.0f} min, and Kitaru drops those that have not "
    f"started after {{limit:.0f}} min: {_MORE_TIME}.",
    # Why a verification failed.
    "live_tool": "A tool was reached in session #{session}: {quote}.",
    "live_tool_in_control": "In the control: a tool was reached in session #{session}: {quote}.",
    "doomed": "Cancelled: none of the first {count} replays could be compared ({quote}). "
    "{ask[keep_going]} turns this rule off, and {ask[retry]} takes up the rest.",
    "adapter_refused": "The agent cannot be replayed as it is, and nothing was spent on those replays: {quote}. "
    "Once that is changed, ask again.",
    "adapter_missing": "Stopped: the first replay recorded no session ({quote}). "
    "Until one does, nothing shows that the "
    "agent honours the tool policy.",
    "over_spend": "Cancelled: recorded spend of {spent} passed {ask[max_cost]}. "
    "With a higher limit, {ask[retry]} buys only what is missing.",
    "spend_unknown": "Cancelled: a replay recorded no cost, so {ask[max_cost]} cannot be kept. "
    "Without the limit, {ask[retry]} buys only what is missing.",
    "failed_fast": "Stopped early, because the rule {rule} is sure to trip. "
    "Asking again without {ask[fail_fast]} buys only the rest.",
    "terminated": "Terminated, and what was pending is cancelled. Asking again buys only what is missing.",
    "unfinished": "Some sessions have not been replayed yet. Asking again buys only what is missing.",
    "cancelled": "The run was cancelled. {ask[retry]} buys only what is missing.",
    "too_few": "Only {compared} of {total} sessions could be compared; min_comparable asks for {needed}. "
    "{ask[retry]} buys only those that failed or can be mended.",
    "no_evaluator": "No evaluator is named, so nothing is called better or worse. Name one with {ask[evaluator]}, "
    "and it scores these replays without running the agent again. `tracegrad init` offers a starter.",
    "left_out": "{what} left out for {count} of the sessions. Asking for it again buys what is missing.",
    # A shadow template that cannot be read by itself.
    "template_holds_more": "{file} holds more than a prompt. Name the git ref that has its earlier version with "
    "--base, or a copy of it with --prompt.",
    "template_of_several_agents": f"{_WHOSE_TEMPLATE} Name today's version of it with --prompt or --base, which is "
    "`baseline_template` in a request.",
    "template_lacks_values": f"{_OTHER_VALUES} with --prompt or --base, or as the step's `template`.",
    # Why the gate is shut.
    "gate_rejected": "this text was rejected in {run}. To take that back: tracegrad reject --undo --run {run}",
    "gate_unread": "{run} has replays of this text that nobody has read to the end. Run: tracegrad verify --run {run}",
    "gate_lost": "the newest verification of this text is missing from the store. Run: tracegrad verify --run {run}",
    "gate_failed": "its newest verification failed, in {run} on {cohort}. {quote}",
    "gate_live_tool": "a replay of it reached a tool in {run}, and no attempt that began since has passed. "
    "Mend the cause, and run: tracegrad verify --run {run} --rerun",
    "gate_unverified": "this text has no finished verification. Run: tracegrad verify --run {run}",
    "gate_no_cohort": "{run} has no cohort, so this text was never verified. Make a run that names one.",
    "gate_apart": "no replay sent it together with {other} as that is now. Verify them as one change, from a commit "
    "before both edits: tracegrad verify --base GIT_REF && tracegrad apply",
    "gate_forced": "it was applied with --force",
    "gate_unknown": "it has no verification or receipt",
}


# Where a page has a field in place of a flag.
_ON_A_PAGE = {
    "template_holds_more": f"{{file}} holds more than a prompt. Paste its earlier version into {_FIELD}.",
    "template_of_several_agents": f"{_WHOSE_TEMPLATE} Name today's version of it in {_FIELD}.",
    "template_lacks_values": f"{_OTHER_VALUES} in {_FIELD}, or as the step's `template`.",
}


def import_to_change(framework: str | None) -> str:
    if framework not in _IMPORTS:
        return ""
    stock, ours, name = _IMPORTS[framework]
    return f"Change the agent's import from {stock} to: from tracegrad_agent.{ours} import {name}"


def option(name: str, door: Door) -> str:
    return f"--{name.replace('_', '-')}" if door == "terminal" else f"`{name}`"


class _Ask:
    def __init__(self, door: Door) -> None:
        self._door = door

    def __getitem__(self, name: str) -> str:
        return option(name, self._door)


def _again(fix: dict[str, Fact], door: Door, run_id: str | None) -> str:
    if door == "terminal":
        flags = " ".join(option(name, door) + ("" if value is True else f" {value}") for name, value in fix.items())
        return f"tracegrad verify{f' --run {run_id}' if run_id else ''} {flags}"
    if door == "python":
        arguments = [repr(run_id)] * bool(run_id) + [f"{name}={value!r}" for name, value in fix.items()]
        return f"api.verify({', '.join(arguments)})"
    config = ", ".join(f"{name}: {json.dumps(value)}" for name, value in fix.items())
    return f"launch it again with {config} in the config of `proposal`."


def word(found: Finding, door: Door = "terminal", run_id: str | None = None, *, quoting: bool = True) -> str:
    """Without `quoting`, the words hold no recorded text."""
    facts: dict[str, object] = {"ask": _Ask(door), "session": next(iter(found.sessions), None), **found.facts}
    if "cause" in found.facts:
        facts |= {"cause": CAUSES[str(facts["cause"])], "of": counted(int(found.facts["total"]), "session")}
        facts["each"] = "It" if found.facts["count"] == 1 else "Each"
    if not quoting:
        facts["quote"] = "the full report has the details"
    words = _WORDS | _ON_A_PAGE if door == "page" else _WORDS
    text = Formatter().vformat(words[found.code], (), facts)
    return (
        f"{text} To pay for a fresh attempt, once any cause is mended: {_again(found.fix, door, run_id)}"
        if found.fix
        else text
    )


def plain(text: str) -> Finding:
    """A problem whose words name no option, and so are the same at every door."""
    return Finding(code="text", facts={"text": text})


class Refused(Refusal):
    """All the checks that failed, so that one round of fixes is enough."""

    def __init__(self, findings: Sequence[Finding], *, before_spending: bool = True, run_id: str | None = None) -> None:
        self.findings, self._before_spending, self._run_id = findings, before_spending, run_id
        super().__init__(self.worded("terminal"))

    def worded(self, door: Door) -> str:
        texts = [word(each, door, self._run_id) for each in self.findings]
        if not self._before_spending:
            return "\n".join(texts)
        heading = "Nothing was started:" if door == "page" else "Refused before spending:"
        return "\n".join([heading, *("- " + text.replace("\n", "\n  ") for text in texts)])


class NeedsBaseline(InvalidInput):
    def __init__(self, found: Finding) -> None:
        self._finding = found
        super().__init__(self.worded("terminal"))

    def worded(self, door: Door) -> str:
        return word(self._finding, door)


def for_a_page(error: object) -> str:
    if isinstance(error, Refused | NeedsBaseline):
        return error.worded("page")
    return error.message if isinstance(error, TracegradError) else str(error)


def refuse_if_any(findings: Sequence[Finding], run_id: str | None = None) -> None:
    if findings:
        raise Refused(findings, run_id=run_id)


def refusal(code: str, **facts: Fact) -> Refused:
    return Refused([Finding(code=code, facts=facts)], before_spending=False)
