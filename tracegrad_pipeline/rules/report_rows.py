"""What the reports say of each session, beside its outcome."""

from collections.abc import Sequence

from tracegrad_pipeline.model.session import Trace, Usage
from tracegrad_pipeline.model.verdict import (
    NOT_REPLAYED,
    AssistedCall,
    BehaviourChange,
    Excerpt,
    OtherReplay,
    Remedy,
    ReplayFailure,
    SessionRow,
)
from tracegrad_pipeline.rules.behaviour import first_departure, remedy
from tracegrad_pipeline.rules.comparability import Expectation, Pair, unrecorded_calls
from tracegrad_pipeline.rules.session_outcome import SessionOutcome
from tracegrad_pipeline.rules.session_state import Scores

_SHOWN_STEPS = 30


def _result(outcome: SessionOutcome) -> Trace | None:
    return outcome.shown.settled.replay.result if outcome.shown.settled else None


def _reference(outcome: SessionOutcome) -> Trace:
    reference = outcome.state.reference
    return (reference and reference.replay.result) or outcome.state.recording


def _path(trace: Trace | None) -> list[str]:
    calls = trace.tool_calls if trace else []
    steps = [call.shown + " (no recorded result)" * (call.outcome == "missed") for call in calls[:_SHOWN_STEPS]]
    return steps + [f"and {len(calls) - _SHOWN_STEPS} more"] * (len(calls) > _SHOWN_STEPS)


def earlier_failures(outcome: SessionOutcome) -> list[ReplayFailure]:
    recording, shown = outcome.state.recording, outcome.shown
    earlier = outcome.repeats[: outcome.repeats.index(shown)] if shown.deciding else []
    return [
        ReplayFailure(session_id=recording.session_id, number=recording.number, error=each.detail or "")
        for each in earlier
        if not each.deciding
    ]


def assisted_calls(outcome: SessionOutcome) -> list[AssistedCall]:
    recording = outcome.state.recording
    return [
        AssistedCall(
            session_id=recording.session_id,
            number=recording.number,
            side=side,
            tool=call.name,
            arguments=call.arguments,
            answered_by=source,
            recorded_arguments=recorded and recorded.arguments,
        )
        for side, (call, source, recorded, _) in outcome.assisted[:_SHOWN_STEPS]
        if source
    ]


class RowBuilder:
    def __init__(self, expected: Expectation, deciding: str) -> None:
        self._expected, self._deciding = expected, deciding

    def _pair(self, outcome: SessionOutcome) -> Pair | None:
        settled, result = outcome.shown.settled, _result(outcome)
        return (
            Pair(outcome.state.recording, result, self._expected, settled.replay.run_id is None)
            if settled and result
            else None
        )

    def borrowed_calls(self, outcome: SessionOutcome) -> int:
        pair = self._pair(outcome)
        return sum(each.source is None for each in pair.served) if pair and not pair.own_history else 0

    def row(self, outcome: SessionOutcome) -> SessionRow:
        recording, shown, result = outcome.state.recording, outcome.shown, _result(outcome)
        reference = _reference(outcome)
        traced = result and result.model_calls and not outcome.state.excluded
        return SessionRow(
            session_id=recording.session_id,
            number=recording.number,
            result_session_id=shown.settled.replay.result_id if shown.settled else None,
            baseline_replay_id=None if reference is recording else reference.session_id,
            outcome=shown.outcome,
            kind=shown.kind,
            detail=shown.detail,
            scores=shown.pairs,
            steadiness=outcome.steadiness,
            repeats=[each.outcome for each in outcome.repeats] if len(outcome.repeats) > 1 or outcome.controls else [],
            control=outcome.controls[0].outcome if outcome.controls else None,
            behaviour=first_departure(reference, result, self._expected.answer_rules) if result and traced else None,
            rule_helped=bool(outcome.assisted),
            earlier_failures=len(earlier_failures(outcome)),
            baseline_usage=reference.usage,
            candidate_usage=result.usage if result else Usage(),
        )

    def _passed(self, outcome: SessionOutcome) -> bool | None:
        score = outcome.state.reference_scores.get(self._deciding)
        return score.passed if score else None

    def unseen(self, outcomes: Sequence[SessionOutcome]) -> list[str]:
        """A session with no verdict of its own may have passed too."""
        return [
            each.state.recording.session_id
            for each in outcomes
            if each.shown.outcome in ("diverged", "failed") and self._deciding and self._passed(each) is not False
            if each.shown.kind != "NOT_REACHED" and each.shown.detail != NOT_REPLAYED
        ]

    def behaviour_changes(
        self, outcomes: Sequence[SessionOutcome], rows: Sequence[SessionRow]
    ) -> list[BehaviourChange]:
        groups: dict[str, list[SessionOutcome]] = {}
        for outcome, row in zip(outcomes, rows, strict=True):
            if row.behaviour:
                groups.setdefault(row.behaviour, []).append(outcome)
        return [
            BehaviourChange(
                step=step,
                sessions=[each.state.recording.session_id for each in members],
                failed_before=sum(self._passed(each) is False for each in members),
            )
            for step, members in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))
        ]

    def remedies(self, outcomes: Sequence[SessionOutcome]) -> list[Remedy]:
        """One for each tool, with what its table holds already left out."""
        answer_rules, by_tool = self._expected.answer_rules, dict[str, Remedy]()
        for outcome in outcomes:
            pair = (
                self._pair(outcome)
                if outcome.shown.kind in ("TOOL_HISTORY_MISS", "TOOL_HISTORY_CROSSOVER") and not outcome.state.excluded
                else None
            )
            for call in unrecorded_calls(pair) if pair else ():
                recording = outcome.state.recording
                if not answer_rules.answer(call, recording).source and (found := remedy(call, recording)):
                    known = by_tool.get(call.name, found)
                    ignore, near = sorted({*known.ignore, *found.ignore}), sorted({*known.near, *found.near})
                    by_tool[call.name] = Remedy(
                        tool=call.name,
                        ignore=ignore,
                        fold=sorted({*known.fold, *found.fold} - {*ignore, *near}),
                        near=near,
                        stub=known.stub or found.stub,
                        sessions=list(dict.fromkeys([*known.sessions, *found.sessions])),
                    )
        return sorted(by_tool.values(), key=lambda each: (-len(each.sessions), each.tool))

    def excerpt(self, outcome: SessionOutcome) -> Excerpt:
        def explanation(scores: Scores) -> str | None:
            return scores[self._deciding].explanation if self._deciding in scores else None

        result, reference, settled = _result(outcome), _reference(outcome), outcome.shown.settled
        sides = {"candidate": outcome.repeats, "baseline": outcome.controls}
        others = [
            OtherReplay.model_validate(
                {
                    "side": side,
                    "session_id": each.settled.replay.result_id,
                    "outcome": each.outcome,
                    "answer": (each.settled.replay.result and each.settled.replay.result.answer) or each.detail or "",
                }
            )
            for side, comparisons in sides.items()
            for each in comparisons
            if each.settled and each.settled is not settled
        ]
        return Excerpt(
            question=outcome.state.recording.question,
            baseline_answer=reference.answer,
            candidate_answer=result.answer if result else "",
            baseline_explanation=explanation(outcome.state.reference_scores),
            candidate_explanation=explanation(settled.scores) if settled else None,
            baseline_path=_path(reference),
            candidate_path=_path(result),
            other_replays=others,
        )
