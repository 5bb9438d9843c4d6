"""What replays will cost, from what their baselines cost."""

import math
from collections.abc import Mapping, Sequence

from tracegrad_pipeline.model.assessment import CohortAssessment, Estimate
from tracegrad_pipeline.model.finding import Finding, finding
from tracegrad_pipeline.model.session import Trace, known_total
from tracegrad_pipeline.rules.plan import Order
from tracegrad_pipeline.text import dollars

_CHARACTERS_PER_TOKEN = 4


def _grown(baseline: Trace, growth: Mapping[str, int]) -> tuple[int | None, float | None]:
    usage = baseline.usage
    if not usage.tokens:
        return usage.tokens, usage.cost
    added = sum(growth.get(call.prompt_hash or "", 0) for call in baseline.model_calls)
    tokens = max(0, usage.tokens + round(added / _CHARACTERS_PER_TOKEN))
    # Priced at the session's own mean price a token, since no price list is recorded.
    return tokens, None if usage.cost is None else usage.cost * tokens / usage.tokens


def estimate(
    baselines: Mapping[str, Trace], orders: Sequence[tuple[Order, float]], assessment: CohortAssessment
) -> Estimate:
    """Each order comes with how many times it is expected."""

    def total(values: Sequence[tuple[float | None, float]]) -> float | None:
        return known_total(None if value is None else value * times for value, times in values) if values else 0.0

    priced = [
        (order, times, *_grown(baselines[order.session], assessment.growth if order.side == "candidate" else {}))
        for order, times in orders
    ]
    counts = {side: sum(times for order, times in orders if order.side == side) for side in ("candidate", "baseline")}
    tokens = total([(tokens, times) for _, times, tokens, _ in priced])
    return Estimate(
        sessions=len(baselines),
        runs=sum(math.ceil(round(count / max(1, assessment.usable), 9)) for count in counts.values()),
        replays=round(sum(counts.values())),
        model_calls=round(sum(baselines[order.session].usage.model_calls * times for order, times in orders)),
        tokens=None if tokens is None else round(tokens),
        cost=total([(cost, times) for _, times, _, cost in priced]),
        sessions_without_cost=sum(baseline.usage.cost is None for baseline in baselines.values()),
        guessed=any(times < 1 for _, times in orders),
        baseline_replays=round(counts["baseline"]),
        baseline_cost=total([(cost, times) for order, times, _, cost in priced if order.side == "baseline"]),
    )


def budget_problems(expected: Estimate, max_cost: float | None) -> list[Finding]:
    if max_cost is None:
        return []
    if expected.cost is None:
        return [finding("cost_unknown", unpriced=expected.sessions_without_cost, total=expected.sessions)]
    if expected.cost > max_cost:
        return [finding("over_budget", estimate=dollars(expected.cost), limit=dollars(max_cost))]
    return []


def combined(estimates: Sequence[Estimate]) -> Estimate:
    """For several changes on one cohort, which pay for the baseline's replays once between them."""
    shared = max(estimates, key=lambda each: each.baseline_replays)

    def total(name: str) -> float | None:
        def own(each: Estimate) -> float | None:
            value: float | None = getattr(each, name)
            if each is shared or not value or not each.baseline_replays:
                return value
            return (
                value - (each.baseline_cost or 0)
                if name == "cost"
                else value * (1 - each.baseline_replays / each.replays)
            )

        return known_total(map(own, estimates))

    counts = {
        name: None if (value := total(name)) is None else round(value)
        for name in ("runs", "replays", "model_calls", "tokens")
    }
    return shared.model_copy(update=counts | {"cost": total("cost")})
