"""Making a run from what was asked: reading its files, and setting them beside the recorded prompts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.catalog import Cohort, Target
from tracegrad_pipeline.model.change import Text
from tracegrad_pipeline.model.decision import Receipt
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import refusal, refuse_if_any
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.run import Run, require_a_change
from tracegrad_pipeline.model.session import Trace, whole_prompt
from tracegrad_pipeline.model.trial import trial_key
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.rules.cohort import commonest_prompt, size_problems
from tracegrad_pipeline.rules.prompts.lineage import applied_since, kept_strings
from tracegrad_pipeline.rules.prompts.patterns import finder
from tracegrad_pipeline.rules.prompts.rewrite import distinct_prompts
from tracegrad_pipeline.sources import git
from tracegrad_pipeline.sources.documents import differing_strings, is_structured, read_document, whole_text
from tracegrad_pipeline.store.decisions import all_decisions, receipt_path
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.store.settings import Settings
from tracegrad_pipeline.text import printable, prompt_hash, trimmed_hash
from tracegrad_pipeline.verify.proposal.sessions import evaluators_for, frozen, select_newest
from tracegrad_pipeline.verify.traces import Traces

# Enough to tell which strings of a file are prompts.
_SAMPLED_PROMPTS = 200


def project_path(store: Store, name: str) -> str:
    """Relative where it can be, so that the project can move. A symlink to the file stays one."""
    path = store.root / Path(name).expanduser()
    path = path.parent.resolve() / path.name
    inside = str(path.relative_to(store.root) if path.is_relative_to(store.root) else path)
    if inside != printable(inside):
        raise InvalidInput(f"The name {inside} is not UTF-8, or holds a control character. Rename the file.")
    return inside


def _from_files(store: Store, options: Options) -> Run:
    """The run as far as its files give it. A baseline that nobody named is left empty."""
    if sum(map(bool, (options.candidate, options.model, options.agent_version))) != 1:
        raise refusal("two_changes" if options.names_a_change else "no_change")
    if options.prompt and options.base:
        raise refusal("two_baselines")
    blank = Run(
        id="", created=datetime.now(UTC), prompt_file="", candidate_file=None, baseline="", candidate="", target=None
    )
    if options.candidate is None:
        if options.prompt or options.base:
            raise refusal("baseline_without_candidate")
        return blank.model_copy(update={"model": options.model})
    candidate_file = project_path(store, options.candidate)
    prompt_file = project_path(store, options.prompt or options.candidate)
    candidate = read_text(store.root / candidate_file)
    baseline = read_text(store.root / prompt_file) if options.prompt else ""
    baseline = git.read_at(store.root / prompt_file, options.base) if options.base else baseline
    require_a_change(baseline, candidate)
    files = {"prompt_file": prompt_file, "candidate_file": candidate_file, "base": options.base}
    return blank.model_copy(update=files | {"baseline": baseline, "candidate": candidate})


class Recorded:
    """The cohort's prompts, read only if a run turns out to need them."""

    def __init__(self, traces: Traces, baselines: Callable[[], list[Trace]]) -> None:
        self.traces, self.baselines = traces, cache(baselines)
        self.prompts = cache(lambda: list(islice(self.every_prompt(), _SAMPLED_PROMPTS)))

    def every_prompt(self) -> Iterator[str]:
        return (whole_prompt(self.traces.prompt(each)) for each in distinct_prompts(self.baselines()))

    def hold(self, text: Text) -> bool:
        return any(map(finder(text).matched_weight, self.prompts()))


def _with_recorded_baseline(run: Run, recorded: Recorded, label: str, observer: Observer) -> Run:
    commonest = commonest_prompt(recorded.baselines())
    if commonest is None:
        raise refusal("no_recorded_prompt", cohort=label)
    example, count = commonest
    parts = recorded.traces.prompt(example.root_calls[0].prompt_hash or "")
    # What LangGraph's middleware appends comes after the agent's own prompt.
    if len(parts) > 1 and example.framework != "langgraph":
        raise refusal("several_parts", file=run.name)
    baseline = whole_prompt(parts[:1])
    if is_structured(run.prompt_file) and not _same_layout(run.prompt_file, baseline, run.candidate):
        raise refusal("needs_baseline", file=run.name)
    observer.notice(finding("recorded_baseline", count=count, total=len(recorded.baselines())))
    require_a_change(baseline, run.candidate)
    return run.model_copy(update={"baseline": baseline, "recorded_prompt": prompt_hash(baseline)})


def _same_layout(name: str, recorded: str, candidate: str) -> bool:
    """An agent may send a whole JSON or YAML file as its prompt, and then the recording looks like the file."""
    with suppress(InvalidInput):
        ours, theirs = ({place for place, _ in read_document(name, text).shape} for text in (candidate, recorded))
        return not name.endswith(".py") and len(ours & theirs) > max(2, len(ours) / 2)
    return False


