"""Finding in Kitaru what has been paid for, whoever paid and from whichever checkout."""

from collections.abc import Sequence
from contextlib import suppress

from tracegrad_pipeline.errors import StoreError
from tracegrad_pipeline.model.trial import RESUMABLE, Attempt, Note, Side
from tracegrad_pipeline.model.verdict import VerificationSummary
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.records import Record, StoredRecord
from tracegrad_pipeline.rules.attempts import control_for, counted_runs, current, first_of_last_attempt, split_twins
from tracegrad_pipeline.rules.verdict import stop_in_force
from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.store.formats import read_record
from tracegrad_pipeline.verify.following import deleted
from tracegrad_pipeline.verify.question import Question
from tracegrad_pipeline.verify.trials import Trials


class _RunId(Record):
    id: str


class FirstReleaseAttempt(StoredRecord):
    """attempts/FINGERPRINT.json, in which 0.1.0 kept which runs were its current attempt."""

    runs: list[_RunId] = []
    controlled: bool = False


def _read(trials: Trials, side: Side, attempt: Attempt) -> None:
    follower = trials.followers[side]
    follower.adopt(attempt)
    follower.poll()
    follower.find_orphans()
    trials.absorb()


def _adopted(trials: Trials, store: Store, side: Side, attempt: Attempt) -> Attempt:
    """An experiment of 0.1.0, with the note that it would have had."""
    if attempt.number or attempt.note != Note():
        return attempt
    runs, local = split_twins(attempt.runs)[0], None
    with suppress(StoreError):
        local = read_record(
            store.folder / "attempts" / f"{attempt.name.removeprefix('tracegrad-')}.json", FirstReleaseAttempt
        )
    ids = [run.id for run in runs]
    first = ids.index(local.runs[0].id) if local and local.runs and local.runs[0].id in ids else 0
    if len(runs) > 1:
        _read(trials, side, attempt)
        replays = [each for line in trials.followers[side].replays.values() for each in line]

        def hopeless(run_id: str) -> bool:
            comparable = (
                each for each in replays if each.id == run_id and not trials.question.judge.obstacle(side, each)
            )
            return sum(each.status == "completed" for each in comparable) < trials.question.needed

        live = {each.id for each in replays if each.result and each.result.live_calls}
        first += first_of_last_attempt(runs[first:], live.__contains__, hopeless)
        trials.start_afresh(side, 0)
    repeat = 1 + sum(run.useful for run in runs[first + 1 :])
    note = Note(first_run=runs[first].id, repeat=repeat, control=bool(local and local.controlled))
    return attempt.model_copy(update={"note": note})


def _answers_the_rerun(trials: Trials, attempts: Sequence[Attempt]) -> bool:
    """Whether the attempt that has been read is the fresh one which this request asks for."""
    proposal = trials.question.proposal
    if any(proposal.request_id in each.note.requests for each in attempts):
        return True
    stop = stop_in_force(trials.evidence(), trials.standings())
    if trials.live_tool or (stop and stop.code not in RESUMABLE):
        return False
    return trials.in_flight or proposal.resumes in trials.note.requests


def _survey_candidate(backend: VerificationBackend, store: Store, trials: Trials) -> None:
    proposal = trials.question.proposal
    run, rerun = proposal.run, proposal.options.rerun
    attempts = backend.attempts(proposal.address("candidate"))
    attempt = current(attempts, proposal.target.evaluators)
    if attempt is None:
        earlier = store.verifications(run.candidate_hash, VerificationSummary) if not rerun else []
        if any(proposal.address("candidate").key in each.trial_keys[:1] for each in earlier):
            raise deleted("experiment", run.id)
        return
    if not (rerun and counted_runs(attempt) is None):
        _read(trials, "candidate", _adopted(trials, store, "candidate", attempt))
        if not rerun or _answers_the_rerun(trials, attempts):
            return
    trials.start_afresh("candidate", attempt.number + 1)


def _survey_baseline(backend: VerificationBackend, store: Store, trials: Trials) -> None:
    question, candidate = trials.question, trials.followers["candidate"].attempt
    options, note = question.proposal.options, trials.note
    wanted = (
        options.control or options.confirm or note.control or note.confirm or question.prospects.baseline_is_replayed
    )
    own = note.baseline_attempts.get(question.proposal.address("baseline").key)
    # Nothing on the server says whether 0.1.0 asked for the control, so a tool that it reached counts either way.
    first_release = candidate is not None and not candidate.number
    if not (wanted or own or first_release):
        return
    attempts = backend.attempts(question.proposal.address("baseline"))
    attempt = control_for(
        attempts, own, question.cohort.readiness.agents["baseline"], question.proposal.target.evaluators
    )
    next_number = max((each.number for each in attempts), default=0) + 1
    if attempt is None or counted_runs(attempt) is None or not (wanted or own or not attempt.number):
        trials.start_afresh("baseline", next_number)
        return
    _read(trials, "baseline", _adopted(trials, store, "baseline", attempt))
    if "baseline" in trials.live_tools and options.rerun and candidate is None:
        trials.start_afresh("baseline", next_number)


def survey(backend: VerificationBackend, store: Store, question: Question) -> Trials:
    """Changes nothing in Kitaru."""
    trials = Trials(backend, question)
    _survey_candidate(backend, store, trials)
    _survey_baseline(backend, store, trials)
    trials.read_scores()
    return trials
