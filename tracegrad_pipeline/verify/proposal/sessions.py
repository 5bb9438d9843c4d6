"""From names to what a run is tried on: its sessions, their agent version and the evaluators."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from tracegrad_pipeline.errors import InvalidInput, Refusal
from tracegrad_pipeline.model.catalog import Cohort, Evaluator
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.messages import refusal
from tracegrad_pipeline.model.options import Options, parse_age
from tracegrad_pipeline.model.session import SessionRef
from tracegrad_pipeline.ports import Observer, VerificationBackend
from tracegrad_pipeline.rules.scores import deciding_measure
from tracegrad_pipeline.shared.hashing import digest
from tracegrad_pipeline.store.settings import Settings
from tracegrad_pipeline.text import counted, listing
from tracegrad_pipeline.verify.proposal.known_names import require_known_evaluators, scored_measures

DEFAULT_LAST = 50
# After a deployment the newest version has few sessions, and all that came before must not be listed to learn that.
_LOOK_BACK = 5
# A new version's sessions take over once there are this many, or half as many as the version before has.
_ENOUGH_NEW_SESSIONS = 20


@dataclass(frozen=True)
class Selection:
    """An agent's newest sessions, which are not frozen yet."""

    agent_id: str
    agent_version_id: str
    sessions: list[SessionRef]
    left_out: str
    asked: str
    """A hash of how they were chosen."""
    versions: list[str]
    """Those of the agent that a cohort of its last sessions may have been frozen from."""
    notices: list[Finding]

    @property
    def members(self) -> str:
        return digest(sorted(session.id for session in self.sessions), 12)

    def is_in(self, cohort: Cohort) -> bool:
        return (cohort.display_version or "").endswith(self.members)


def select_newest(backend: VerificationBackend, options: Options) -> Selection:
    if options.agent is None:
        raise refusal("no_sessions")
    agent_id, wanted = backend.agent_id(options.agent), options.last or DEFAULT_LAST
    since = datetime.now(UTC) - parse_age(options.since) if options.since else None
    by_version: dict[str, list[SessionRef]] = {}
    newest, left_out = None, Counter[str]()
    for each in islice(backend.newest_sessions(agent_id, since, options.tag, wanted + 20), wanted * _LOOK_BACK + 100):
        own = each.agent_version_id or (newest or backend.latest_version_id(agent_id) if each.imported else None)
        if each.finished and own:
            newest = newest or own
            by_version.setdefault(own, []).append(each.session)
        else:
            left_out["with no agent version" if each.finished else "unfinished"] += 1
        if newest and len(by_version[newest]) == wanted:
            break
    if newest is None:
        raise refusal("no_production", agent=options.agent)
    enough = min(_ENOUGH_NEW_SESSIONS, min(wanted, max(map(len, by_version.values()))) / 2)
    version = next(each for each, sessions in by_version.items() if len(sessions) >= enough)
    few, notices = len(by_version[newest]), []
    if version != newest:
        label = backend.agent_version(newest).label
        notices.append(finding("few_new_sessions", version=label, count=counted(few, "session"), last=few))
    left_out["of other versions"] = sum(len(sessions) for each, sessions in by_version.items() if each != version)
    summary = ", ".join(f"{count} {why}" for why, count in left_out.items() if count) or "none"
    asked = digest([wanted, options.since, options.tag], 6)
    return Selection(agent_id, version, by_version[version][:wanted], summary, asked, list(by_version), notices)


def frozen(
    backend: VerificationBackend,
    selection: Selection,
    tried: Callable[[Sequence[Cohort]], Cohort | None],
    observer: Observer,
) -> Cohort:
    """The same sessions give the same cohort version. `tried` picks an earlier one that a change should keep."""

    def same_sessions(cohorts: Sequence[Cohort]) -> Cohort | None:
        return next((each for each in cohorts if selection.is_in(each)), None)

    cohorts = backend.frozen_cohorts(selection.agent_id)
    same = same_sessions(cohorts)
    alike = [each for each in cohorts if (each.display_version or "").startswith(selection.asked) and each != same]
    kept = tried([*filter(None, [same]), *alike[:-100:-1]])
    if kept and kept != same:
        observer.notice(finding("newer_sessions", cohort=kept.label))
        return kept
    for notice in selection.notices:
        observer.notice(notice)
    if same is None:
        ids = [session.id for session in selection.sessions]
        backend.freeze(selection.agent_id, ids, f"{selection.asked}-{selection.members}")
        # Of two that were made in a race, everyone takes the first.
        same = same_sessions(backend.frozen_cohorts(selection.agent_id))
    if same is None:
        raise Refusal("The cohort was deleted as it was made. Run the command again.")
    version = backend.agent_version(selection.agent_version_id).label
    count = counted(len(selection.sessions), "session")
    observer.notice(finding("frozen", count=count, version=version, left_out=selection.left_out))
    return same


def pinned_evaluator(backend: VerificationBackend, settings: Settings, reference: str) -> Evaluator:
    table = settings.evaluator(reference)
    return backend.evaluator(reference, table.params, table.connection)


def evaluators_for(
    backend: VerificationBackend, settings: Settings, options: Options, cohort: Cohort, observer: Observer
) -> list[Evaluator]:
    """Those that are named; or the one that scored the cohort, or else the agent's other sessions; or none."""
    # A few hundred sessions show which evaluations there are, and the run itself shows any others, for free.
    scores = backend.stored_evaluations([session.id for session in backend.cohort_sessions(cohort)[:300]])
    scores = [score for score in scores if not score.evaluator.startswith("tracegrad-")]
    references = options.evaluator
    if not references:
        names = {score.evaluator for score in scores} or set(backend.agent_scorers(cohort.agent_id))
        if len(names) > 1:
            raise refusal("several_scorers", cohort=cohort.label, choices=listing(names))
        version = f"@{max(score.evaluator_version for score in scores)}" if scores else ""
        references = [name + version for name in names]
    evaluators = [pinned_evaluator(backend, settings, each) for each in references]
    if len({each.name for each in evaluators}) < len(evaluators):
        raise InvalidInput("An evaluator is named twice. Name one version of each.")
    require_known_evaluators(backend, settings.evaluators, evaluators)
    if evaluators:
        deciding_measure(options.evaluation, evaluators[0].name, scored_measures(evaluators, scores))
    else:
        known = (name for name in backend.evaluator_names().values() if not name.startswith(("tracegrad-", "kitaru/")))
        observer.notice(finding("no_scorer", cohort=cohort.label, choices=listing(known, near=cohort.name)))
    return evaluators
