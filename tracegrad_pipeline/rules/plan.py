"""What to buy next: a pure function of the trials so far and the options."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.trial import Replay, Side
from tracegrad_pipeline.rules.noise import CONFIRMING
from tracegrad_pipeline.rules.outcomes import SessionOutcome
from tracegrad_pipeline.rules.standing import Draw, Line, Standing

# A session that has failed this often will fail again, and a retry in a project's settings must not pay for ever.
MAX_FAILED_DRAWS = 4


@dataclass(frozen=True)
class Order:
    side: Side
    session: str


@dataclass(frozen=True)
class Plan:
    replays: Sequence[Order] = ()
    scores: Sequence[str] = ()
    """Sessions that are paid for and lack a score."""
    first_pass: bool = False
    whole_pass: bool = False
    """If the replays are of every session, one experiment run may buy them."""


@dataclass(frozen=True)
class Policy:
    options: Options
    needed: int
    stopped: bool = False
    """An earlier request was stopped for good, so its first pass is taken up again only by a retry."""
    resuming: bool = False
    """An earlier request was stopped for now, so what it cancelled is bought."""
    is_ours: Callable[[Replay], bool] = lambda replay: False
    """Whether this request has ordered the replay, which it then never tries to mend."""
    mendable: Callable[[Side, Draw], bool] = lambda side, draw: False
    outcome: Callable[[Standing], SessionOutcome] | None = None
    """Needed only to confirm."""
    tried_to_score: Callable[[Sequence[str]], bool] = lambda sessions: False


def _sides(standing: Standing) -> tuple[Side, ...]:
    return ("baseline", "candidate") if standing.baseline_is_replayed else ("candidate",)


def _lacks_a_first(line: Line, side: Side, policy: Policy) -> bool:
    if line.in_flight:
        return False
    if policy.resuming and all(draw.replay.refused and not policy.is_ours(draw.replay) for draw in line.draws):
        return True
    # Whoever cancelled a replay of the baseline did not cancel this run.
    return not line.replays if side == "candidate" else not line.draws


def first_pass(standings: Sequence[Standing], policy: Policy) -> list[Order]:
    if policy.stopped and not policy.options.retry:
        return []
    return [
        Order(side, each.recording.session_id)
        for each in standings
        if not each.excluded
        for side in _sides(each)
        if _lacks_a_first(each.line(side), side, policy)
    ]


def _unscored(standing: Standing, *, again: bool) -> Iterator[str]:
    for line in (standing.candidate, standing.baseline):
        for draw in line.draws:
            never_asked = any(not evaluator.among(draw.replay.scorings) for evaluator in draw.unscored)
            if draw.unscored and (never_asked or again) and draw.replay.result_id:
                yield draw.replay.result_id
    first = standing.candidate.first
    if standing.recording_unscored and first and first.obstacle is None:
        yield standing.recording.session_id


def unscored(standings: Sequence[Standing], *, again: bool) -> list[str]:
    """An evaluator that was asked and failed is asked only `again`, as by a retry."""
    return [session for each in standings if not each.excluded for session in _unscored(each, again=again)]


def scoring(standings: Sequence[Standing], policy: Policy) -> list[str]:
    sessions = unscored(standings, again=policy.options.retry or policy.resuming)
    return [] if policy.tried_to_score(sessions) else sessions


def worth_retrying(line: Line, side: Side, policy: Policy) -> bool:
    last = line.first
    if line.in_flight or not line.replays or (last and last.obstacle is None):
        return False
    if sum(not (draw.replay.refused or draw.outdated) for draw in line.draws) >= MAX_FAILED_DRAWS:
        return False
    return last is None or last.crashed or last.replay.refused or policy.mendable(side, last)


def retries(standings: Sequence[Standing], policy: Policy) -> list[Order]:
    """A rerun starts the candidate afresh, and so mends the baseline's side as well."""
    options = policy.options
    return [
        Order(side, each.recording.session_id)
        for each in standings
        if not each.excluded
        for side in _sides(each)
        if options.retry or (options.rerun and side == "baseline")
        if worth_retrying(each.line(side), side, policy)
        if not any(policy.is_ours(replay) and replay.ordinal and not replay.void for replay in each.line(side).replays)
    ]


def _repeats_missing(standing: Standing, options: Options) -> int:
    line = standing.candidate
    return 0 if standing.excluded else max(0, options.repeat - max(1, len(line.draws) + line.in_flight))


def _control_missing(standing: Standing, options: Options) -> bool:
    has_one = standing.controls or standing.baseline.in_flight > (
        standing.baseline_is_replayed and not standing.reference
    )
    return options.control and not standing.excluded and not has_one


def confirming(standings: Sequence[Standing], policy: Policy) -> list[Order]:
    read = policy.outcome
    if not policy.options.confirm or read is None:
        return []
    idle = (
        each for each in standings if each.candidate.draws and not (each.candidate.in_flight or each.baseline.in_flight)
    )
    return [Order(side, each.recording.session_id) for each in idle if not each.excluded if (side := read(each).wanted)]


def hopeless(standings: Sequence[Standing], needed: int) -> bool:
    """Too little can be compared for repeats, a control or a confirmation to be worth paying for."""
    return sum(each.comparable for each in standings) < needed


def plan(standings: Sequence[Standing], policy: Policy) -> Plan:
    """The next step. With nothing in it and nothing in flight, the buying is done."""
    options = policy.options
    waiting = [each for each in standings if each.candidate.in_flight or each.baseline.in_flight]
    first = first_pass(standings, policy)
    if first or any(not each.line(side).draws for each in waiting for side in _sides(each)):
        # Only a confirmed session can trip a rule, so failing fast cannot wait for the whole pass.
        early = confirming(standings, policy) if options.fail_fast else []
        return Plan([*early, *first], first_pass=True, whole_pass=not options.fail_fast)
    if not waiting:
        if lacking := [] if policy.stopped and not options.retry else scoring(standings, policy):
            return Plan(scores=lacking)
        if again := retries(standings, policy):
            return Plan(again)
    if policy.stopped or hopeless(standings, policy.needed):
        return Plan()
    repeats = [Order("candidate", each.recording.session_id) for each in standings if _repeats_missing(each, options)]
    control = [Order("baseline", each.recording.session_id) for each in standings if _control_missing(each, options)]
    if repeats or control:
        # One pass at a time, so that a doomed one costs no more and none queues into Kitaru's start limit.
        return Plan() if waiting else Plan(repeats or control, whole_pass=True)
    return Plan(confirming(standings, policy))


def forecast(standings: Sequence[Standing], policy: Policy) -> list[tuple[Order, float]]:
    """Every replay that the plan is expected to ask for, each with how many times."""
    options = policy.options
    first = first_pass(standings, policy)
    orders = [(order, 1.0) for order in [*first, *retries(standings, policy)]]
    if not orders and (
        policy.stopped
        or (
            hopeless(standings, policy.needed)
            and not any(each.candidate.in_flight or each.recording_unscored for each in standings)
        )
    ):
        return []
    for each in (standing for standing in standings if not standing.excluded):
        session = each.recording.session_id
        orders += [(Order("candidate", session), 1.0)] * _repeats_missing(each, options)
        orders += [(Order("baseline", session), 1.0)] * _control_missing(each, options)
        if options.confirm and not each.candidate.draws:
            # Nobody knows yet which sessions will move. Half a pass is what a noisy cohort needs.
            orders += [(Order("candidate", session), 0.25), (Order("baseline", session), 0.25)]
    for order in confirming(standings, policy):
        orders += [(Order(side, order.session), 1.0) for side in CONFIRMING]
    return orders
