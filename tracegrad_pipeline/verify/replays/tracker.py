"""Keeping one trial up to date with Kitaru: its runs, its per-session replays, and what each has recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from tracegrad_pipeline.errors import NotFound
from tracegrad_pipeline.model.finding import finding
from tracegrad_pipeline.model.messages import Refused
from tracegrad_pipeline.model.session import SessionRef, Trace
from tracegrad_pipeline.model.trial import Address, Attempt, ExperimentRun, Replay, Trial
from tracegrad_pipeline.ports import VerificationBackend
from tracegrad_pipeline.rules.attempts import counted_runs, split_twins
from tracegrad_pipeline.rules.stop_conditions import DOOM_SAMPLE
from tracegrad_pipeline.verify.traces import Traces

_WINDOW = 100


def deleted(what: str, run_id: str) -> Refused:
    return Refused([finding("deleted", what=what, fix={"rerun": True})], before_spending=False, run_id=run_id)


@dataclass
class _TrackedRun:
    run: ExperimentRun
    unseen: dict[str, None]
    """The sessions whose agents have not finished, in the order in which they start."""
    twin: bool
    bad: int = 0
    closed: bool = False


class TrialTracker:
    def __init__(
        self, backend: VerificationBackend, traces: Traces, address: Address, baselines: dict[str, Trace], run_id: str
    ) -> None:
        self._backend, self._traces, self._baselines, self._run_id = backend, traces, baselines, run_id
        self.address, self.number = address, 1
        self.attempt: Attempt | None = None
        self.replays: dict[str, list[Replay]] = {}
        self.abandoned: dict[str, Replay] = {}
        self.changed: list[Replay] = []
        """What has moved since somebody last emptied this list."""
        self.ended_runs: list[ExperimentRun] = []
        self._runs: dict[str, _TrackedRun] = {}
        self._open: dict[str, Replay] = {}
        self._twins: set[str] = set()
        self._orphans_read: set[str] = set()

    @property
    def trial(self) -> Trial:
        """It shares the replays, so that taking it costs nothing."""
        runs = [each.run for each in self._runs.values() if not each.twin]
        attempt = self.attempt and self.attempt.model_copy(update={"runs": runs})
        abandoned = list(self.abandoned.values())
        return Trial.model_construct(
            address=self.address, number=self.number, attempt=attempt, replays=self.replays, abandoned=abandoned
        )

    @property
    def run_ids(self) -> list[str]:
        return list(self._runs)

    @property
    def open_runs(self) -> list[ExperimentRun]:
        return [each.run for each in self._runs.values() if not each.closed]

    @property
    def open_replays(self) -> list[Replay]:
        return list(self._open.values())

    @property
    def agents_left(self) -> int:
        return sum(run.progress.pending for run in self.open_runs) + sum(
            each.status == "pending" for each in self._open.values()
        )

    @property
    def surplus(self) -> tuple[list[str], list[str]]:
        """The runs and the jobs that were submitted in a race and lost it, and are still spending."""
        runs = [each.run.id for each in self._runs.values() if each.twin and each.run.running]
        return runs, [each.job_id for each in self._open.values() if each.id in self._twins and each.job_id]

    def adopt(self, attempt: Attempt, *, with_replays: bool = True) -> None:
        """Take in the attempt as Kitaru lists it now."""
        runs = counted_runs(attempt)
        if runs is None:
            raise deleted("experiment run", self._run_id)
        self.attempt, self.number = attempt, attempt.number
        twins = split_twins(runs)[1]
        for run in (run for run in runs if run.id not in self._runs):
            tracked = self._runs[run.id] = _TrackedRun(run, dict.fromkeys(self._baselines), twin=run in twins)
            for session in self._baselines if not tracked.twin else ():
                self._put(Replay(id=run.id, baseline_id=session, status="pending", run_id=run.id, created=run.created))
        if with_replays:
            self.discover(list(self._baselines))

    def discover(self, sessions: Sequence[str]) -> list[Replay]:
        """Per-session replays of these sessions that were not known."""
        if self.attempt is None:
            return []
        known = {each.id for session in sessions for each in self.replays.get(session, []) if each.run_id is None}
        listed = self._backend.session_replays(self.attempt, sessions, sorted(known))
        found = [each for each in listed if each.id not in known and each.id not in self._twins]
        self.take(found)
        return found

    def take(self, replays: Sequence[Replay]) -> None:
        for replay in sorted(self._with_traces(replays), key=lambda each: (each.created, each.id)):
            line = self.replays.get(replay.baseline_id, [])
            for rival in [each for each in line if each.ordinal == replay.ordinal and each.id != replay.id]:
                loser = max(rival, replay, key=lambda each: (each.created, each.id))
                self._twins.add(loser.id)
                if loser is rival:
                    line.remove(rival)
                    self._abandon(rival)
            if replay.settled:
                self._open.pop(replay.id, None)
            else:
                self._open[replay.id] = replay
            (self._abandon if replay.id in self._twins else self._put)(replay)

    def _with_traces(self, replays: Sequence[Replay]) -> list[Replay]:
        past = [each for each in replays if each.status != "pending" and each.result_id]
        traces = self._traces.read([SessionRef(id=each.result_id or "", changeable=False) for each in past])
        return [each.model_copy(update={"result": traces.get(each.result_id or "")}) for each in replays]

    def _put(self, replay: Replay) -> None:
        line = self.replays.setdefault(replay.baseline_id, [])
        line[:] = sorted(
            [*(each for each in line if each.id != replay.id), replay], key=lambda each: (each.created, each.id)
        )
        self.changed.append(replay)

    def _abandon(self, replay: Replay) -> None:
        if replay.result:
            self.abandoned[replay.result.session_id] = replay
            self.changed.append(replay)

    def _read(self, tracked: _TrackedRun, replays: Sequence[Replay]) -> None:
        shared = {"created": tracked.run.created, "scorings": self.attempt.scorings if self.attempt else []}
        for replay in self._with_traces([each for each in replays if each.baseline_id in self._baselines]):
            tracked.unseen.pop(replay.baseline_id, None)
            (self._abandon if tracked.twin else self._put)(replay.model_copy(update=shared))

    def _poll_run(self, tracked: _TrackedRun, limit: int | None) -> None:
        try:
            run = tracked.run = tracked.run if tracked.run.ended else self._backend.experiment_run(tracked.run.id)
        except NotFound as error:
            raise deleted("experiment run", self._run_id) from error
        progress, skipped = run.progress, 0
        behind = len(tracked.unseen) - progress.pending
        # Replays start in order, so those that are done are nearly always in the first window.
        while len(tracked.unseen) > progress.pending and (
            window := list(islice(tracked.unseen, skipped, skipped + _WINDOW))
        ):
            found = self._backend.run_replays(run.id, "past_agent", window)
            self._read(tracked, found)
            skipped += len(window) - len(found)
            if limit and run.running and behind - (len(tracked.unseen) - progress.pending) >= limit:
                return
        # A replay can fail after we have read it, when its evaluator crashes. Early on, that may doom the run.
        if tracked.bad < progress.failed + progress.canceled and (tracked.bad < 2 * DOOM_SAMPLE or run.ended):
            unsuccessful = self._backend.run_replays(run.id, "unsuccessful")
            self._read(tracked, unsuccessful)
            tracked.bad = len(unsuccessful)
        if run.ended:
            tracked.closed = True
            self.ended_runs += [] if tracked.twin else [run]
            unsettled = [
                each for line in self.replays.values() for each in line if each.id == run.id and not each.settled
            ]
            for replay in unsettled:
                self._put(
                    replay.model_copy(update={"status": "completed" if replay.status == "evaluating" else "canceled"})
                )

    def poll(self, *, promptly: bool = False) -> None:
        """`promptly` returns after each window of a running run, so that a stop need not wait for the rest."""
        for tracked in [each for each in self._runs.values() if not each.closed]:
            self._poll_run(tracked, _WINDOW if promptly else None)
        if self._open and self.attempt:
            self.take(self._backend.moved_replays(self.attempt, self.open_replays))

    def queued(self) -> int:
        """How many per-session replays no worker has started yet. Also notices any that were deleted."""
        waiting = self.open_replays
        states = self._backend.job_states([each.job_id or "" for each in waiting])
        ended = [each for each in waiting if states.get(each.job_id or "") not in ("pending", "running")]
        if ended and self.attempt:
            self.take(self._backend.moved_replays(self.attempt, ended))
            self.take(
                [each.model_copy(update={"status": "canceled"}) for each in ended if self._open.get(each.id) == each]
            )
        return sum(state == "pending" for state in states.values())

    def find_orphans(self) -> None:
        """When a worker is lost, Kitaru runs its task again, and nothing links the first session to the replay.

        Such a session is ours if it has a baseline's inputs, and our replay of that baseline was taken back.
        """
        if self.attempt is None:
            return
        listed = self._backend.orphaned_sessions(self.address.agent_version_id, self.attempt.created)
        orphans = self._traces.read([each for each in listed if each.id not in self._orphans_read]).values()
        for orphan in orphans:
            sessions = [session for session, each in self._baselines.items() if each.inputs_hash == orphan.inputs_hash]
            earlier = [
                each
                for session in sessions
                for each in self.replays.get(session, [])
                if each.created and each.created <= orphan.created
            ]
            jobs = {each.job_id or self._job_of(each): each for each in earlier}
            for job, claimed in self._backend.restarted_jobs([job for job in jobs if job]).items():
                if claimed is None or claimed > orphan.created:
                    self._abandon(
                        jobs[job].model_copy(
                            update={"status": "canceled", "result_id": orphan.session_id, "result": orphan}
                        )
                    )
            self._orphans_read.add(orphan.session_id)

    def _job_of(self, replay: Replay) -> str | None:
        return self._backend.replay_jobs(replay.id, [replay.baseline_id]).get(replay.baseline_id)
