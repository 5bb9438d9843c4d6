"""Making a run, and pairing it with what one command asks of it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from tracegrad_pipeline.errors import InvalidInput, NotFound, Refusal, refuse_if_any
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.run import Cohort, Run, Target, require_a_change
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.records import StoredRecord
from tracegrad_pipeline.rules.cohort import SEVERAL_PARTS, commonest_prompt, size_problems
from tracegrad_pipeline.rules.scoring import deciding_measure
from tracegrad_pipeline.store import optimiser
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.settings import EvaluatorTable, Options, Settings, load_settings
from tracegrad_pipeline.text import listing
from tracegrad_pipeline.verify.naming import require_known_evaluators, scored_measures
from tracegrad_pipeline.verify.traces import read_baselines, recorded_prompt

_SET_UP = (
    "To verify, point tracegrad at Kitaru (KITARU_API_URL, or `kitaru login`), start a worker where your agent "
    "runs, and name a cohort: tracegrad run --prompt FILE --candidate FILE --cohort NAME"
)


class Proposal(StoredRecord):
    run: Run
    target: Target
    options: Options
    evaluators: dict[str, EvaluatorTable]
    request_id: str
    """Shared by a request's retries and re-executions, so that --rerun is granted to it only once."""


def _evaluator(backend: VerificationBackend, settings: Settings, reference: str) -> Evaluator:
    table = settings.evaluator(reference)
    return backend.evaluator(reference, table.params, table.connection)


def _scorer(backend: VerificationBackend, cohort: Cohort, scores: list[Evaluation]) -> str:
    names = {score.evaluator for score in scores}
    if len(names) == 1:
        return f"{scores[0].evaluator}@{max(score.evaluator_version for score in scores)}"
    found = "Several evaluators have" if names else "No evaluator has"
    choices = listing(
        names or (name for name in backend.evaluator_names().values() if not name.startswith("tracegrad-"))
    )
    raise Refusal(f"{found} scored {cohort.label}. Choose with --evaluator NAME: {choices}.")


def _resolve_target(backend: VerificationBackend, settings: Settings, options: Options) -> Target:
    if options.cohort is None:
        raise Refusal('No cohort is named. Pass --cohort NAME, or set cohort = "NAME" under [kitaru].')
    cohort = backend.cohort(options.cohort)
    refuse_if_any(size_problems(cohort) if cohort.size else [])
    session_ids = [session.id for session in backend.cohort_sessions(cohort)]
    scores = backend.stored_evaluations(session_ids)
    evaluators = [
        _evaluator(backend, settings, each) for each in options.evaluator or [_scorer(backend, cohort, scores)]
    ]
    if len({each.name for each in evaluators}) < len(evaluators):
        raise InvalidInput("An evaluator is named twice. Name one version of each.")
    require_known_evaluators(backend, settings.evaluators, evaluators)
    # Asked now where the cohort's scores already show the choices; otherwise after the run, for free.
    deciding_measure(options.evaluation, evaluators[0].name, scored_measures(evaluators, scores))
    return Target(cohort=cohort, agent_version_id=backend.cohort_agent_version(cohort), evaluators=evaluators)


def _optimisers_target(backend: VerificationBackend, settings: Settings, source: optimiser.Source) -> Target:
    pinned = source.fingerprint
    cohort = backend.cohort_by_id(str(pinned.cohort_version_id))
    name = backend.evaluator_names().get(str(pinned.evaluator_id))
    if name is None:
        raise NotFound(f"The optimiser's evaluator {pinned.evaluator_id} is not on this server. Check KITARU_API_URL.")
    version = source.meta.agent_version_id
    return Target(
        cohort=cohort,
        agent_version_id=str(version) if version else backend.cohort_agent_version(cohort),
        evaluators=[_evaluator(backend, settings, f"{name}@{pinned.evaluator_version}")],
    )


def _project_path(store: Store, name: str) -> str:
    """Relative where it can be, so that the project can move. A symlink to the file stays one."""
    path = store.root / Path(name).expanduser()
    path = path.parent.resolve() / path.name
    return str(path.relative_to(store.root) if path.is_relative_to(store.root) else path)


