"""What to run next: a pure function of the trials so far and the options."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tracegrad_pipeline.model.options import Options
from tracegrad_pipeline.model.trial import Replay, Side
from tracegrad_pipeline.rules.cohort_harm import cohort_drop, lacking_a_fresh_baseline
from tracegrad_pipeline.rules.noise import CONFIRMING
from tracegrad_pipeline.rules.session_outcome import SessionOutcome
from tracegrad_pipeline.rules.session_state import ReplayHistory, SessionState, SettledReplay

# A session that has failed this often will fail again, and a retry in a project's settings must not pay for ever.
MAX_FAILED_REPLAYS = 4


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
    """If the replays are of every session, one experiment run may run them."""


@dataclass(frozen=True)
class Policy:
    options: Options
    needed: int
    stopped: bool = False
    """An earlier request was stopped for good, so its first pass is taken up again only by a retry."""
    resuming: bool = False
    """An earlier request was stopped for now, so what it cancelled is run again."""
    is_ours: Callable[[Replay], bool] = lambda replay: False
    """Whether this request has ordered the replay, which it then never tries to fix."""
    fixable: Callable[[Side, SettledReplay], bool] = lambda side, settled: False
    outcome: Callable[[SessionState], SessionOutcome] | None = None
    """Needed only to confirm."""
    tried_to_score: Callable[[Sequence[str]], bool] = lambda sessions: False


def _sides(state: SessionState) -> tuple[Side, ...]:
    return ("baseline", "candidate") if state.baseline_is_replayed else ("candidate",)


def _lacks_a_first(line: ReplayHistory, side: Side, policy: Policy) -> bool:
    if line.in_flight:
        return False
    if policy.resuming and all(
        settled.replay.refused and not policy.is_ours(settled.replay) for settled in line.settled_replays
    ):
        return True
    # Whoever cancelled a replay of the baseline did not cancel this run.
    return not line.replays if side == "candidate" else not line.settled_replays


def first_pass(states: Sequence[SessionState], policy: Policy) -> list[Order]:
    if policy.stopped and not policy.options.retry:
        return []
    return [
        Order(side, each.recording.session_id)
        for each in states
        if not each.excluded
        for side in _sides(each)
        if _lacks_a_first(each.line(side), side, policy)
    ]


def _unscored(state: SessionState, *, again: bool) -> Iterator[str]:
    for line in (state.candidate, state.baseline):
        for settled in line.settled_replays:
            never_asked = any(not evaluator.among(settled.replay.scorings) for evaluator in settled.unscored)
            if (
                settled.unscored
                and (never_asked or again or settled.replay.status == "canceled")
                and settled.replay.result_id
            ):
                yield settled.replay.result_id
    first = state.candidate.first
    if state.recording_unscored and first and first.obstacle is None:
        yield state.recording.session_id


def unscored(states: Sequence[SessionState], *, again: bool) -> list[str]:
    """An evaluator that was asked and failed is asked only `again`, as by a retry. One that was cancelled never was."""
    return [session for each in states if not each.excluded for session in _unscored(each, again=again)]


def scoring(states: Sequence[SessionState], policy: Policy) -> list[str]:
    sessions = unscored(states, again=policy.options.retry or policy.resuming)
    return [] if policy.tried_to_score(sessions) else sessions


def worth_retrying(line: ReplayHistory, side: Side, policy: Policy) -> bool:
    last = line.first
    if line.in_flight or not line.replays or (last and last.obstacle is None):
        return False
    if sum(not (settled.replay.refused or settled.outdated) for settled in line.settled_replays) >= MAX_FAILED_REPLAYS:
        return False
    return last is None or last.failed or last.replay.refused or policy.fixable(side, last)


def retries(states: Sequence[SessionState], policy: Policy) -> list[Order]:
    """A rerun starts the candidate afresh, and so fixes the baseline's side as well."""
    options = policy.options
    return [
        Order(side, each.recording.session_id)
        for each in states
        if not each.excluded
        for side in _sides(each)
        if options.retry or (options.rerun and side == "baseline")
        if worth_retrying(each.line(side), side, policy)
        if not any(policy.is_ours(replay) and replay.ordinal and not replay.void for replay in each.line(side).replays)
    ]


