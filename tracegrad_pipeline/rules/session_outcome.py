"""What became of one session: each of its replays set against the baseline, and the one that is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tracegrad_pipeline.model.trial import Side
from tracegrad_pipeline.model.verdict import DivergenceKind, Move, Outcome, ScorePair, Steadiness
from tracegrad_pipeline.rules.session_state import SessionState, SettledReplay
from tracegrad_pipeline.rules.tools.answers import ExpectedAnswer


@dataclass(frozen=True)
class ComparedReplay:
    """One replay set against the baseline."""

    settled: SettledReplay | None
    outcome: Outcome
    kind: DivergenceKind | None = None
    detail: str | None = None
    pairs: dict[str, ScorePair] = field(default_factory=dict)
    deciding: ScorePair | None = None

    @property
    def crashed(self) -> bool:
        return self.settled is not None and self.settled.crashed

    @property
    def comparable(self) -> bool:
        return self.settled is not None and self.settled.comparable

    @property
    def left_its_recording(self) -> bool:
        """It made a tool call that its session has no answer to, under today's rules either."""
        missed = self.kind in ("TOOL_HISTORY_MISS", "TOOL_HISTORY_CROSSOVER")
        return missed and self.settled is not None and not self.settled.outdated

    @property
    def move(self) -> Move | None:
        """A crash is a fall like any other."""
        return "regressed" if self.crashed else self.deciding and self.deciding.change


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
    unseen_confirmed: bool = False
    """It used to pass, and leaves its recording again and again under the candidate alone."""
    against_fresh_baseline: Move | None = None
    """The candidate's first replay, set against the first one of the baseline that was run for this candidate."""

    @property
    def first_move(self) -> Move | None:
        """Whatever later replays showed."""
        return next(filter(None, (each.move for each in self.repeats)), None)

    @property
    def assisted(self) -> list[tuple[Side, ExpectedAnswer]]:
        """The calls that a tool rule answered, in the first replay that the outcome rests on which has any."""
        if self.shown.outcome in ("diverged", "failed") and self.shown.kind != "NOT_SCORED":
            return []
        replays: list[tuple[Side, SettledReplay | None]] = [("candidate", self.shown.settled)]
        replays += [("baseline", self.state.reference), *(("candidate", each.settled) for each in self.repeats)]
        return next(([(side, call) for call in each.assisted] for side, each in replays if each and each.assisted), [])
