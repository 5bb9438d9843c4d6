"""Reading the cohort once, and refusing a run that could not give an answer."""

from contextlib import suppress

from tracegrad_pipeline.errors import InvalidInput, refuse_if_any
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.rules import cohort
from tracegrad_pipeline.rules.cohort import Outlook
from tracegrad_pipeline.rules.comparability import Expectation
from tracegrad_pipeline.rules.cost import Estimate, budget_problems, estimate
from tracegrad_pipeline.rules.history import conflicting_calls
from tracegrad_pipeline.rules.stopping import recorded_pace_warning
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import EvaluatorTable
from tracegrad_pipeline.text import shorten, trimmed_hash, unified_diff
from tracegrad_pipeline.verify.naming import named_measures, require_known_measures, scored_measures
from tracegrad_pipeline.verify.preflight import Plan
from tracegrad_pipeline.verify.proposing import Proposal
from tracegrad_pipeline.verify.traces import read_baselines, recorded_prompt

_FRESH_COHORT = "record a fresh cohort under today's prompt (kitaru cohort create)"


class ValidatedCohort(StoredRecord):
    plan: Plan
    baselines: list[Trace]
    outlook: Outlook
    estimate: Estimate

    def expectation(self, sent: str) -> Expectation:
        baseline = self.plan.proposal.run.baseline
        return Expectation(trimmed_hash(baseline), trimmed_hash(sent), conflicting_calls(self.baselines))

    @property
    def needed(self) -> int:
        return cohort.needed_sessions(self.outlook.total, self.plan.proposal.options.min_comparable)


def _prompt_advice(backend: VerificationBackend, store: Store, validated: ValidatedCohort) -> str:
    run, outlook = validated.plan.proposal.run, validated.outlook
    others = [each for each in validated.baselines if outlook.incomparable.get(each.session_id) == "another_prompt"]
    commonest = cohort.commonest_prompt(others)
    if commonest is None:
        return f"Next: {_FRESH_COHORT}."
    example, count = commonest
    recorded = recorded_prompt(backend, store, example)
    diff = unified_diff(
        run.baseline.strip(), recorded.strip(), run.prompt_file, f"recorded in session #{example.number}"
    )
    if not diff or (count * 2 <= len(others)):
        step = (
            "the prompt looks rendered per session, and one override would replace it for all. "
            "Try its template with shadow replay: tracegrad shadow start STEP --template FILE"
        )
    elif example.prompt_parts > 1:
        return f"{shorten(diff, 4000)}\n{cohort.SEVERAL_PARTS}"
    else:
        step = f"pass the prompt that was recorded as --prompt, or {_FRESH_COHORT}"
    return f"{shorten(diff, 4000)}\nNext: {step}."


def _reach_problems(backend: VerificationBackend, store: Store, validated: ValidatedCohort) -> list[str]:
    outlook, needed = validated.outlook, validated.needed
    if outlook.reachable >= needed:
        return []
    causes = set(outlook.incomparable.values())
    lines = [
        f"At most {outlook.reachable} of {outlook.total} sessions can be compared; min_comparable asks for {needed}."
    ]
    lines += outlook.findings
    if "another_prompt" in causes:
        lines.append(_prompt_advice(backend, store, validated))
    if "lost_conversation" in causes:
        lines.append(
            "Next: make a fresh cohort of first turns. If the agent rebuilds earlier turns itself, "
            "say so in tracegrad.toml: [kitaru] restores_conversation = true"
        )
    if "unreadable" in causes:
        lines.append(
            "Next: record a fresh cohort with an adapter that shows the system prompt; see docs/your-agent.md."
        )
    return ["\n".join(lines)]


def assess_cohort(backend: VerificationBackend, store: Store, plan: Plan, baselines: list[Trace]) -> ValidatedCohort:
    run, options = plan.proposal.run, plan.proposal.options
    growth = [len(run.candidate) - len(run.baseline)] * plan.missing_candidate_runs + [0] * plan.missing_control_runs
    validated = ValidatedCohort(
        plan=plan,
        baselines=baselines,
        outlook=cohort.assess(
            baselines, trimmed_hash(run.baseline), restores_conversation=options.restores_conversation
        ),
        estimate=estimate(baselines, growth),
    )
    refuse_if_any(
        cohort.uncovered_tool_problems(baselines, options.instrumented_agents)
        + ([] if options.drops_instructions else cohort.instructions_problems(baselines))
        + ([] if options.pure_output_functions else cohort.output_function_problems(baselines))
        + _reach_problems(backend, store, validated)
        + budget_problems(validated.estimate, options.max_cost)
    )
    return validated


def _changes_since(store: Store, proposal: Proposal) -> list[str]:
    """A run never changes, which surprises whoever edits a file and verifies again."""
    run, changed = proposal.run, []
    with suppress(InvalidInput):
        if run.candidate_file and read_text(store.root / run.candidate_file) != run.candidate:
            changed.append(run.candidate_file)
    for evaluator in proposal.target.evaluators:
        if proposal.evaluators.get(evaluator.name, EvaluatorTable()).params != evaluator.params:
            changed.append(f"[evaluators.{evaluator.name}] params")
    return [
        f"Warning: {what} changed after {run.id} was made, and this verifies what it was then. "
        "For what it is now, make a new run: tracegrad run"
        for what in changed
    ]


def validate_cohort(backend: VerificationBackend, store: Store, plan: Plan, observer: Observer) -> ValidatedCohort:
    baselines = read_baselines(backend, store, plan.proposal.target.cohort, observer)
    validated = assess_cohort(backend, store, plan, baselines)
    proposal = plan.proposal
    names_measures = named_measures(proposal.options) or any(
        table.evaluations for table in proposal.evaluators.values()
    )
    if names_measures and validated.estimate.runs:
        scores = backend.stored_evaluations([baseline.session_id for baseline in baselines])
        require_known_measures(
            proposal.options, proposal.evaluators, scored_measures(proposal.target.evaluators, scores)
        )
    for finding in [*_changes_since(store, proposal), *validated.outlook.findings]:
        observer.notice(finding)
    slow = recorded_pace_warning(baselines, plan.proposal.options.start_limit_seconds)
    if slow and validated.estimate.runs:
        observer.notice(slow)
    return validated