def _repeats_missing(state: SessionState, options: Options) -> int:
    line = state.candidate
    return 0 if state.excluded else max(0, options.repeat - max(1, len(line.settled_replays) + line.in_flight))


def _control_missing(state: SessionState, options: Options) -> bool:
    has_one = state.controls or state.baseline.in_flight > (state.baseline_is_replayed and not state.reference)
    return options.control and not state.excluded and not has_one


def confirming(states: Sequence[SessionState], policy: Policy) -> list[Order]:
    read = policy.outcome
    if not (policy.options.confirm or policy.options.control) or read is None:
        return []
    idle = (
        each
        for each in states
        if each.candidate.settled_replays and not (each.candidate.in_flight or each.baseline.in_flight)
    )
    wanted = ((each, side) for each in idle if not each.excluded if (side := read(each).wanted))
    # A replay that is paid for and still to be scored may be all that the session needs.
    return [Order(side, each.recording.session_id) for each, side in wanted if not scoring([each], policy)]


def fresh_baseline(states: Sequence[SessionState], policy: Policy) -> list[Order]:
    """A pass of the baseline, where the candidate's first replays say that the cohort got worse."""
    if not policy.options.confirm or policy.outcome is None:
        return []
    outcomes = list(map(policy.outcome, states))
    lacking = [each.state for each in lacking_a_fresh_baseline(outcomes)] if cohort_drop(outcomes) else []
    return [Order("baseline", each.recording.session_id) for each in lacking if not each.baseline.in_flight]


def hopeless(states: Sequence[SessionState], needed: int) -> bool:
    """Too little can be compared for repeats, a control or a confirmation to be worth paying for."""
    return sum(each.comparable for each in states) < needed


def plan(states: Sequence[SessionState], policy: Policy) -> Plan:
    """The next step. With nothing in it and nothing in flight, the spending is done."""
    options = policy.options
    waiting = [each for each in states if each.candidate.in_flight or each.baseline.in_flight]
    first = first_pass(states, policy)
    if first or any(not each.line(side).settled_replays for each in waiting for side in _sides(each)):
        # Only a confirmed session can trip a rule, so failing fast cannot wait for the whole pass.
        early = confirming(states, policy) if options.fail_fast else []
        return Plan([*early, *first], first_pass=True, whole_pass=not options.fail_fast)
    if not waiting:
        if lacking := [] if policy.stopped and not options.retry else scoring(states, policy):
            return Plan(scores=lacking)
        if again := retries(states, policy):
            return Plan(again)
    if policy.stopped or hopeless(states, policy.needed):
        return Plan()
    repeats = [Order("candidate", each.recording.session_id) for each in states if _repeats_missing(each, options)]
    control = [Order("baseline", each.recording.session_id) for each in states if _control_missing(each, options)]
    if repeats or control:
        # One pass at a time, so that a doomed one costs no more and none queues into Kitaru's start limit.
        return Plan() if waiting else Plan(repeats or control, whole_pass=True)
    return Plan(confirming(states, policy) or ([] if waiting else fresh_baseline(states, policy)))


def forecast(states: Sequence[SessionState], policy: Policy) -> list[tuple[Order, float]]:
    """Every replay that the plan is expected to ask for, each with how many times."""
    options = policy.options
    first = first_pass(states, policy)
    orders = [(order, 1.0) for order in [*first, *retries(states, policy)]]
    if not orders and (
        policy.stopped
        or (
            hopeless(states, policy.needed)
            and not any(each.candidate.in_flight or each.recording_unscored for each in states)
        )
    ):
        return []
    for each in (state for state in states if not state.excluded):
        session = each.recording.session_id
        orders += [(Order("candidate", session), 1.0)] * _repeats_missing(each, options)
        orders += [(Order("baseline", session), 1.0)] * _control_missing(each, options)
        if options.confirm and not each.candidate.settled_replays:
            # Nobody knows yet which sessions will move. Half a pass is what a noisy cohort needs.
            orders += [(Order("candidate", session), 0.25), (Order("baseline", session), 0.25)]
    moved = {order.session for order in confirming(states, policy)}
    orders += [(Order(side, session), 1.0) for session in moved for side in CONFIRMING if options.confirm]
    orders += [(Order("baseline", session), 1.0) for session in moved if not options.confirm]
    return orders + [(order, 1.0) for order in fresh_baseline(states, policy) if order.session not in moved]
