"""One session's state, read as exactly one outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tracegrad_pipeline.model.options import Reading
from tracegrad_pipeline.model.trial import Note
from tracegrad_pipeline.model.verdict import NOT_REPLAYED, Move
from tracegrad_pipeline.rules import confirmation
from tracegrad_pipeline.rules.comparability import Obstacle
from tracegrad_pipeline.rules.scores import score_pair, unranked_label
from tracegrad_pipeline.rules.session_outcome import ComparedReplay, SessionOutcome
from tracegrad_pipeline.rules.session_state import Scores, SessionState, SettledReplay
from tracegrad_pipeline.text import listing, one_line


def _blocked(settled: SettledReplay | None, found: Obstacle, prefix: str = "") -> ComparedReplay:
    return ComparedReplay(settled, "diverged" if found.kind else "failed", found.kind, prefix + found.detail)


def _hindrance(settled: SettledReplay) -> Obstacle | None:
    if settled.unscored:
        cancelled = "cancelled before it was scored" if settled.replay.status == "canceled" else None
        silent = f"{listing(each.label for each in settled.unscored)} gave no score"
        if "already links a result session" in (settled.replay.error or ""):
            return Obstacle(
                None, "the command ran the agent a second time, and failed; a retry scores its first answer"
            )
        return Obstacle(None, settled.replay.error or cancelled or silent)
    return settled.obstacle


class Scorer:
    def __init__(self, readings: Mapping[str, Reading], asked: Note) -> None:
        """`readings` holds every measure, with the one that decides first."""
        self._readings, self._asked = readings, asked
        self._deciding = next(iter(readings), None)

    def _why_unscored(self, baseline: Scores, candidate: Scores) -> str:
        measure = self._deciding
        if measure is None:
            return "no evaluator is named"
        for side, scores in (("baseline", baseline), ("replay", candidate)):
            if measure not in scores:
                return f"the {side} has no {measure} evaluation"
            if label := unranked_label(scores[measure], self._readings[measure]):
                return f"{measure} gave the {side} '{one_line(label, 60)}', which its `order` does not list"
        return f"{measure} gave no score or verdict on both sides; list its values under `order`"

    def _compared(self, settled: SettledReplay, before: Scores) -> ComparedReplay:
        if found := _hindrance(settled):
            return _blocked(settled, found)
        pairs = {
            name: score_pair(before[name], settled.scores[name], reading)
            for name, reading in self._readings.items()
            if name in before and name in settled.scores
        }
        deciding = pairs.get(self._deciding or "")
        if deciding is None or deciding.change is None:
            return ComparedReplay(settled, "diverged", "NOT_SCORED", self._why_unscored(before, settled.scores))
        return ComparedReplay(settled, deciding.change, pairs=pairs, deciding=deciding)

    def _without_a_pair(self, state: SessionState) -> ComparedReplay | None:
        first, reference = state.candidate.first, state.reference
        if first is None:
            cancelled = "cancelled, or expired before it started" if state.candidate.replays else NOT_REPLAYED
            return _blocked(None, state.excluded or Obstacle(None, cancelled))
        if state.baseline_is_replayed and first.comparable:
            found = _hindrance(reference) if reference else Obstacle(None, NOT_REPLAYED)
            return _blocked(first, found, "under the baseline: ") if found else None
        return None

    def read(self, state: SessionState) -> SessionOutcome:
        first, asked = state.candidate.first, self._asked
        if (blocked := self._without_a_pair(state)) or first is None:
            return SessionOutcome(state, blocked or ComparedReplay(None, "failed"))
        before, position = state.reference_scores, state.candidate.settled_replays.index(first)
        kept = max(asked.repeat, position + 1)
        replays = [
            self._compared(each, before)
            for at, each in enumerate(state.candidate.settled_replays)
            if at < kept or not each.outdated
        ]
        outcome = SessionOutcome(state, replays[position], replays[:kept])
        if asked.repeat == 1 and not asked.control and not asked.confirm:
            return outcome
        controls = [self._compared(each, before) for each in state.controls]
        outcome = replace(outcome, controls=controls[: asked.control])
        if asked.confirm:
            outcome = replace(outcome, against_fresh_baseline=self._against_fresh_baseline(outcome.repeats, controls))
            if confirmed := self._confirmed(outcome, replays, position, controls):
                return confirmed
        return self._repeated(outcome, controls)

    def _against_fresh_baseline(
        self, replays: Sequence[ComparedReplay], controls: Sequence[ComparedReplay]
    ) -> Move | None:
        ours = next((each.settled for each in replays if each.move), None)
        theirs = next((each.settled for each in controls if each.move and each.settled and each.settled.own), None)
        if ours is None or theirs is None:
            return None
        if ours.crashed or theirs.crashed:
            return "unchanged" if ours.crashed == theirs.crashed else "regressed" if ours.crashed else "improved"
        return self._compared(ours, theirs.scores).move

    def _confirmed(
        self, outcome: SessionOutcome, replays: Sequence[ComparedReplay], position: int, controls: list[ComparedReplay]
    ) -> SessionOutcome | None:
        """None where there is nothing to confirm."""
        shown, so_far = outcome.shown, replays[: position + 1]
        crash = next((at for at, each in enumerate(so_far) if each.crashed), None)
        if crash is not None or all(each.settled and each.settled.failed for each in replays):
            return confirmation.confirm_crash(outcome, replays, crash or 0, controls)
        if shown.deciding and shown.outcome != "unchanged":
            return confirmation.confirm_move(outcome, shown.deciding, replays, position, controls, self._asked.repeat)
        missed = next((at for at, each in enumerate(so_far) if each.left_its_recording), None)
        before = outcome.state.reference_scores.get(self._deciding or "")
        if missed is None or (shown.settled and shown.settled.obstacle is None) or not self._deciding:
            return None
        return (
            None
            if before and before.passed is False
            else confirmation.confirm_unseen(outcome, replays, missed, controls)
        )

    def _repeated(self, outcome: SessionOutcome, controls: Sequence[ComparedReplay]) -> SessionOutcome:
        asked = self._asked
        # Replays that were retried are no repeats, and say nothing of how steady the session is.
        pairs = [each.deciding for at, each in enumerate(outcome.repeats) if each.deciding or at < asked.repeat > 1]
        pairs += [None] * (asked.repeat - len(pairs))
        checks, moved = outcome.controls, outcome.shown.deciding
        if checks and checks[0].deciding and moved and moved.change != "unchanged":
            checks = confirmation.counted_controls(controls, confirmation.stays_put(moved))[:1]
            outcome = replace(outcome, wanted=None if checks else "baseline")
        # A rule's answer may have made the move, and only the baseline under the same rules can show that it did not.
        unchecked = [None] * bool(asked.control or outcome.assisted)
        return confirmation.with_steadiness(outcome, pairs, [each.deciding for each in checks] or unchecked)
