"""One session's state, read as exactly one outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tracegrad_pipeline.model.options import Reading
from tracegrad_pipeline.model.trial import Note, Side
from tracegrad_pipeline.model.verdict import NOT_REPLAYED, DivergenceKind, Outcome, ScorePair, Steadiness
from tracegrad_pipeline.rules import noise
from tracegrad_pipeline.rules.comparability import Obstacle
from tracegrad_pipeline.rules.scores import score_pair, unranked_label
from tracegrad_pipeline.rules.session_state import Scores, SessionState, SettledReplay
from tracegrad_pipeline.rules.tools.answers import ExpectedAnswer
from tracegrad_pipeline.text import listing, one_line


@dataclass(frozen=True)
class ComparedReplay:
    """One replay set against the baseline."""

    settled: SettledReplay | None
    outcome: Outcome
    kind: DivergenceKind | None = None
    detail: str | None = None
    pairs: dict[str, ScorePair] = field(default_factory=dict)
    deciding: ScorePair | None = None


@dataclass(frozen=True)
class SessionOutcome:
    state: SessionState
    shown: ComparedReplay
    repeats: Sequence[ComparedReplay] = ()
    """Every replay of the candidate that was read, the shown one included."""
    controls: Sequence[ComparedReplay] = ()
    steadiness: Steadiness | None = None
    wanted: Side | None = None
    """The side of the replay that would take its confirmation further."""

    @property
    def assisted(self) -> list[tuple[Side, ExpectedAnswer]]:
        """The calls that a tool rule answered, in the first replay that the outcome rests on which has any."""
        if self.shown.outcome in ("diverged", "failed") and self.shown.kind != "NOT_SCORED":
            return []
        counted = [each for each in self.repeats if each.deciding or not self.shown.deciding]
        settled_replays: list[tuple[Side, SettledReplay | None]] = [
            ("candidate", each.settled) for each in [self.shown, *counted]
        ]
        settled_replays.insert(1, ("baseline", self.state.reference))
        return next(
            (
                [(side, each) for each in settled.assisted]
                for side, settled in settled_replays
                if settled and settled.assisted
            ),
            [],
        )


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
        settled_replays = [
            settled for at, settled in enumerate(state.candidate.settled_replays) if at < kept or not settled.outdated
        ]
        comparisons = [self._compared(settled, before) for settled in settled_replays]
        shown, repeats = comparisons[position], comparisons[:kept]
        if asked.repeat == 1 and not asked.control and not asked.confirm:
            return SessionOutcome(state, shown, repeats)
        controls = [self._compared(settled, before) for settled in state.controls]
        if asked.confirm and all(settled.crashed for settled in settled_replays):
            return _confirm_crash(state, comparisons, controls)
        outcome = SessionOutcome(state, shown, repeats, controls[: asked.control])
        # Replays that were retried are no repeats, and say nothing of how steady the session is.
        pairs = [each.deciding for index, each in enumerate(repeats) if each.deciding or index < asked.repeat > 1]
        checks = [each.deciding for each in outcome.controls]
        if asked.confirm and shown.deciding and shown.outcome != "unchanged":
            return _confirm_move(outcome, shown.deciding, comparisons, position, controls, asked.repeat)
        pairs += [None] * (asked.repeat - len(pairs))
        # A rule's answer may have made the move, and only the baseline under the same rules can show that it did not.
        return _with_steadiness(outcome, pairs, checks or [None] * bool(asked.control or outcome.assisted))


def _with_steadiness(
    outcome: SessionOutcome, pairs: Sequence[ScorePair | None], checks: Sequence[ScorePair | None]
) -> SessionOutcome:
    """The replay that is shown is one that went as most did."""
    move = noise.prevailing_move(list(filter(None, pairs)))
    shown = next((each for each in outcome.repeats if each.outcome == move), outcome.shown)
    return replace(outcome, shown=shown, steadiness=noise.steadiness(pairs, checks))


def _confirm_move(
    outcome: SessionOutcome,
    moved: ScorePair,
    comparisons: Sequence[ComparedReplay],
    position: int,
    controls: Sequence[ComparedReplay],
    asked_repeats: int,
) -> SessionOutcome:
    found = noise.confirm(
        {
            "candidate": [each.deciding and each.outcome == moved.change for each in comparisons[position + 1 :]],
            "baseline": [each.deciding and not noise.explains(each.deciding, [moved]) for each in controls],
        }
    )
    repeats = comparisons[: max(len(outcome.repeats), position + 1 + found.used["candidate"])]
    controls = controls[: max(len(outcome.controls), found.used["baseline"])]
    pairs, checks = ([each.deciding for each in side if each.deciding] for side in (repeats, controls))
    outcome = replace(outcome, repeats=repeats, controls=controls, wanted=found.wanted)
    read = _with_steadiness(outcome, pairs if found.held else [*pairs, None], checks)
    # Among whole repeats, one lapse does not outweigh the rest.
    is_noise = found.refuted and read.steadiness == "unconfirmed" and asked_repeats == 1
    return replace(read, steadiness="flaky") if is_noise else read


def _confirm_crash(
    state: SessionState, comparisons: Sequence[ComparedReplay], controls: Sequence[ComparedReplay]
) -> SessionOutcome:
    """A crash that repeats under the candidate alone is a regression."""
    errors = {each.detail for each in comparisons}

    def agrees(control: ComparedReplay) -> bool | None:
        """Another error than the candidate's may be an outage, which says nothing."""
        return True if control.settled and control.settled.comparable else False if control.detail in errors else None

    found = noise.confirm({"candidate": [True] * (len(comparisons) - 1), "baseline": list(map(agrees, controls))})
    shown, controls = comparisons[-1], controls[: found.used["baseline"]]
    if found.held:
        shown = ComparedReplay(shown.settled, "regressed", detail=f"crashes under the candidate alone: {shown.detail}")
    broken = not found.held and not found.wanted and not any(each.deciding for each in controls)
    steadiness: Steadiness | None = "steady" if found.held else "broken_by_replay" if broken else None
    return SessionOutcome(state, shown, comparisons, controls, steadiness, found.wanted)