def _with_edits(run: Run, recorded: Recorded | None) -> Run:
    if run.recorded_prompt or not is_structured(run.prompt_file):
        return run
    if recorded and trimmed_hash(run.baseline) in map(trimmed_hash, recorded.prompts()):
        return run
    baseline, candidate = (read_document(run.prompt_file, text) for text in (run.baseline, run.candidate))
    edits = differing_strings(run.name, baseline, candidate)
    if not edits:
        raise Refusal(
            f"{run.name} differs from its baseline only in comments and layout, so there is nothing to verify."
        )
    edited = {edit.after.pieces for edit in edits}
    in_prompts = [
        each.holder
        for each in candidate.strings
        if each.text.pieces in edited or (recorded and each.text.is_prose and recorded.hold(each.text))
    ]
    return run.model_copy(update={"edits": edits, "prompt_strings": candidate.vouched_for(in_prompts)})


def with_applied_edits(store: Store, run: Run, recorded: Recorded) -> Run:
    """After an apply, the cohort is a recording of an earlier prompt. The receipt says what has happened since."""
    receipt = read_record(receipt_path(store.root / run.prompt_file), Receipt)
    if receipt is None or run.recorded_prompt:
        return run

    def known(wanted: str) -> str | None:
        applied = (each.baseline for run_id in all_decisions(store) if (each := store.run(run_id)))
        texts = (text + end for source in (recorded.prompts(), applied) for text in source for end in ("", "\n"))
        return next((text for text in texts if prompt_hash(text) == wanted), None)

    document = whole_text(run.baseline) if run.edits is None else read_document(run.prompt_file, run.baseline)
    strings = list(dict.fromkeys(each.text for each in document.strings))
    changes: dict[str, object] = {
        "applied_edits": applied_since(strings, receipt.applies, recorded.every_prompt, known)
    }
    if run.edits is not None:
        # What an earlier edit verified is still a prompt, although no session has recorded it yet.
        candidate = read_document(run.prompt_file, run.candidate)
        changes["prompt_strings"] = candidate.vouched_for([*run.prompt_strings, *receipt.prompt_strings])
    return run.model_copy(update=changes)


def _with_kept_strings(run: Run, recorded: Recorded) -> Run:
    if run.edits is None:
        return run
    strings = (each.text for each in read_document(run.prompt_file, run.baseline).strings)
    return run.model_copy(update={"kept": kept_strings(strings, [*run.edits, *run.change.edits], recorded.prompts())})


def _resolved(store: Store, run: Run, recorded: Recorded, label: str, observer: Observer) -> Run:
    if not run.edits_a_prompt:
        return run
    if run.baseline_is_recorded and not run.baseline:
        run = _with_recorded_baseline(run, recorded, label, observer)
    return _with_kept_strings(with_applied_edits(store, _with_edits(run, recorded), recorded), recorded)


def _with_version(backend: VerificationBackend, run: Run, reference: str | None, agent_id: str) -> Run:
    if reference is None:
        return run
    latest = backend.agent_version(backend.latest_version_id(agent_id) or "")
    name, _, number = reference.rpartition("@")
    if name not in ("", latest.agent_name):
        raise InvalidInput(
            f"{reference} is not a version of {latest.agent_name}. For another agent, use shadow replay."
        )
    version = backend.agent_version(backend.agent_version_id(f"{latest.agent_name}@{number}"))
    return run.model_copy(update={"agent_version_id": version.id, "agent_version": version.label})


def draft_run(
    backend: VerificationBackend,
    store: Store,
    settings: Settings,
    asked: Options,
    observer: Observer,
    *,
    keep_cohort: bool,
) -> Run:
    """A run without an id. With `keep_cohort`, a change that has been tried on an agent's last sessions keeps them."""
    options = settings.options(asked)
    run = _from_files(store, options).model_copy(
        update={"evaluation": asked.evaluation, "settings": settings.target_names}
    )
    if not (options.names_sessions or options.evaluator or settings.kitaru is not None or not options.candidate):
        if run.baseline_is_recorded and not run.baseline:
            raise refusal("no_baseline")
        return run if run.in_place else _with_edits(run, None)
    traces = Traces(backend, store)
    if options.cohort:
        cohort = backend.cohort(options.cohort)
        refuse_if_any(size_problems(cohort) if cohort.size else [])
        recorded = Recorded(traces, lambda: traces.baselines(backend.cohort_sessions(cohort), observer))
        run = _with_version(backend, run, options.agent_version, cohort.agent_id)
        run, version_id = _resolved(store, run, recorded, cohort.label, observer), backend.cohort_agent_version(cohort)
    else:
        selection = select_newest(backend, options)
        recorded, version_id = (
            Recorded(traces, lambda: traces.baselines(selection.sessions, observer)),
            selection.agent_version_id,
        )
        run = _with_version(backend, run, options.agent_version, selection.agent_id)
        run = _resolved(store, run, recorded, f"the last sessions of {options.agent}", observer)

        def tried(cohorts: Sequence[Cohort]) -> Cohort | None:
            version = run.agent_version_id or selection.agent_version_id
            keys = {trial_key(run.change, each.version_id, version): each for each in cohorts if keep_cohort}
            found = backend.tried_keys(list(keys))
            return next((cohort for key, cohort in keys.items() if key in found), None)

        cohort = frozen(backend, selection, tried, observer)
    if run.agent_version and run.agent_version_id == version_id:
        raise refusal("same_version", version=run.agent_version)
    evaluators = evaluators_for(backend, settings, options, cohort, observer)
    return run.model_copy(update={"target": Target(cohort=cohort, agent_version_id=version_id, evaluators=evaluators)})
