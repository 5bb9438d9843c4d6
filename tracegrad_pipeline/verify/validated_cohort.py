"""Reading the cohort once, and refusing a verification that could not give an answer."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.messages import Refused, refuse_if_any
from tracegrad_pipeline.model.proposal import Readiness, ValidatedCohort
from tracegrad_pipeline.model.session import Trace, whole_prompt
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.rules import cohort, cost, plan
from tracegrad_pipeline.rules.attempts import run_spec_edits
from tracegrad_pipeline.rules.cohort import EXTENDED_FRAMEWORKS, Adapter, CohortAssessor
from tracegrad_pipeline.rules.model_names import is_model
from tracegrad_pipeline.rules.prompts.rewrite import distinct_prompts
from tracegrad_pipeline.rules.stop_conditions import recorded_pace_warning
from tracegrad_pipeline.rules.tools.unknown_names import unknown_names
from tracegrad_pipeline.sources.agent_command import adapter_use
from tracegrad_pipeline.store.decisions import log_event
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.text import counted, dollars, listing, shorten, unified_diff
from tracegrad_pipeline.verify.context import VerificationContext, rewriters_for
from tracegrad_pipeline.verify.proposal.known_names import named_measures, require_known_measures, scored_measures
from tracegrad_pipeline.verify.proposal.resolve import changes_since
from tracegrad_pipeline.verify.replays.discover import discover
from tracegrad_pipeline.verify.replays.trials import Trials
from tracegrad_pipeline.verify.traces import Traces

_SAMPLED_SCORES = 300
_SHORTEST_PROMPT_STRING = 30


def _adapter(
    backend: VerificationBackend, store: Store, readiness: Readiness, baselines: Sequence[Trace]
) -> Adapter | None:
    """None when nothing shows that the version to be replayed would honour a tool policy."""
    recorded = Counter(each.framework for each in baselines if not each.imported)
    framework = next(iter(recorded.most_common(1)), (None,))[0]
    agent = readiness.agents["candidate"]
    agent = agent if agent.command else backend.agent_version(agent.id)  # A stored preflight keeps no command.
    use = adapter_use(agent.command, store.root / Path(agent.working_dir or "."))
    extended = bool(use and use.extended)
    if recorded and readiness.proposal.run.agent_version_id is None:
        return Adapter(framework, extended=extended)
    for witness in (each.trace for each in backend.recordings(backend.sessions_run_by(agent.id))):
        served = any(call.outcome == "served" for call in witness.tool_calls)
        if served or witness.framework in EXTENDED_FRAMEWORKS or witness.framework in recorded:
            return Adapter(witness.framework, witness, extended=extended)
    if use:
        return Adapter(use.framework, unproven=True, extended=extended)
    same_command = agent.run_spec.get("command") == readiness.agents["baseline"].run_spec.get("command")
    return Adapter(framework, unproven=True) if recorded and same_command else None


def _prompt_advice(validated: ValidatedCohort, traces: Traces) -> list[Finding]:
    run, excluded = validated.proposal.run, validated.assessment.excluded
    others = [each for each in validated.baselines if excluded.get(each.session_id) == "another_prompt"]
    commonest = cohort.commonest_prompt(others)
    if commonest is None:
        return []
    example, count = commonest
    recorded = whole_prompt(traces.prompt(example.root_calls[0].prompt_hash or ""))
    baseline = run.baseline if run.edits is None else "\n".join(str(edit.before) for edit in run.edits)
    diff = unified_diff(baseline.strip(), recorded.strip(), run.baseline_name, f"recorded in session #{example.number}")
    return [finding("prompt_per_session" if count * 2 <= len(others) else "prompt_diff", quote=shorten(diff, 4000))]


def _cohort_problems(validated: ValidatedCohort, assessor: CohortAssessor, traces: Traces) -> list[Finding]:
    run, assessment, baselines = validated.proposal.run, validated.assessment, validated.baselines
    problems = assessor.refusals()
    if run.model and all(
        is_model(run.model, call.model) for each in baselines for call in each.root_calls if call.model
    ):
        problems.append(finding("same_model", model=run.model))

    def is_a_line(text: str) -> bool:
        parts = (part for prompt in distinct_prompts(baselines) for part in traces.prompt(prompt))
        return any(text.strip() in map(str.strip, part.splitlines()) for part in parts)

    own = {edit.after: file for file in run.files for edit in file.own_edits}
    edits = run.change.edits
    for edit in edits if assessor.landed and not assessor.unfillable else ():
        # A single word may stand in a prompt by chance, and be a name or a setting all the same.
        incidental = (
            len(str(edit.before)) < _SHORTEST_PROMPT_STRING
            and " " not in str(edit.before).strip()
            and not is_a_line(str(edit.before))
        )
        file = own.get(edit.after)
        # A string that was applied since may have several recorded versions, of which one is enough.
        landed = any(edits[each].after == edit.after for each in assessor.landed)
        if file and (not landed or (incidental and file.edits is not None)):
            problems.append(finding("not_a_prompt", file=file.name, line=edit.after.line))
    needed = cohort.needed_sessions(assessment.concerned, validated.proposal.options.min_comparable)
    if not problems and assessment.usable < needed:
        problems = [finding("out_of_reach", reachable=assessment.usable, total=assessment.total, needed=needed)]
        problems += [each for each in cohort.announcements(assessment) if each.code == "sessions_excluded"]
        problems += [
            finding(each.problem, line=each.line, what=each.what) for each in list(assessor.unfillable.values())[:1]
        ]
        problems += _prompt_advice(validated, traces)
        # Where the recordings are flawed, that may be why no prompt holds the string.
        if run.edits and "another_prompt" in assessment.excluded.values() and not assessor.landed:
            problems.append(finding("not_a_prompt", line=run.edits[0].after.line))
    return [each.model_copy(update={"facts": {"file": run.name} | each.facts}) for each in problems]


def run_spec_problems(trials: Trials, readiness: Readiness, *, submitting: bool) -> list[Finding]:
    """What was finished before the edit stands. Anything else would mix two agents in one verification."""
    problems = []
    for side, tracker in trials.trackers.items():
        agent = readiness.agents[side]
        edits = run_spec_edits(tracker.attempt, agent) if tracker.attempt else []
        results = (each.result for line in tracker.replays.values() for each in line if each.result)
        mixed = edits and agent.updated and any(result.created > agent.updated for result in results)
        if edits and (submitting or tracker.agents_left or mixed):
            problems.append(finding("run_spec_changed", version=agent.label, what=listing(edits), fix={"rerun": True}))
    return problems[:1]


def _announce(store: Store, validated: ValidatedCohort, trials: Trials, observer: Observer) -> None:
    proposal, expected = validated.proposal, validated.estimate
    notices = [*changes_since(store, proposal), *cohort.announcements(validated.assessment)]
    if expected and expected.replays:
        lines = (each.line(side) for each in trials.states() for side in trials.trackers)
        paid = sum(not settled.replay.refused for line in lines for settled in line.settled_replays)
        notices += [finding("reused", count=counted(paid, "replay"))] if paid else []
        first = [order for order in plan.first_pass(trials.states(), trials.policy()) if order.side == "baseline"]
        if first:
            price = cost.estimate(
                trials.context.checker.baselines, [(order, 1.0) for order in first], validated.assessment
            )
            notices.append(finding("baseline_pass", count=counted(len(first), "replay"), cost=dollars(price.cost)))
        if not validated.assessment.own_history and validated.assessment.uniform["candidate"]:
            notices += filter(None, [recorded_pace_warning(validated.baselines, proposal.options.start_limit_seconds)])
    for notice in notices:
        observer.notice(notice)


def validate_cohort(
    backend: VerificationBackend, store: Store, readiness: Readiness, observer: Observer
) -> tuple[ValidatedCohort, Trials]:
    proposal, traces = readiness.proposal, Traces(backend, store)
    options, run_id = proposal.options, proposal.run.id
    baselines = traces.baselines(backend.cohort_sessions(proposal.target.cohort), observer)
    adapter = _adapter(backend, store, readiness, baselines)
    if adapter is None:
        raise Refused([finding("no_adapter", version=readiness.agents["candidate"].label)])
    assessor = CohortAssessor(baselines, rewriters_for(proposal, traces.prompt), traces.prompt, adapter)
    assessment = assessor.assessment(options, has_tool_rules=bool(proposal.tools))
    validated = ValidatedCohort(
        readiness=readiness, baselines=baselines, framework=adapter.framework, assessment=assessment
    )
    refuse_if_any(_cohort_problems(validated, assessor, traces), run_id)

    trials = discover(backend, store, VerificationContext(validated, traces, store))
    orders = [] if trials.live_tool else plan.forecast(trials.states(), trials.policy())
    expected = cost.estimate(trials.context.checker.baselines, orders, assessment)
    validated = validated.model_copy(update={"estimate": expected})
    if trials.live_tool:
        log_event(store, proposal.run, None, reached_a_tool=True)
        return validated, trials
    results = [
        each.result
        for tracker in trials.trackers.values()
        for line in tracker.replays.values()
        for each in line
        if each.result
    ]
    problems = unknown_names(proposal.tools, [*baselines, *results], readiness.agents["candidate"].tools)
    problems += run_spec_problems(trials, readiness, submitting=bool(orders))
    refuse_if_any(problems + cost.budget_problems(expected, options.max_cost), run_id)
    if orders and (named_measures(options) or any(table.evaluations for table in proposal.evaluators.values())):
        scores = backend.stored_evaluations([baseline.session_id for baseline in baselines[:_SAMPLED_SCORES]])
        require_known_measures(options, proposal.evaluators, scored_measures(proposal.target.evaluators, scores))
    _announce(store, validated, trials, observer)
    return validated, trials
