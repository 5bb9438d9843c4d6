"""Which attempt of a trial counts, and which of its runs. Every checkout derives the same answer from Kitaru."""

from collections.abc import Mapping, Sequence

from tracegrad_pipeline.model.catalog import AgentVersion, Evaluator
from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.trial import Attempt, ExperimentRun, Note


def split_twins(runs: Sequence[ExperimentRun]) -> tuple[list[ExperimentRun], list[ExperimentRun]]:
    """Return the survivors and the twins.

    We start a run only after the one before it has ended, so two that overlap were created in a race.
    """
    survivors: list[ExperimentRun] = []
    twins: list[ExperimentRun] = []
    for run in sorted(runs, key=lambda each: each.number):
        overlaps = any(not each.cancelled and (each.ended is None or each.ended > run.created) for each in survivors)
        (twins if overlaps else survivors).append(run)
    return survivors, twins


def counted_runs(attempt: Attempt) -> list[ExperimentRun] | None:
    """Twins included. None if the first has been deleted."""
    ids, first = [run.id for run in attempt.runs], attempt.note.first_run
    if first is None:
        return attempt.runs
    return attempt.runs[ids.index(first) :] if first in ids else None


def current(attempts: Sequence[Attempt], evaluators: Sequence[Evaluator]) -> Attempt | None:
    """The newest. 0.1.0 made an experiment for each set of evaluators, and then ours comes first."""
    return max(
        attempts,
        key=lambda each: (each.number, all(ours.among(each.scorings) for ours in evaluators), each.created),
        default=None,
    )


def run_spec_edits(attempt: Attempt, agent: AgentVersion) -> list[str]:
    """What differs in the agent version from when the attempt began."""
    then = attempt.note.run_spec
    if then is None:
        return ["0.1.0 did not keep what it was"] if agent.updated and agent.updated > attempt.created else []
    return _differences(then, agent.run_spec)


def _differences(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return sorted(name for name in then.keys() | now.keys() if then.get(name) != now.get(name))


def control_for(
    attempts: Sequence[Attempt], own: str | None, agent: AgentVersion, evaluators: Sequence[Evaluator]
) -> Attempt | None:
    """The baseline's attempt that a candidate is read against: its own once it has one, else the newest that fits."""
    if own:
        return next((each for each in attempts if each.id == own), None)
    return current([each for each in attempts if not run_spec_edits(each, agent)], evaluators)


def with_asked(note: Note, options: Options) -> Note:
    """What has been asked of an attempt stays in its report, whoever asks next."""
    asked = {"repeat": max(note.repeat, options.repeat), "control": note.control or options.control}
    return note.model_copy(update=asked | {"confirm": note.confirm or options.confirm})
