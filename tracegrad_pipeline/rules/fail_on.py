"""The rules that fail a check. They are judged on paired sessions, never on Kitaru's one-sided aggregates."""

from collections.abc import Sequence

from tracegrad_pipeline.model.options import SHARE_RULES, FailOn, Options
from tracegrad_pipeline.model.verdict import Measure, VerificationResult
from tracegrad_pipeline.rules.scores import exceeds, find_measure
from tracegrad_pipeline.rules.session_outcome import SessionOutcome

_REGRESSION_RULES = ("regressions", "steady-regressions")


def _drop(kind: str, measure: Measure) -> float | None:
    figures = measure.paired
    before, after, sign = figures.baseline_pass_rate, figures.candidate_pass_rate, 1
    if kind == "mean-drop":
        before, after = figures.baseline_mean_score, figures.candidate_mean_score
        sign = -1 if measure.lower_is_better else 1
    return None if before is None or after is None else sign * (before - after)


def harm_beside_the_lists(result: VerificationResult) -> set[str]:
    """Unless further replays have told noise from effect, a crash that a retry got past was a fall all the same."""
    confirmed = result.noise and result.noise.confirmed
    retried = set(result.crashed_sessions) - {each.session_id for each in result.replay_failures}
    return set(result.confirmed_unseen_sessions) | (set() if confirmed else retried)


def _verdict(rule: FailOn, result: VerificationResult) -> str | None:
    by_name = {measure.name: measure for measure in result.measures}
    measures = [by_name[find_measure(rule.measure, by_name)]] if rule.measure else result.measures
    # A regression is excused only by evidence that it is not the change's doing.
    excused = set(result.noise.flaky_sessions if result.noise else ())
    deciding = rule.kind in _REGRESSION_RULES and result.measures[:1] == measures[:1]
    beside = harm_beside_the_lists(result) if deciding else set()
    drop = result.cohort_got_worse if deciding else None
    if drop and exceeds(drop.first.fell - drop.first.rose, rule.limit):
        return f"the cohort got worse: {drop.first.fell} sessions fell or crashed, and {drop.first.rose} rose"
    amount: float | None
    if rule.kind == "incomparable":
        amount = result.incomparable_count / max(1, result.session_count - result.unreached_count)
    elif rule.kind == "steady-regressions":
        amount = len(set(result.regressed_sessions) - excused | beside)
    elif rule.kind == "regressions":
        confirmed = result.measures[0] if result.noise and result.noise.confirmed else None
        worse = [set(each.regressed_sessions) - (excused if each is confirmed else set()) for each in measures]
        amount = len(beside.union(*worse))
    else:
        amount = _drop(rule.kind, measures[0])
    if amount is None:
        return "the paired sessions have no such figure, so it cannot be shown to hold"
    if exceeds(amount, rule.limit):
        unseen = len(result.confirmed_unseen_sessions) * deciding
        aside = f", of which {unseen} cannot be compared under the candidate alone" * bool(unseen)
        return f"found {amount:{'.1%' if rule.kind in SHARE_RULES else '.4g'}}{aside}"
    if rule.measure is None:
        return None
    measure = measures[0]
    counts = {"mean-drop": measure.mean_count, "pass-rate-drop": measure.pass_rate_count}
    covered = counts.get(rule.kind) or measure.paired.count
    if covered < result.paired.count:
        return f"{measure.name} covers {covered} of the {result.paired.count} paired sessions, so it is unproven"
    return None


def tripped_rules(rules: Sequence[FailOn], result: VerificationResult) -> list[str]:
    # With nothing compared, the verification has failed already.
    compared = result.paired.count or result.regressed_sessions
    comparisons = [rule for rule in rules if compared or rule.kind == "incomparable"]
    return [f"{rule.text}: {found}" for rule in comparisons if (found := _verdict(rule, result))]


def blind_rules(rules: Sequence[FailOn], result: VerificationResult) -> list[str]:
    """Regression rules that held only on the sessions that they could see."""
    if not result.unseen_sessions or not result.paired.count:
        return []
    return [rule.text for rule in rules if rule.kind in _REGRESSION_RULES and not _verdict(rule, result)]


def sure_to_trip(options: Options, settled: Sequence[SessionOutcome], total: int) -> FailOn | None:
    """A rule that no further replay could save. `total` counts the sessions that are still to come too."""
    compared = [each for each in settled if each.shown.pairs or each.shown.outcome == "regressed"]
    measures = {name for each in compared for name in each.shown.pairs}
    # Repeats and a control come after the first pass, and may yet excuse or overturn what it shows.
    undecided = not options.confirm and (options.repeat > 1 or options.control)

    def regressed(outcome: SessionOutcome, rule: FailOn) -> bool:
        shown = outcome.shown
        names = [find_measure(rule.measure, measures)] if rule.measure else list(shown.pairs)
        pairs = [shown.pairs[name] for name in names if name in shown.pairs]
        if rule.kind == "regressions" and any(
            pair.change == "regressed" for pair in pairs if pair is not shown.deciding
        ):
            return True
        concerned = not rule.measure or any(pair is shown.deciding for pair in pairs)
        return concerned and shown.outcome == "regressed" and (not options.confirm or outcome.steadiness == "steady")

    for rule in options.rules if settled else ():
        amount = 0.0
        if rule.kind in _REGRESSION_RULES and compared and not (undecided and rule.kind == "steady-regressions"):
            amount = sum(regressed(each, rule) for each in compared)
        elif rule.kind == "incomparable" and not (options.retry or options.confirm or options.repeat > 1):
            amount = sum(not each.state.comparable for each in settled) / total
        elif rule.kind == "pass-rate-drop" and not rule.measure and not undecided:
            flips = [each.shown.outcome for each in compared if each.shown.deciding and each.shown.deciding.flipped]
            amount = (flips.count("regressed") - flips.count("improved") - (total - len(settled))) / total
        if exceeds(amount, rule.limit):
            return rule
    return None
