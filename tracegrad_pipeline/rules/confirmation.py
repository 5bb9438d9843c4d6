"""Reading a session's further replays, for a move, a crash, or a session that cannot be compared."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from tracegrad_pipeline.model.verdict import ScorePair, Steadiness
from tracegrad_pipeline.rules import noise
from tracegrad_pipeline.rules.session_outcome import ComparedReplay, SessionOutcome

Agrees = Callable[[ComparedReplay], bool | None]
"""Whether a replay bears out what the first showed. None if it says nothing."""


def _is_own(control: ComparedReplay) -> bool:
    return control.settled is not None and control.settled.own


def counted_controls(controls: Sequence[ComparedReplay], agrees: Agrees) -> list[ComparedReplay]:
    """Replays that were paid for under another candidate may bear a move out, and never excuse it.

    Otherwise one lapse of the baseline would excuse its session for ever. If one of them disagrees, all are set aside,
    since keeping only those that agree would confirm noise.
    """
    shared = [each for each in takewhile(lambda each: not _is_own(each), controls) if agrees(each) is not None]
    shared = shared[: noise.CONFIRMING.count("baseline")]
    return (shared if all(map(agrees, shared)) else []) + list(filter(_is_own, controls))


def _confirmed(
    outcome: SessionOutcome,
    replays: Sequence[ComparedReplay],
    position: int,
    controls: Sequence[ComparedReplay],
    agree: tuple[Agrees, Agrees],
) -> tuple[SessionOutcome, noise.Confirmation]:
    """`agree` is for the candidate's replays after `position`, and for the baseline's."""
    controls, further = counted_controls(controls, agree[1]), list(map(agree[0], replays[position + 1 :]))
    found = noise.confirm({"candidate": further, "baseline": list(map(agree[1], controls))})
    if found.wanted and False in further and len(outcome.repeats) <= position + 1:
        # The baseline's replays have been set aside since the candidate's own showed it to be noise.
        found = replace(found, used=found.used | {"candidate": further.index(False) + 1}, wanted=None, refuted=True)
    repeats = replays[: max(len(outcome.repeats), position + 1 + found.used["candidate"])]
    controls = controls[: max(len(outcome.controls), found.used["baseline"])]
    return replace(outcome, repeats=repeats, controls=controls, wanted=found.wanted), found


def with_steadiness(
    outcome: SessionOutcome, pairs: Sequence[ScorePair | None], checks: Sequence[ScorePair | None]
) -> SessionOutcome:
    """The replay that is shown is one that went as most did."""
    move = noise.prevailing_move(list(filter(None, pairs)))
    shown = next((each for each in outcome.repeats if each.outcome == move), outcome.shown)
    return replace(outcome, shown=shown, steadiness=noise.steadiness(pairs, checks))


def stays_put(moved: ScorePair) -> Agrees:
    def agrees(control: ComparedReplay) -> bool | None:
        if control.crashed:
            return False if moved.change == "regressed" else None
        return control.deciding and not noise.explains(control.deciding, [moved])

    return agrees


def confirm_move(
    outcome: SessionOutcome,
    moved: ScorePair,
    replays: Sequence[ComparedReplay],
    position: int,
    controls: Sequence[ComparedReplay],
    asked_repeats: int,
) -> SessionOutcome:
    def moves_again(replay: ComparedReplay) -> bool | None:
        return None if replay.move is None else replay.move == moved.change

    outcome, found = _confirmed(outcome, replays, position, controls, (moves_again, stays_put(moved)))
    pairs, checks = ([each.deciding for each in side if each.deciding] for side in (outcome.repeats, outcome.controls))
    read = with_steadiness(outcome, pairs if found.held else [*pairs, None], checks)
    # Among whole repeats, one lapse does not outweigh the rest.
    is_noise = found.refuted and read.steadiness == "unconfirmed" and asked_repeats == 1
    return replace(read, steadiness="flaky") if is_noise else read


def confirm_crash(
    outcome: SessionOutcome, replays: Sequence[ComparedReplay], position: int, controls: Sequence[ComparedReplay]
) -> SessionOutcome:
    """A crash is a regression, and is noise if it does not repeat. So is an outage that only the candidate ever has."""
    crash, errors = replays[position], {each.detail for each in replays if not each.deciding}
    always_fails = all(each.outcome == "failed" for each in replays)

    def falls_again(replay: ComparedReplay) -> bool | None:
        return always_fails or (None if replay.move is None else replay.move == "regressed")

    def survives(control: ComparedReplay) -> bool | None:
        return True if control.comparable else False if control.crashed or control.detail in errors else None

    outcome, found = _confirmed(outcome, replays, position, controls, (falls_again, survives))
    baseline_fails = found.refuted and survives(outcome.controls[-1]) is False if outcome.controls else False
    if always_fails and not found.held:
        return replace(outcome, shown=replays[-1], steadiness="broken_by_replay" if baseline_fails else None)
    detail = f"{'crashes under the candidate alone' if found.held else 'crashed'}: {crash.detail}"
    steadiness: Steadiness = "steady" if found.held else "flaky" if found.refuted else "unconfirmed"
    return replace(outcome, shown=ComparedReplay(crash.settled, "regressed", detail=detail), steadiness=steadiness)


def confirm_unseen(
    outcome: SessionOutcome, replays: Sequence[ComparedReplay], position: int, controls: Sequence[ComparedReplay]
) -> SessionOutcome:
    """Once a replay of the candidate can be compared, the session is read by that one, and never comes here."""

    def can_be_compared(control: ComparedReplay) -> bool | None:
        return True if control.comparable else False if control.outcome == "diverged" else None

    agree = (lambda replay: replay.left_its_recording or None), can_be_compared
    outcome, found = _confirmed(outcome, replays, position, controls, agree)
    return replace(outcome, shown=replays[position], unseen_confirmed=found.held)
