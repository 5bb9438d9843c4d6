"""Names in flags and settings that must exist. A typo here would silently change how results are read."""

from collections.abc import Collection, Mapping, Sequence

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.catalog import Evaluator, Target
from tracegrad_pipeline.model.options import EvaluatorTable, Options
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules.scores import find_measure
from tracegrad_pipeline.store.settings import SETTINGS_FILE
from tracegrad_pipeline.text import suggestion


def _require_among(table: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InvalidInput(f"{SETTINGS_FILE}: [{table}.{name}] names nothing in Kitaru. {suggestion(name, known)}")


def require_known_evaluators(
    backend: VerificationBackend, tables: Collection[str], in_use: Sequence[Evaluator]
) -> None:
    others = set(tables) - {evaluator.name for evaluator in in_use}
    known = list(backend.evaluator_names().values()) if others else []
    for name in sorted(others):
        _require_among("evaluators", name, known)


def scored_measures(evaluators: Sequence[Evaluator], scores: Sequence[Evaluation]) -> set[str]:
    """Empty unless every evaluator has given a score, since only then are all the names known."""
    own = [score for score in scores if any(evaluator.gave(score) for evaluator in evaluators)]
    return {score.measure for score in own} if len({score.evaluator for score in own}) == len(evaluators) else set()


def named_measures(options: Options) -> list[str]:
    return list(filter(None, [options.evaluation, *(rule.measure for rule in options.rules)]))


def require_known_measures(options: Options, tables: Mapping[str, EvaluatorTable], measures: Collection[str]) -> None:
    for name in named_measures(options) if measures else ():
        find_measure(name, measures)
    for evaluator, table in tables.items():
        own = [measure.rpartition("/")[2] for measure in measures if measure.rpartition("/")[0] == evaluator]
        for name in table.evaluations if own else ():
            _require_among(f"evaluators.{evaluator}.evaluations", name, own)


def cohort_reference(backend: VerificationBackend, target: Target) -> str:
    """A cohort's name is unique only within its agent, and every agent's recent sessions go by the same one."""
    cohort = target.cohort
    version = target.agent_version_id or backend.latest_version_id(cohort.agent_id)
    owner = f"{backend.agent_version(version).agent_name}/" if version else ""
    return f"{owner}{cohort.name}@{cohort.version}"
