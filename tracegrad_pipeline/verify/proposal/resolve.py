"""Finding or making the run that a command means, and pairing it with what the command asks."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from tracegrad_pipeline.errors import InvalidInput, NotFound, StoreError
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.catalog import Target
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.messages import refusal
from tracegrad_pipeline.model.options import SELECTION, Options
from tracegrad_pipeline.model.proposal import Proposal
from tracegrad_pipeline.model.run import Run
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.store import optimiser
from tracegrad_pipeline.store.cache import drop_earlier_caches
from tracegrad_pipeline.store.decisions import load_decisions
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.latest import last_request
from tracegrad_pipeline.store.settings import Settings, load_settings
from tracegrad_pipeline.verify.proposal.file_edits import with_applied_edits
from tracegrad_pipeline.verify.proposal.from_files import draft_run, project_path
from tracegrad_pipeline.verify.proposal.known_names import cohort_reference, require_known_evaluators
from tracegrad_pipeline.verify.proposal.recorded import Recorded
from tracegrad_pipeline.verify.proposal.sessions import evaluators_for, frozen, pinned_evaluator, select_newest
from tracegrad_pipeline.verify.traces import Traces

_HOW_IT_WAS_MADE = {
    "id",
    "created",
    "format_version",
    "from_run_config",
    "base",
    "recorded_prompt",
    "selection",
    "settings",
}


def _saved(store: Store, draft: Run, run_id: str | None = None) -> Run:
    run = draft.model_copy(update={"id": run_id or store.allocate("run"), "created": datetime.now(UTC)})
    store.save_run(run)
    return run


def _drafted(
    backend: VerificationBackend, store: Store, asked: Options, observer: Observer, *, keeping: Sequence[Options]
) -> Run:
    settings = load_settings(store.root)
    draft = draft_run(backend, store, settings, asked, observer, keeping=keeping)
    return draft.model_copy(
        update={"selection": settings.options(asked).model_dump(include=SELECTION, exclude_none=True)}
    )


def create_run(
    backend: VerificationBackend, store: Store, asked: Options, observer: Observer, others: Sequence[Options] = ()
) -> Run:
    """`others` are the changes that are to be tried on the same sessions."""
    return _saved(store, _drafted(backend, store, asked, observer, keeping=[asked, *others]))


def _same_or_new(store: Store, draft: Run) -> Run:
    def essence(run: Run) -> list[dict[str, object]]:
        return [each.model_dump(exclude=_HOW_IT_WAS_MADE) for each in run.files]

    wanted = essence(draft)
    with store.locked("runs"):
        for run_id in reversed(store.run_ids()):
            with suppress(StoreError):
                if (run := store.run(run_id)) and run.candidate == draft.candidate and essence(run) == wanted:
                    store.make_latest(run.id)
                    return run
        return _saved(store, draft)


def _names(reference: str, name: str, *versions: object) -> bool:
    spellings = [name, *(f"{name}@{version}" for version in versions)]
    return reference in spellings or reference.partition("/")[2] in spellings


def _names_its_cohort(reference: str | None, target: Target) -> bool:
    cohort = target.cohort
    return not reference or _names(reference, cohort.name, cohort.version, cohort.display_version)


def _names_its_evaluators(references: list[str], target: Target) -> bool:
    return all(any(_names(each, ours.name, ours.version) for ours in target.evaluators) for each in references)


def find_run(
    backend: VerificationBackend,
    store: Store,
    run_id: str | None,
    asked: Options,
    observer: Observer,
    others: Sequence[Options] = (),
) -> str:
    """The run that `verify` means: the one with this change, or a stored one, scored as is now asked."""
    settings = load_settings(store.root)
    if (
        run_id is None
        and asked.names_sessions
        and not asked.names_a_change
        and (latest := store.run(store.choose_run(None)))
    ):
        asked = _as_it_was_made(backend, latest, asked) if latest.candidate_file or not latest.edits_a_prompt else asked
    if asked.names_a_change and run_id is None:
        # A rerun takes the newest sessions, unless it is one that was interrupted.
        requests = (last_request(store, each) for each in store.run_ids()[-20:])
        keep = not asked.rerun or any(each and each.kind == "rerun" and not each.answered for each in requests)
        return _same_or_new(store, _drafted(backend, store, asked, observer, keeping=[asked, *others] * keep)).id
    run_id = store.choose_run(run_id)
    run, options = store.run(run_id), settings.options(asked)
    if run is None or run.target is None or optimiser.is_optimisers(store, run_id):
        return run_id
    named = asked.evaluator or (options.evaluator if not run.target.evaluators else [])
    # A run that nothing scores takes up an evaluator that has been registered for its agent since.
    newly_scored = not run.target.evaluators and len(backend.agent_scorers(run.target.cohort.agent_id)) == 1
    if not newly_scored and _names_its_evaluators(named, run.target) and len(named) in (0, len(run.target.evaluators)):
        return run_id
    evaluators = evaluators_for(backend, settings, options, run.target.cohort, observer)
    changes: dict[str, object] = {
        "target": run.target.model_copy(update={"evaluators": evaluators}),
        "evaluation": asked.evaluation,
    }
    changes["settings"] = settings.target_names
    return _same_or_new(store, run.model_copy(update=changes)).id


def _optimisers_target(
    backend: VerificationBackend, store: Store, settings: Settings, options: Options, run_id: str, observer: Observer
) -> Target | None:
    source = optimiser.source(store, run_id)
    if source is None:
        if not options.names_sessions:
            return None
        cohort = (
            backend.cohort(options.cohort)
            if options.cohort
            else frozen(backend, select_newest(backend, options), lambda _: None, observer)
        )
        evaluators = evaluators_for(backend, settings, options, cohort, observer)
        return Target(cohort=cohort, agent_version_id=backend.cohort_agent_version(cohort), evaluators=evaluators)
    pinned, version = source.fingerprint, source.meta.agent_version_id
    cohort = backend.cohort_by_id(str(pinned.cohort_version_id))
    name = backend.evaluator_names().get(str(pinned.evaluator_id))
    if name is None:
        raise NotFound(f"The optimiser's evaluator {pinned.evaluator_id} is not on this server. Check KITARU_API_URL.")
    return Target(
        cohort=cohort,
        agent_version_id=str(version) if version else backend.cohort_agent_version(cohort),
        evaluators=[pinned_evaluator(backend, settings, f"{name}@{pinned.evaluator_version}")],
    )


def _resolve_optimisers(
    backend: VerificationBackend, store: Store, settings: Settings, options: Options, run: Run, observer: Observer
) -> Run:
    if run.target is None and (target := _optimisers_target(backend, store, settings, options, run.id, observer)):
        traces = Traces(backend, store)
        recorded = Recorded(traces, lambda: traces.baselines(backend.cohort_sessions(target.cohort), observer))
        run = with_applied_edits(store, run.model_copy(update={"target": target}), recorded)
    store.save_run(run)
    return run


def _file_differs(store: Store, name: str | None, text: str) -> bool:
    with suppress(InvalidInput):
        return name is not None and read_text(store.root / name) != text
    return False


def _edited_files(store: Store, run: Run) -> list[str]:
    return [each.name for each in run.files if _file_differs(store, each.candidate_file, each.candidate)]


def _contradiction(store: Store, run: Run, asked: Options) -> str | None:
    """Run config may repeat what made a run. This names the first thing in which it does not."""
    candidate = asked.candidate and read_text(store.root / project_path(store, asked.candidate))
    same = {
        "prompt": not asked.prompt or project_path(store, asked.prompt) == run.prompt_file,
        "candidate": candidate in (None, run.candidate),
        "base": asked.base in (None, run.base),
        "model": asked.model in (None, run.model),
        "agent version": not asked.agent_version or f"@{run.agent_version}".endswith(f"@{asked.agent_version}"),
        "cohort": _names_its_cohort(asked.cohort, run.target) if run.target else not asked.names_sessions,
        "choice of sessions": asked.model_dump(include=SELECTION, exclude_none=True).items() <= run.selection.items(),
        "evaluator": _names_its_evaluators(asked.evaluator, run.target) if run.target else True,
    }
    return next((name for name, unchanged in same.items() if not unchanged), None)


def _has_spent(store: Store, run: Run) -> bool:
    paid = last_request(store, run.id) or load_decisions(store, run.id).history
    return bool(paid) or store.asset_path(run.id, "experiment_run").exists()


def _as_it_was_made(backend: VerificationBackend, run: Run, asked: Options) -> Options:
    """What made the run, corrected by what is asked now."""
    made: dict[str, object] = {}
    if not asked.names_a_change:
        made = {"base": run.base} if run.more else {"candidate": run.candidate_file}
        made |= {"model": run.model, "agent_version": run.agent_version}
    elif not (asked.candidate or asked.model or asked.agent_version or run.more) and asked.base == run.base:
        made = {"candidate": run.candidate_file}
    if (asked.candidate or made.get("candidate")) and not (asked.prompt or asked.base):
        made |= {"base": run.base, "prompt": None if run.in_place else run.prompt_file or None}
    if run.target:
        made["evaluator"] = [each.label for each in run.target.evaluators] or None
        made["cohort"] = None if asked.names_sessions else cohort_reference(backend, run.target)
        made |= run.selection if asked.names_sessions and not asked.cohort else {}
    kept = {name: value for name, value in made.items() if value is not None}
    return Options.model_validate(kept | asked.model_dump(exclude_unset=True))


def _load_or_make(
    backend: VerificationBackend, store: Store, run_id: str, asked: Options, observer: Observer, *, may_make: bool
) -> Run:
    settings = load_settings(store.root)

    def make(options: Options) -> Run:
        draft = _drafted(backend, store, options, observer, keeping=[] if options.rerun else [options])
        return _saved(store, draft.model_copy(update={"from_run_config": True}), run_id)

    if store.run(run_id) is None and not optimiser.is_optimisers(store, run_id):
        return make(asked)
    run = optimiser.load_run(store, run_id, asked.accept)
    if optimiser.is_optimisers(store, run_id):
        return _resolve_optimisers(backend, store, settings, settings.options(asked), run, observer)
    what = _contradiction(store, run, asked)
    baseline_file = None if run.in_place else run.prompt_file or None
    edited = _edited_files(store, run) or _file_differs(store, baseline_file, run.baseline)
    if may_make and (what or (edited and (run.from_run_config or asked.candidate))) and not _has_spent(store, run):
        return make(_as_it_was_made(backend, run, asked))
    if what:
        raise refusal("run_never_changes", run=run_id, what=what)
    return run


def changes_since(store: Store, proposal: Proposal) -> list[Finding]:
    """A run never changes, which surprises whoever edits a file and verifies again."""
    run, target, settings = proposal.run, proposal.target, load_settings(store.root)
    changed = _edited_files(store, run)
    changed += [
        f"[evaluators.{each.name}] params"
        for each in target.evaluators
        if settings.evaluator(each.name).params != each.params
    ]
    if run.settings is not None:
        changed += [
            f"`{name}` in tracegrad.toml"
            for name, now in settings.target_names.items()
            if now != run.settings.get(name)
        ]
    elif settings.kitaru and not _names_its_cohort(settings.kitaru.cohort, target):
        changed.append("`cohort` in tracegrad.toml")
    return [finding("changed_since", what=what, run=run.id) for what in changed]


def propose(
    backend: VerificationBackend,
    store: Store,
    run_id: str,
    asked: Options,
    request_id: str,
    observer: Observer,
    *,
    may_make: bool,
) -> Proposal:
    """Load the run. With `may_make`, as from Dagster, a new id makes one, and one that has spent nothing is fixed."""
    settings = load_settings(store.root)
    drop_earlier_caches(store)
    with store.locked(store.home("run", run_id).name):
        run = _load_or_make(backend, store, run_id, asked, observer, may_make=may_make)
    if run.target is None:
        raise refusal("no_backend", run=run_id)
    require_known_evaluators(backend, settings.evaluators, run.target.evaluators)
    options = settings.options(asked)
    options = options.model_copy(update={"evaluation": asked.evaluation or run.evaluation or options.evaluation})
    if options.fail_fast and not options.fail_on:
        raise refusal("fail_fast_alone")
    proposal = Proposal(
        run=run,
        target=run.target,
        options=options,
        evaluators=settings.evaluators,
        tools=settings.tools,
        request_id=request_id,
    )
    earlier = last_request(store, run_id)
    unanswered = earlier and not earlier.answered and earlier.kind == proposal.kind
    return proposal.model_copy(update={"resumes": earlier.id if earlier and unanswered else None})