def _recorded_baseline(backend: VerificationBackend, store: Store, cohort: Cohort, observer: Observer) -> str:
    commonest = commonest_prompt(read_baselines(backend, store, cohort, observer))
    if commonest is None:
        raise Refusal(f"No system prompt can be read from {cohort.label}. Name the baseline with --prompt FILE.")
    if commonest[0].prompt_parts > 1:
        raise Refusal(f"The recorded prompt cannot be the baseline. {SEVERAL_PARTS}")
    observer.notice(f"The baseline is the prompt that {commonest[1]} of {cohort.size} sessions recorded.")
    return recorded_prompt(backend, store, commonest[0])


def create_run(
    backend: VerificationBackend,
    store: Store,
    given: Mapping[str, object],
    observer: Observer,
    run_id: str | None = None,
) -> Run:
    settings = load_settings(store.root)
    options = settings.options(given)
    if options.candidate is None:
        raise InvalidInput("A new run needs a candidate file: set `candidate` in the config of the proposal asset.")
    candidate_file = _project_path(store, options.candidate)
    prompt_file = _project_path(store, options.prompt or options.candidate)
    candidate = read_text(store.root / candidate_file)
    baseline = read_text(store.root / prompt_file) if options.prompt else ""
    require_a_change(baseline, candidate)
    has_backend = options.cohort or options.evaluator or settings.kitaru is not None
    target = _resolve_target(backend, settings, options) if has_backend else None
    if not options.prompt:
        if target is None:
            raise Refusal("Without --prompt the baseline comes from a cohort. Pass --prompt FILE or --cohort NAME.")
        baseline = _recorded_baseline(backend, store, target.cohort, observer)
        require_a_change(baseline, candidate)
    run = Run(
        id=run_id or store.allocate("run"),
        created=datetime.now(UTC),
        prompt_file=prompt_file,
        candidate_file=candidate_file,
        baseline=baseline,
        candidate=candidate,
        target=target,
        evaluation=options.evaluation if given.get("evaluation") else None,
    )
    store.save_run(run)
    return run


def _require_same_run(store: Store, run: Run, target: Target, given: Options) -> None:
    """Run config may repeat what made a run, but cannot change it."""

    def names(reference: str, name: str, *versions: object) -> bool:
        spellings = [name, *(f"{name}@{version}" for version in versions)]
        return reference in spellings or reference.partition("/")[2] in spellings

    cohort = target.cohort
    same = {
        "prompt": not given.prompt or _project_path(store, given.prompt) == run.prompt_file,
        "candidate": not given.candidate
        or read_text(store.root / _project_path(store, given.candidate)) == run.candidate,
        "cohort": not given.cohort or names(given.cohort, cohort.name, cohort.version, cohort.display_version),
        "evaluator": all(any(names(ref, e.name, e.version) for e in target.evaluators) for ref in given.evaluator),
    }
    if changed := [name for name, unchanged in same.items() if not unchanged]:
        raise Refusal(f"{run.id} was made with another {changed[0]}, and a run never changes. Use a new partition.")


def propose(
    backend: VerificationBackend,
    store: Store,
    run_id: str,
    given: Mapping[str, object],
    request_id: str,
    observer: Observer,
) -> Proposal:
    """Load the run, or make it if this id is new."""
    settings = load_settings(store.root)
    asked = Settings().options(given)
    with store.locked(store.home("run", run_id).name):
        if store.run(run_id) is None and not optimiser.is_optimisers(store, run_id):
            create_run(backend, store, given, observer, run_id)
        run = optimiser.load_run(store, run_id, asked.accept)
        options = settings.options({**given, "evaluation": asked.evaluation or run.evaluation})
        if run.candidate_file is None:
            target = run.target
            if target is None and (source := optimiser.source(store, run_id)):
                target = _optimisers_target(backend, settings, source)
            elif target is None and options.cohort:
                target = _resolve_target(backend, settings, options)
            run = run.model_copy(update={"target": target})
            store.save_run(run)
    if run.target is None:
        raise Refusal(f"{run_id} has no backend: it names no cohort. {_SET_UP}")
    _require_same_run(store, run, run.target, asked)
    require_known_evaluators(backend, settings.evaluators, run.target.evaluators)
    return Proposal(run=run, target=run.target, options=options, evaluators=settings.evaluators, request_id=request_id)
