"""Which of an experiment's runs make up the current attempt. The heart of exactly-once.

Kitaru's runs have no name, so every process derives the same answer from the server's list,
helped by a local record that it can also do without.
"""

from collections.abc import Sequence

from tracegrad_pipeline.model.trial import ExperimentRun, Stop
from tracegrad_pipeline.records import StoredRecord


class Attempt(StoredRecord):
    runs: list[ExperimentRun] = []
    """The first gives the five lists; the others are repeats."""
    superseded: list[str] = []
    """Runs that --rerun put aside."""
    rerun_request: str | None = None
    """The request that asked for this attempt, so that its retries ask for no other."""
    awaiting_repeat: bool = False
    """Written before a repeat is requested, so a crash cannot make it look like someone else's rerun."""
    concluded: bool = False
    controlled: bool = False
    stops: dict[str, Stop] = {}

    @property
    def usable_runs(self) -> list[ExperimentRun]:
        return self.runs[:1] + [run for run in self.runs[1:] if run.useful]

    @property
    def live_tool_stops(self) -> list[Stop]:
        return [stop for stop in self.stops.values() if stop.cause == "live_tool"]

    @property
    def dead(self) -> bool:
        """Its first run gave nothing, or a tool was reached. Only --rerun pays for more."""
        return bool(self.live_tool_stops) or not all(run.useful for run in self.runs[:1])

    def missing(self, wanted: int) -> int:
        """How many more runs must be paid for."""
        return 0 if self.dead else max(0, wanted - len(self.usable_runs))


def split_twins(runs: Sequence[ExperimentRun]) -> tuple[list[ExperimentRun], list[ExperimentRun]]:
    """Return the survivors and the twins.

    We start a run only after the one before it has ended, so two that overlap were created in a race.
    """
    survivors: list[ExperimentRun] = []
    twins: list[ExperimentRun] = []
    for run in sorted(runs, key=lambda each: each.number):
        overlaps = any(
            not earlier.abandoned and (earlier.ended is None or earlier.ended > run.created) for earlier in survivors
        )
        (twins if overlaps else survivors).append(run)
    return survivors, twins


def reconcile(attempt: Attempt, on_server: Sequence[ExperimentRun], wanted: int) -> Attempt:
    """Bring the local record up to date, adopting whatever has been paid for already."""
    survivors, twins = split_twins(on_server)
    current = {run.id: run for run in survivors}
    twin_ids = {run.id for run in twins}
    # A run that was read to the end keeps its results when someone deletes it.
    ours = [
        current.get(run.id) or (run.model_copy(update={"status": "deleted"}) if run.running else run)
        for run in attempt.runs
        if run.id not in twin_ids
    ]
    known = {run.id for run in ours} | set(attempt.superseded)
    others = [run for run in survivors if run.id not in known]
    newer = [run for run in others if not ours or run.created > max(each.created for each in ours)]
    spare = [run for run in others if run.useful]
    attempt = attempt.model_copy(update={"runs": ours})

    if newer and ours and (attempt.awaiting_repeat or attempt.missing(wanted)):
        attempt = attempt.model_copy(update={"runs": ours + newer, "awaiting_repeat": False})
        spare = [run for run in spare if run not in newer]
    elif newer:
        earlier = [run for run in survivors if run.useful and run.id not in attempt.superseded]
        # The newest decides, since it may be someone's rerun; those before it serve as repeats.
        adopted = earlier[::-1][:wanted] if newer[-1].useful else newer[-1:]
        stops = {run.id: attempt.stops[run.id] for run in adopted if run.id in attempt.stops}
        return attempt.model_copy(
            update={"runs": adopted, "stops": stops, "awaiting_repeat": False, "concluded": False}
        )
    return attempt.model_copy(update={"runs": attempt.runs + spare[::-1][: attempt.missing(wanted)]})


def renew(attempt: Attempt, on_server: Sequence[ExperimentRun], request: str) -> Attempt:
    """Apply --rerun to a reconciled attempt, unless there is an unfinished one to resume."""
    if attempt.rerun_request == request:
        return attempt
    unread_rerun = attempt.rerun_request is not None and not attempt.concluded
    resumable = any(run.running for run in attempt.runs) or (
        unread_rerun and not attempt.live_tool_stops and not any(run.abandoned for run in attempt.runs[:1])
    )
    if resumable:
        return attempt.model_copy(update={"rerun_request": request})
    superseded = {*attempt.superseded, *(run.id for run in [*attempt.runs, *on_server])}
    return Attempt(superseded=sorted(superseded), rerun_request=request)
