"""One session's standing, read as exactly one outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tracegrad_pipeline.model.options import Reading
from tracegrad_pipeline.model.trial import Note, Side
from tracegrad_pipeline.model.verdict import NOT_REPLAYED, DivergenceKind, Outcome, ScorePair, Steadiness
from tracegrad_pipeline.rules import noise
from tracegrad_pipeline.rules.comparability import Obstacle
from tracegrad_pipeline.rules.scoring import score_pair, unranked_label
from tracegrad_pipeline.rules.standing import Draw, Scores, Standing
from tracegrad_pipeline.rules.tools.answers import Answer
from tracegrad_pipeline.text import listing, one_line


@dataclass(frozen=True)
class Judged:
    """One replay set against the baseline."""

    draw: Draw | None
    outcome: Outcome
    kind: DivergenceKind | None = None
    detail: str | None = None
    pairs: dict[str, ScorePair] = field(default_factory=dict)
    deciding: ScorePair | None = None


@dataclass(frozen=True)
class SessionOutcome:
    standing: Standing
    shown: Judged
    repeats: Sequence[Judged] = ()
    """Every replay of the candidate that was read, the shown one included."""
    controls: Sequence[Judged] = ()
    steadiness: Steadiness | None = None
    wanted: Side | None = None
    """The side of the replay that would take its confirmation further."""

    @property
    def assisted(self) -> list[tuple[Side, Answer]]:
        """The calls that a tool rule answered, in the first replay that the outcome rests on which has any."""
        if self.shown.outcome in ("diverged", "failed") and self.shown.kind != "NOT_SCORED":
            return []
        counted = [each for each in self.repeats if each.deciding or not self.shown.deciding]
        draws: list[tuple[Side, Draw | None]] = [("candidate", each.draw) for each in [self.shown, *counted]]
        draws.insert(1, ("baseline", self.standing.reference))
        return next(([(side, each) for each in draw.assisted] for side, draw in draws if draw and draw.assisted), [])


def _blocked(draw: Draw | None, found: Obstacle, prefix: str = "") -> Judged:
    return Judged(draw, "diverged" if found.kind else "failed", found.kind, prefix + found.detail)


def _hindrance(draw: Draw) -> Obstacle | None:
    if draw.unscored:
        cancelled = "cancelled before it was scored" if draw.replay.status == "canceled" else None
        silent = f"{listing(each.label for each in draw.unscored)} gave no score"
        if "already links a result session" in (draw.replay.error or ""):
            return Obstacle(
                None, "the command ran the agent a second time, and failed; a retry scores its first answer"
            )
        return Obstacle(None, draw.replay.error or cancelled or silent)
    return draw.obstacle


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

    def _judged(self, draw: Draw, before: Scores) -> Judged:
        if found := _hindrance(draw):
            return _blocked(draw, found)
        pairs = {
            name: score_pair(before[name], draw.scores[name], reading)
            for name, reading in self._readings.items()
            if name in before and name in draw.scores
        }
        deciding = pairs.get(self._deciding or "")
        if deciding is None or deciding.change is None:
            return Judged(draw, "diverged", "NOT_SCORED", self._why_unscored(before, draw.scores))
        return Judged(draw, deciding.change, pairs=pairs, deciding=deciding)

    def _without_a_pair(self, standing: Standing) -> Judged | None:
        first, reference = standing.candidate.first, standing.reference
        if first is None:
            cancelled = "cancelled, or expired before it started" if standing.candidate.replays else NOT_REPLAYED
            return _blocked(None, standing.excluded or Obstacle(None, cancelled))
        if standing.baseline_is_replayed and first.comparable:
            found = _hindrance(reference) if reference else Obstacle(None, NOT_REPLAYED)
            return _blocked(first, found, "under the baseline: ") if found else None
        return None

    def read(self, standing: Standing) -> SessionOutcome:
        first, asked = standing.candidate.first, self._asked
        if (blocked := self._without_a_pair(standing)) or first is None:
            return SessionOutcome(standing, blocked or Judged(None, "failed"))
        before, position = standing.reference_scores, standing.candidate.draws.index(first)
        kept = max(asked.repeat, position + 1)
        draws = [draw for at, draw in enumerate(standing.candidate.draws) if at < kept or not draw.outdated]
        judged = [self._judged(draw, before) for draw in draws]
        shown, repeats = judged[position], judged[:kept]
        if asked.repeat == 1 and not asked.control and not asked.confirm:
            return SessionOutcome(standing, shown, repeats)
        controls = [self._judged(draw, before) for draw in standing.controls]
        if asked.confirm and all(draw.crashed for draw in draws):
            return _confirm_crash(standing, judged, controls)
        outcome = SessionOutcome(standing, shown, repeats, controls[: asked.control])
        # Replays that were retried are no repeats, and say nothing of how steady the session is.
        pairs = [each.deciding for index, each in enumerate(repeats) if each.deciding or index < asked.repeat > 1]
        checks = [each.deciding for each in outcome.controls]
        if asked.confirm and shown.deciding and shown.outcome != "unchanged":
            return _confirm_move(outcome, shown.deciding, judged, position, controls, asked.repeat)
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
    judged: Sequence[Judged],
    position: int,
    controls: Sequence[Judged],
    asked_repeats: int,
) -> SessionOutcome:
    found = noise.confirm(
        {
            "candidate": [each.deciding and each.outcome == moved.change for each in judged[position + 1 :]],
            "baseline": [each.deciding and not noise.explains(each.deciding, [moved]) for each in controls],
        }
    )
    repeats = judged[: max(len(outcome.repeats), position + 1 + found.used["candidate"])]
    controls = controls[: max(len(outcome.controls), found.used["baseline"])]
    pairs, checks = ([each.deciding for each in side if each.deciding] for side in (repeats, controls))
    outcome = replace(outcome, repeats=repeats, controls=controls, wanted=found.wanted)
    read = _with_steadiness(outcome, pairs if found.held else [*pairs, None], checks)
    # Among whole repeats, one lapse does not outweigh the rest.
    is_noise = found.refuted and read.steadiness == "unconfirmed" and asked_repeats == 1
    return replace(read, steadiness="flaky") if is_noise else read


def _confirm_crash(standing: Standing, judged: Sequence[Judged], controls: Sequence[Judged]) -> SessionOutcome:
    """A crash that repeats under the candidate alone is a regression."""
    errors = {each.detail for each in judged}

    def agrees(control: Judged) -> bool | None:
        """Another error than the candidate's may be an outage, which says nothing."""
        return True if control.draw and control.draw.comparable else False if control.detail in errors else None

    found = noise.confirm(
        {
            "candidate": [True] * (len(judged) - 1),
            "baseline": list(map(agrees, controls)),
        }
    )
    shown, controls = judged[-1], controls[: found.used["baseline"]]
    if found.held:
        shown = Judged(shown.draw, "regressed", detail=f"crashes under the candidate alone: {shown.detail}")
    broken = not found.held and not found.wanted and not any(each.deciding for each in controls)
    steadiness: Steadiness | None = "steady" if found.held else "broken_by_replay" if broken else None
    return SessionOutcome(standing, shown, judged, controls, steadiness, found.wanted)
