"""Telling what the change did from what the model does by itself. Counts, never significance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.trial import Side
from tracegrad_pipeline.model.verdict import Move, ScorePair, Steadiness

# A session that is half noise survives these six replays once in 64 times, and most noise is gone after two.
CONFIRMING: tuple[Side, ...] = ("baseline", "candidate") * 3
# A real model misses a tool call now and then, and a regression that is left unconfirmed trips the rule.
_SPARE_REPLAYS = 3


def explains(control: ScorePair, repeats: Sequence[ScorePair]) -> bool:
    """A judge's score always wobbles a little, and that must not excuse a lost pass or a far larger move."""
    if control.change == "unchanged":
        return False
    if control.flipped or repeats[0].change == "unchanged":
        return True
    lost_a_pass = all(pair.flipped for pair in repeats)
    return not lost_a_pass and control.moved_by >= min(pair.moved_by for pair in repeats) / 2


def prevailing_move(pairs: Sequence[ScorePair]) -> Move | None:
    """The way in which more than two thirds of the replays went."""
    for move, count in Counter(pair.change for pair in pairs).most_common(1):
        # One lapse among many unchanged replays still shows a session that flips.
        if count == len(pairs) or (move != "unchanged" and 3 * count > 2 * len(pairs)):
            return move
    return None


def steadiness(repeats: Sequence[ScorePair | None], controls: Sequence[ScorePair | None]) -> Steadiness | None:
    """A pair is None where that replay could not be compared. Returns None for a session that never moved."""
    compared, checks = list(filter(None, repeats)), list(filter(None, controls))
    if not compared:
        return None
    move = prevailing_move(compared)
    if move is None:
        return "flaky"
    if any(explains(each, [pair for pair in compared if pair.change == move]) for each in checks):
        return "broken_by_replay" if {pair.change for pair in [*compared, *checks]} == {"regressed"} else "flaky"
    if move == "unchanged":
        return None
    return "steady" if all([*repeats, *controls]) else "unconfirmed"


@dataclass(frozen=True)
class Confirmation:
    used: dict[Side, int]
    """How many of each side's further replays it has read."""
    wanted: Side | None
    """The side of the replay that it needs next."""
    held: bool
    refuted: bool = False


def confirm(agrees: dict[Side, Sequence[bool | None]]) -> Confirmation:
    """Read further replays in turn, until one speaks against the move. None is a replay that says nothing."""
    used: dict[Side, int] = {"candidate": 0, "baseline": 0}
    spare = _SPARE_REPLAYS
    for side in CONFIRMING:
        agreed = None
        while agreed is None:
            if used[side] == len(agrees[side]):
                return Confirmation(used, side, held=False)
            agreed = agrees[side][used[side]]
            used[side] += 1
            spare -= agreed is None
            if agreed is False or spare < 0:
                return Confirmation(used, None, held=False, refuted=agreed is False)
    return Confirmation(used, None, held=True)
