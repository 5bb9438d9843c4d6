"""Making a run from what was asked: reading its files, and setting them beside the recorded prompts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.catalog import Cohort, Target
from tracegrad_pipeline.model.messages import refusal, refuse_if_any
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.run import Run, require_a_change
from tracegrad_pipeline.model.trial import trial_key
from tracegrad_pipeline.ports import Observer, Silent, VerificationBackend
from tracegrad_pipeline.rules.cohort import size_problems
from tracegrad_pipeline.sources import git
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import Settings
from tracegrad_pipeline.text import printable
from tracegrad_pipeline.verify.proposal.file_edits import receipt_of, with_applied_edits, with_edits
from tracegrad_pipeline.verify.proposal.recorded import Recorded, with_recorded_baseline
from tracegrad_pipeline.verify.proposal.sessions import evaluators_for, frozen, select_newest
from tracegrad_pipeline.verify.proposal.several_files import as_one_change, changed_prompt_files
from tracegrad_pipeline.verify.proposal.unsent import require_all_is_sent
from tracegrad_pipeline.verify.traces import Traces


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
    if not options.names_a_change:
        raise refusal("no_change")
    if sum(map(bool, (options.candidate, options.model, options.agent_version))) > 1:
        raise refusal("two_changes")
    if options.prompt and options.base:
        raise refusal("two_baselines")
    blank = Run(
        id="", created=datetime.now(UTC), prompt_file="", candidate_file=None, baseline="", candidate="", target=None
    )
    if options.candidate is None:
        if options.prompt or (options.base and (options.model or options.agent_version)):
            raise refusal("baseline_without_candidate")
        return blank.model_copy(update={"model": options.model, "base": options.base})
    candidate_file = project_path(store, options.candidate)
    prompt_file = project_path(store, options.prompt or options.candidate)
    candidate = read_text(store.root / candidate_file)
    baseline = read_text(store.root / prompt_file) if options.prompt else ""
    baseline = git.read_at(store.root / prompt_file, options.base) if options.base else baseline
    require_a_change(baseline, candidate)
    files = {"prompt_file": prompt_file, "candidate_file": candidate_file, "base": options.base}
    return blank.model_copy(update=files | {"baseline": baseline, "candidate": candidate})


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


@dataclass(frozen=True)
class _Sessions:
    """What a change is set beside."""

    recorded: Recorded
    agent_id: str
    label: str


def _resolved_file(store: Store, run: Run, recorded: Recorded) -> Run:
    if run.recorded_prompt:
        return run
    receipt = receipt_of(store, run)
    run = with_applied_edits(store, with_edits(run, recorded, receipt), recorded)
    require_all_is_sent(store, run, receipt, recorded)
    return run


def _resolved(
    backend: VerificationBackend, store: Store, run: Run, options: Options, sessions: _Sessions, observer: Observer
) -> Run:
    run, recorded = _with_version(backend, run, options.agent_version, sessions.agent_id), sessions.recorded
    if not run.edits_a_prompt:
        return run
    if run.base and not run.prompt_file:
        files = changed_prompt_files(store, run, run.base, recorded, observer)
    elif run.baseline_is_recorded and not run.baseline:
        files = [with_recorded_baseline(store, run, recorded, sessions.label, observer)]
    else:
        files = [run]
    return as_one_change(store, [_resolved_file(store, each, recorded) for each in files], recorded, sessions.agent_id)


def _most_tried(
    backend: VerificationBackend, runs: Sequence[Run], versions: Sequence[str], cohorts: Sequence[Cohort]
) -> Cohort | None:
    keys = {
        trial_key(change, cohort.version_id, version): position
        for change in (run.change for run in runs)
        for position, cohort in enumerate(cohorts)
        for version in ([change.agent_version_id] if change.agent_version_id else versions)
    }
    found = backend.tried_keys(list(keys))
    tried = Counter(position for key, position in keys.items() if key in found)
    return cohorts[max(sorted(tried), key=tried.__getitem__)] if tried else None


def draft_run(
    backend: VerificationBackend,
    store: Store,
    settings: Settings,
    asked: Options,
    observer: Observer,
    *,
    keeping: Sequence[Options],
) -> Run:
    """A run without an id. If a change in `keeping` was tried on an agent's last sessions, the run keeps those."""
    options = settings.options(asked)
    run = _from_files(store, options).model_copy(
        update={"evaluation": asked.evaluation, "settings": settings.target_names}
    )
    if not (options.names_sessions or options.evaluator or settings.kitaru is not None or not options.candidate):
        if run.baseline_is_recorded and not run.baseline:
            raise refusal("no_baseline")
        return run if run.in_place else with_edits(run, None)
    traces = Traces(backend, store)
    if options.cohort:
        cohort = backend.cohort(options.cohort)
        refuse_if_any(size_problems(cohort) if cohort.size else [])
        recorded = Recorded(traces, lambda: traces.baselines(backend.cohort_sessions(cohort), observer))
        run = _resolved(backend, store, run, options, _Sessions(recorded, cohort.agent_id, cohort.label), observer)
        version_id = backend.cohort_agent_version(cohort)
    else:
        selection = select_newest(backend, options)
        recorded = Recorded(traces, lambda: traces.baselines(selection.sessions, observer))
        sessions = _Sessions(recorded, selection.agent_id, f"the last sessions of {options.agent}")
        run = _resolved(backend, store, run, options, sessions, observer)
        others = (settings.options(each) for each in keeping if each != asked)
        runs = [run] * (asked in keeping)
        runs += [_resolved(backend, store, _from_files(store, each), each, sessions, Silent()) for each in others]
        cohort = frozen(
            backend, selection, lambda found: _most_tried(backend, runs, selection.versions, found), observer
        )
        version_id = selection.agent_version_id if selection.is_in(cohort) else backend.cohort_agent_version(cohort)
    if run.agent_version and run.agent_version_id == version_id:
        raise refusal("same_version", version=run.agent_version)
    evaluators = evaluators_for(backend, settings, options, cohort, observer)
    return run.model_copy(update={"target": Target(cohort=cohort, agent_version_id=version_id, evaluators=evaluators)})
