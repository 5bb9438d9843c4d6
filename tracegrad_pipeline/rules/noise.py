"""Telling what the prompt did from what the model does by itself. Counts, never significance."""

from collections.abc import Sequence

from tracegrad_pipeline.model.verdict import ControlCounts, Noise, Outcome, ScorePair, SessionRow, Steadiness

_CHANGES = ("improved", "regressed", "unchanged")


def _flipped(pair: ScorePair) -> bool:
    return {pair.baseline.passed, pair.candidate.passed} == {True, False}


def _explains(control: ScorePair, repeats: Sequence[ScorePair]) -> bool:
    """A judge's score always wobbles a little, and that must not excuse a lost pass or a far larger move."""
    if control.change == "unchanged":
        return False
    if _flipped(control) or repeats[0].change == "unchanged":
        return True
    return not all(map(_flipped, repeats)) and control.moved_by >= min(pair.moved_by for pair in repeats) / 2


def steadiness(repeats: Sequence[ScorePair | None], controls: Sequence[ScorePair | None]) -> Steadiness | None:
    """A pair is None where that run could not be compared. Returns None for a session that never moved."""
    compared = list(filter(None, repeats))
    if not compared:
        return None
    if len({pair.change for pair in compared}) > 1 or any(_explains(each, compared) for each in controls if each):
        return "flaky"
    if compared[0].change == "unchanged":
        return None
    return "steady" if all([*repeats, *controls]) else "unconfirmed"


def with_steadiness(
    rows: Sequence[SessionRow],
    repeats: Sequence[Sequence[SessionRow]],
    control: Sequence[SessionRow] | None,
    measure: str,
) -> list[SessionRow]:
    """All sequences hold the same sessions in the same order."""
    marked = []
    for index, row in enumerate(rows):
        replays, controls = [row, *(repeat[index] for repeat in repeats)], [control[index]] if control else []
        found = {
            "repeats": [each.outcome for each in replays],
            "control": controls[0].outcome if controls else None,
            "steadiness": steadiness(*([each.scores.get(measure) for each in runs] for runs in (replays, controls))),
        }
        marked.append(row.model_copy(update=found))
    return marked


def summarise_noise(rows: Sequence[SessionRow], control_run_id: str | None) -> Noise:
    def sessions(wanted: Steadiness, outcome: Outcome | None = None) -> list[str]:
        return [row.session_id for row in rows if row.steadiness == wanted and outcome in (None, row.outcome)]

    control = [row.control for row in rows if row.control in _CHANGES]
    return Noise(
        repeats=len(rows[0].repeats),
        control=None
        if control_run_id is None
        else ControlCounts(
            experiment_run_id=control_run_id,
            compared=len(control),
            improved=control.count("improved"),
            regressed=control.count("regressed"),
        ),
        steady_improved_sessions=sessions("steady", "improved"),
        steady_regressed_sessions=sessions("steady", "regressed"),
        flaky_sessions=sessions("flaky"),
        unconfirmed_sessions=sessions("unconfirmed"),
    )
