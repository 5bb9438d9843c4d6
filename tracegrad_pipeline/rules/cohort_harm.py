"""Harm that no one session confirms: a cohort that got worse, and behaviour that changed where nothing can be seen."""

from collections import Counter
from collections.abc import Sequence

from tracegrad_pipeline.model.verdict import CohortDrop, Moves
from tracegrad_pipeline.rules.session_outcome import SessionOutcome

_ONCE_IN = 20
# Of the sessions that miss a call by chance, at most about one in fifty goes on to miss three more times.
_WANDERERS_FOR_EACH = 10


def many_more(fell: int, rose: int) -> bool:
    """A one-sided sign test: a fair coin would split them so unevenly at most once in twenty times."""
    ways, as_uneven = 1, 0
    for rises in range(rose + 1) if fell > rose else ():
        as_uneven += ways
        ways = ways * (fell + rose - rises) // (rises + 1)
    return fell > rose and as_uneven * _ONCE_IN <= 1 << (fell + rose)


def _moves(moves: Counter[str | None]) -> Moves:
    return Moves(fell=moves["regressed"], rose=moves["improved"], sessions=moves.total() - moves[None])


def cohort_drop(outcomes: Sequence[SessionOutcome]) -> CohortDrop | None:
    """None unless the first replays call for a fresh pass of the baseline."""
    first = _moves(Counter(each.first_move for each in outcomes))
    # A regression that held is counted by itself, and a pass of the baseline would add nothing to it.
    held = sum(each.first_move == "regressed" and each.steadiness == "steady" for each in outcomes)
    if not many_more(first.fell - held, first.rose):
        return None
    fresh = _moves(Counter(each.against_fresh_baseline for each in outcomes))
    # A pass that was cut short, or that the provider's outage emptied, excuses nothing.
    excused = fresh.sessions * 2 > first.sessions and not lacking_a_fresh_baseline(outcomes)
    confirmed = many_more(fresh.fell, fresh.rose)
    return CohortDrop(
        first=first, fresh=fresh, status="confirmed" if confirmed else "noise" if excused else "unconfirmed"
    )


def lacking_a_fresh_baseline(outcomes: Sequence[SessionOutcome]) -> list[SessionOutcome]:
    return [each for each in outcomes if each.first_move and not any(control.own for control in each.state.controls)]


def changed_unseen(outcomes: Sequence[SessionOutcome]) -> list[SessionOutcome]:
    """The sessions that leave their recordings under the candidate alone, unless a model's wandering explains them."""
    confirmed = [each for each in outcomes if each.unseen_confirmed]
    wanderers = sum(
        any(replay.kind == "TOOL_HISTORY_MISS" and replay.left_its_recording for replay in each.repeats)
        and bool(each.first_move or any(control.outcome == "diverged" for control in each.controls))
        for each in outcomes
    )
    explained = wanderers and (len(confirmed) == 1 or len(confirmed) * _WANDERERS_FOR_EACH <= wanderers)
    return [] if explained else confirmed
