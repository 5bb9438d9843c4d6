"""Telling what the prompt did from what the model does by itself. Counts, never significance."""

from collections.abc import Sequence

from tracegrad_pipeline.verification.result import ControlCounts, Noise, Outcome, SessionRow, Steadiness

_CHANGES = ("improved", "regressed", "unchanged")


def steadiness(repeats: Sequence[Outcome], control: Outcome | None) -> Steadiness | None:
    """None for a session that never moved."""
    compared = {outcome for outcome in repeats if outcome in _CHANGES}
    if len(compared) > 1 or control in ("improved", "regressed"):
        return "flaky"
    if compared <= {"unchanged"}:
        return None
    every_run_compared = set(repeats) == compared and control in (None, "unchanged")
    return "steady" if every_run_compared else "unconfirmed"


def with_steadiness(
    rows: Sequence[SessionRow], repeats: Sequence[Sequence[SessionRow]], control: Sequence[SessionRow] | None
) -> list[SessionRow]:
    """All sequences hold the same sessions in the same order."""
    marked = []
    for index, row in enumerate(rows):
        outcomes = [row.outcome, *(repeat[index].outcome for repeat in repeats)]
        unprompted = control[index].outcome if control else None
        found = {"repeats": outcomes, "control": unprompted, "steadiness": steadiness(outcomes, unprompted)}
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
