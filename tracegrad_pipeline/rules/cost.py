"""What a verification will cost, from what its baselines cost."""

from collections.abc import Sequence

from tracegrad_pipeline.model.session import Trace, Usage, known_total
from tracegrad_pipeline.records import Record

_CHARACTERS_PER_TOKEN = 4


class Estimate(Record):
    """For the runs that are still to be paid for. None means unknown. Evaluators' own costs are not recorded."""

    sessions: int
    runs: int
    model_calls: int
    tokens: int | None
    cost: float | None
    sessions_without_cost: int


def _grown(usage: Usage, added_characters: int) -> tuple[int | None, float | None]:
    if not usage.tokens:
        return None, usage.cost
    tokens = max(0, usage.tokens + round(usage.root_calls * added_characters / _CHARACTERS_PER_TOKEN))
    # Priced at the session's own mean price a token, since no price list is recorded.
    return tokens, None if usage.cost is None else usage.cost * tokens / usage.tokens


def estimate(baselines: Sequence[Trace], added_characters: Sequence[int]) -> Estimate:
    """`added_characters` has one entry a run: how much longer its prompt is than the baseline."""
    grown = [_grown(baseline.usage, added) for added in added_characters for baseline in baselines]
    return Estimate(
        sessions=len(baselines),
        runs=len(added_characters),
        model_calls=len(added_characters) * sum(baseline.usage.model_calls for baseline in baselines),
        tokens=known_total(tokens for tokens, _ in grown) if grown else 0,
        cost=known_total(cost for _, cost in grown) if grown else 0.0,
        sessions_without_cost=sum(baseline.usage.cost is None for baseline in baselines),
    )


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.{4 if amount >= 0.001 else 6}f}"


def budget_problems(expected: Estimate, max_cost: float | None) -> list[str]:
    if max_cost is None:
        return []
    if expected.cost is None:
        return [
            f"--max-cost cannot be kept: {expected.sessions_without_cost} of {expected.sessions} sessions "
            "recorded no cost. Give the adapter a cost calculator and record again, or drop --max-cost."
        ]
    if expected.cost > max_cost:
        return [
            f"The estimate, {dollars(expected.cost)}, is above --max-cost {dollars(max_cost)}. "
            "Raise the limit, or use a smaller cohort or fewer repeats."
        ]
    return []
