"""--fail-on rules. They are judged on paired sessions, never on Kitaru's one-sided aggregates."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.verdict import Measure, VerificationResult
from tracegrad_pipeline.rules.scoring import exceeds, find_measure

_RULE = re.compile(
    r"(?:(?P<measure>[\w./-]+):)?"
    r"(?:regression|(?P<kind>regressions|steady-regressions|pass-rate-drop|mean-drop|incomparable)"
    r"\s*>\s*(?P<limit>\d*\.?\d+)(?P<percent>%)?)",
    re.ASCII,
)
_SHARES = ("pass-rate-drop", "incomparable")
_WHOLE_RESULT = ("steady-regressions", "incomparable")


@dataclass(frozen=True)
class Rule:
    text: str
    kind: str
    limit: float
    measure: str | None


def parse_rule(text: str) -> Rule:
    match = _RULE.fullmatch(text.strip())
    if not match:
        raise InvalidInput(
            f"'{text}' is not a --fail-on rule. Use regression, 'regressions>N', 'steady-regressions>N', "
            "'pass-rate-drop>5%', 'mean-drop>X' or 'incomparable>20%', in quotes because of the >."
        )
    kind = match["kind"] or "regressions"
    limit = float(match["limit"] or 0) / (100 if match["percent"] else 1)
    if kind in _SHARES and limit >= 1:
        raise InvalidInput(f"The rule '{text}' could never trip. Give a share, such as 0.05 or 5%.")
    if match["percent"] and kind not in _SHARES:
        raise InvalidInput(f"The rule '{text}' takes a plain number, not a percentage.")
    if match["measure"] and kind in _WHOLE_RESULT:
        raise InvalidInput(f"The rule '{text}' covers the whole result. Drop '{match['measure']}:'.")
    return Rule(text=text, kind=kind, limit=limit, measure=match["measure"])


def _drop(kind: str, measure: Measure) -> float | None:
    figures = measure.paired
    before, after, sign = figures.baseline_pass_rate, figures.candidate_pass_rate, 1
    if kind == "mean-drop":
        before, after = figures.baseline_mean_score, figures.candidate_mean_score
        sign = -1 if measure.lower_is_better else 1
    return None if before is None or after is None else sign * (before - after)


def _amount(rule: Rule, result: VerificationResult) -> float | None:
    by_name = {measure.name: measure for measure in result.measures}
    measures = [by_name[find_measure(rule.measure, by_name)]] if rule.measure else result.measures
    if rule.kind == "incomparable":
        return result.incomparable_count / result.session_count
    if rule.kind == "regressions":
        return len({session for measure in measures for session in measure.regressed_sessions})
    if rule.kind == "steady-regressions":
        # A regression is excused only by evidence that the session flips by itself.
        return len(set(result.regressed_sessions) - set(result.noise.flaky_sessions if result.noise else ()))
    return _drop(rule.kind, measures[0])


def tripped_rules(rules: Sequence[str], result: VerificationResult) -> list[str]:
    tripped = []
    for rule in map(parse_rule, rules):
        if not result.paired.count and rule.kind != "incomparable":
            continue  # Nothing was compared, so the verification has failed already.
        amount = _amount(rule, result)
        if amount is None:
            tripped.append(f"{rule.text}: the paired sessions have no such figure, so it cannot be shown to hold")
        elif exceeds(amount, rule.limit):
            tripped.append(f"{rule.text}: found {amount:{'.1%' if rule.kind in _SHARES else '.4g'}}")
    return tripped
