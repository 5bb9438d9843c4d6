"""An experiment that 0.1.0 made, converted as it is read into an attempt like any other.

0.1.0 kept its reruns and repeats in one experiment with no note, and told them apart in a local file.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from tracegrad_pipeline.errors import StoreError
from tracegrad_pipeline.model.trial import Attempt, ExperimentRun, Note, Side
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.records import Record, StoredRecord
from tracegrad_pipeline.rules.attempts import control_for, counted_runs, split_twins
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.verify.replays.trials import Trials


class _RunId(Record):
    id: str


class _LocalFile(StoredRecord):
    """attempts/FINGERPRINT.json, with the runs that were the current attempt."""

    runs: list[_RunId] = []
    controlled: bool = False


def first_of_last_attempt(
    runs: Sequence[ExperimentRun], reached_a_tool: Callable[[str], bool], hopeless: Callable[[str], bool]
) -> int:
    """It started no repeat after a live tool or a hopeless first run, so whatever follows one of those was a rerun."""
    first = 0
    for position, run in enumerate(runs[:-1]):
        if reached_a_tool(run.id) or (position == first and (not run.useful or hopeless(run.id))):
            first = position + 1
    return first


def _note(trials: Trials, store: Store, side: Side, attempt: Attempt, fingerprint: str) -> Note:
    runs, local = split_twins(attempt.runs)[0], None
    with suppress(StoreError):
        local = read_record(store.folder / "attempts" / f"{fingerprint}.json", _LocalFile)
    ids = [run.id for run in runs]
    first = ids.index(local.runs[0].id) if local and local.runs and local.runs[0].id in ids else 0
    if len(runs) > 1:
        trials.read(side, attempt)
        replays = [each for line in trials.trackers[side].replays.values() for each in line]

        def hopeless(run_id: str) -> bool:
            comparable = (
                each for each in replays if each.id == run_id and not trials.context.checker.obstacle(side, each)
            )
            return sum(each.status == "completed" for each in comparable) < trials.context.needed

        live = {each.id for each in replays if each.result and each.result.live_calls}
        first += first_of_last_attempt(runs[first:], live.__contains__, hopeless)
        trials.start_afresh(side, 0)
    repeat = 1 + sum(run.useful for run in runs[first + 1 :])
    return Note(first_run=runs[first].id, repeat=repeat, control=bool(local and local.controlled))


def _control(backend: VerificationBackend, trials: Trials) -> dict[str, str]:
    """Nothing on the server says whether it asked for the control, so a tool that the control reached always counts."""
    proposal, agent = trials.context.proposal, trials.context.cohort.readiness.agents["baseline"]
    address = proposal.address("baseline")
    control = control_for(backend.attempts(address), None, agent, proposal.target.evaluators)
    return {address.key: control.id} if control and not control.number and counted_runs(control) else {}


def converted(backend: VerificationBackend, store: Store, trials: Trials, side: Side, attempt: Attempt) -> Attempt:
    """Any later release's attempt is returned as it is."""
    if attempt.number:
        return attempt
    fingerprint, evaluators = attempt.name.removeprefix("tracegrad-"), trials.context.proposal.target.evaluators
    note = attempt.note if attempt.note_is_stored else _note(trials, store, side, attempt, fingerprint)
    if side == "candidate":
        note = note.model_copy(update={"baseline_attempts": _control(backend, trials) | note.baseline_attempts})
    attempt = attempt.model_copy(update={"note": note})
    first = next(iter(counted_runs(attempt) or []), None)
    # So that its verification keeps the id and the fingerprint that 0.1.0 printed.
    return attempt.model_copy(
        update={
            "identity": note.first_run or attempt.id,
            "began": first.created if first else attempt.created,
            "fingerprint": fingerprint if all(each.among(attempt.scorings) for each in evaluators) else None,
        }
    )
