"""The figures of a result, in words. None holds recorded text, but for a score's label and an assisted call."""

from tracegrad_pipeline.model.finding import Door
from tracegrad_pipeline.model.messages import option
from tracegrad_pipeline.model.session import shown_call
from tracegrad_pipeline.model.verdict import (
    AssistedCall,
    BehaviourChange,
    Measure,
    Noise,
    Paired,
    PerSession,
    Price,
    Score,
    ScorePair,
    VerificationResult,
)
from tracegrad_pipeline.rules.concerns import drop_counts
from tracegrad_pipeline.text import counted, decimal, dollars, one_line, percent, with_assisted

Line = tuple[str, str, str]
STEADINESS = {"steady": "held", "unconfirmed": "unconfirmed", "broken_by_replay": "broken by replay", "flaky": "noise"}


def movement(pair: ScorePair, *, labels: bool = True) -> str:
    before, after = pair.baseline, pair.candidate
    places = 5 if pair.change != "unchanged" and decimal(before.score, 2) == decimal(after.score, 2) else 2

    def side(score: Score) -> str:
        label = one_line(score.value, 30) if labels and score.value is not None else None
        # Under one label, only the scores show what moved.
        number = (
            decimal(score.score, places) if label is None or (before.value == after.value and pair.moved_by) else None
        )
        verdict = (
            ("pass" if score.passed else "fail") if before.passed != after.passed and score.passed is not None else None
        )
        return " ".join(filter(None, [label, None if number == "–" and verdict else number, verdict]))

    return f"{side(before)} → {side(after)}"


def figures(source: Paired | VerificationResult, measure: Measure | None = None) -> list[Line]:
    """A figure that rests on fewer than all of the measure's pairs says on how many."""

    def named(name: str, count: int | None) -> str:
        return f"{name}, of {count:,}" if measure and count and count < measure.paired.count else name

    return [
        (
            named("Mean score", measure and measure.mean_count),
            decimal(source.baseline_mean_score),
            decimal(source.candidate_mean_score),
        ),
        (
            named("Pass rate", measure and measure.pass_rate_count),
            percent(source.baseline_pass_rate),
            percent(source.candidate_pass_rate),
        ),
    ]


def usage(result: VerificationResult) -> list[Line]:
    def shown(side: PerSession) -> list[str]:
        numbers = [(side.tokens, 0), (side.tool_calls, 1), (side.model_seconds, 2)]
        tokens, *rest = ("unknown" if value is None else decimal(value, places) for value, places in numbers)
        return [tokens, dollars(side.cost), *rest]

    names = ["Tokens", "Cost", "Tool calls", "Model seconds"]
    return list(zip(names, shown(result.baseline_usage), shown(result.candidate_usage), strict=True))


def summary(measure: Measure) -> str:
    parts = [f"{len(measure.improved_sessions)} improved, {len(measure.regressed_sessions)} regressed"]
    if measure.relabelled_sessions:
        parts.append(f"{len(measure.relabelled_sessions)} changed value")
    counts = (measure.mean_count, measure.pass_rate_count)
    parts += [
        f"{name.lower()} {before} → {after} over {count or measure.paired.count}"
        for (name, before, after), count in zip(figures(measure.paired), counts, strict=True)
        if before != "–"
    ]
    return ", ".join(parts) + " (lower is better)" * measure.lower_is_better


def held(noise: Noise, assisted: set[str]) -> str:
    runs = f"on all {noise.repeats} repeats" if noise.repeats > 1 else "on the one replay"
    how = (
        "when replayed under both sides"
        if noise.confirmed
        else runs + " while the control stayed put" * bool(noise.control)
    )
    doubts = {
        "Noise": len(noise.flaky_sessions) - len(noise.broken_by_replay_sessions),
        "Unconfirmed": len(noise.unconfirmed_sessions),
    }
    rest = "".join(f" {name}: {count}." for name, count in doubts.items() if count or name == "Noise")
    moves = {"improved": noise.steady_improved_sessions, "regressed": noise.steady_regressed_sessions}
    gains, losses = (with_assisted(len(each), move, len(assisted.intersection(each))) for move, each in moves.items())
    return f"Held {how}: {gains}, {losses}.{rest}"


def unseen(result: VerificationResult) -> str:
    return f"{counted(len(result.unseen_sessions), 'session')} that may have regressed could not be compared"


def _price(price: Price) -> str:
    return counted(price.replays, "replay") + ("" if price.cost is None else f", about {dollars(price.cost)}")


def remarks(result: VerificationResult, door: Door) -> list[str]:
    noise, lines = result.noise, []
    if result.confirm_price and result.status != "failed":
        lines.append(
            f"Each move was seen once. {option('confirm', door)} tells noise from effect for at most "
            f"{_price(result.confirm_price)}."
        )
    if result.cohort_drop and not result.cohort_got_worse:
        lines.append(f"The first counts looked worse than chance, and were noise: {drop_counts(result.cohort_drop)}.")
    if noise and noise.broken_by_replay_sessions:
        broken = counted(len(noise.broken_by_replay_sessions), "session")
        lines.append(
            f"{broken} got worse under the baseline too. The recorded answer may have been lucky, "
            "or a tool may leave state that a later step reads."
        )
    if noise and (control := noise.control):
        moved = f"{control.improved + control.regressed} of {control.compared}"
        what = "agent" if result.candidate_model or result.candidate_agent_version_id else "prompt"
        lines.append(f"The unchanged {what} moved {moved} ({control.improved} up, {control.regressed} down).")
    if result.candidate_model:
        lines.append("Each session kept the prompt that it recorded.")
    if result.baseline_side == "replays":
        lines.append("The baseline's figures come from its own replays, since the recording cannot stand for it.")
    if result.earlier_failures:
        lines.append(
            f"Retried: {counted(len(result.earlier_failures), 'replay')} gave nothing, and a later one is shown."
        )
    if result.rule_helped_sessions:
        exact, assisted = sum(result.exact_counts.values()), len(result.rule_helped_sessions)
        split = f"Exact: {counted(exact, 'session')}. " * bool(result.measures)
        lines.append(f"{split}Assisted: {counted(assisted, 'session')}, in which a tool rule answered a call.")
        if moves := result.assisted_counts["improved"] + result.assisted_counts["regressed"]:
            lines[-1] += f" A rule's answer may be what moved {moves:,} of them, so read those calls."
    if result.borrowed_calls:
        lines.append(f"Borrowed: {counted(result.borrowed_calls, 'new tool call')} answered from other sessions.")
    return lines


def behaviour_count(change: BehaviourChange) -> str:
    total, failed = len(change.sessions), change.failed_before
    who = str(failed) if failed < total else f"all {total}" if total > 1 else "it"
    return f"{total:,}" + (f" ({who} had failed)" if failed else "")


def assisted_call(call: AssistedCall) -> str:
    recorded = call.recorded_arguments
    answer = "the stub" if recorded is None else f"the result of {shown_call(call.tool, recorded)}"
    return "under the baseline, " * (call.side == "baseline") + f"{shown_call(call.tool, call.arguments)} got {answer}"


def retry_advice(result: VerificationResult, door: Door) -> str | None:
    if result.retry_price is None:
        return None
    lead = "With those lines in tracegrad.toml, " if result.remedies else ""
    return f"{lead}{option('retry', door)} takes up the sessions that can be mended: {_price(result.retry_price)}."
