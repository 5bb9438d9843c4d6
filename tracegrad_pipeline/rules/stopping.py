"""When to cancel a run that is still spending, and when to warn that it will not finish."""

import math
from collections import Counter
from collections.abc import Sequence

from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.model.trial import Replay, Stop
from tracegrad_pipeline.model.verdict import Divergence, ReplayFailure
from tracegrad_pipeline.rules.cohort import Outlook, needed_sessions
from tracegrad_pipeline.rules.comparability import Expectation, obstacle
from tracegrad_pipeline.rules.cost import dollars

DOOM_SAMPLE = 10
_MORE_TIME = "add workers, or raise KITARU_SERVER_JOB_PENDING_TIMEOUT_SECONDS on the server"


def expected_comparable(baselines: Sequence[Trace], outlook: Outlook, min_comparable: float) -> set[str]:
    """Sessions at risk count only when the verification cannot succeed without them."""
    possible = {baseline.session_id for baseline in baselines} - outlook.incomparable.keys()
    safe = possible - outlook.at_risk.keys()
    return safe if len(safe) >= needed_sessions(outlook.total, min_comparable) else possible


def live_tool_message(number: int, detail: str | None) -> str:
    return f"A tool was reached in session #{number}: {detail}."


class Sentry:
    """Inspects replays as their agents finish."""

    def __init__(
        self, baselines: Sequence[Trace], expected: Expectation, hopeful: set[str], budget: float | None
    ) -> None:
        self._baselines = {baseline.session_id: baseline for baseline in baselines}
        self._expected = expected
        self._hopeful = hopeful
        self._budget = budget
        self._obstacles: dict[str, Divergence | ReplayFailure] = {}
        self._comparable: set[str] = set()
        self._costs: dict[str, float] = {}
        self._live: Divergence | None = None

    @property
    def spent(self) -> float:
        return sum(self._costs.values())

    @property
    def undecided(self) -> bool:
        return bool(self._hopeful) and not self._comparable

    def inspect(self, replay: Replay) -> None:
        session = replay.baseline_id
        found = obstacle(self._baselines[session], replay, self._expected)
        if replay.result:
            self._costs[session] = replay.result.usage.cost or 0.0
        if isinstance(found, Divergence) and found.kind == "LIVE_TOOL_CALL":
            self._live = self._live or found
        if session in self._hopeful and replay.status != "canceled":
            if found:
                self._obstacles[session] = found
                self._comparable.discard(session)
            else:
                self._comparable.add(session)

    def verdict(self, *, agents_left: int) -> Stop | None:
        if self._live:
            return Stop(cause="live_tool", message=live_tool_message(self._live.number, self._live.detail))
        # With every agent run paid for, cancelling would save little and lose the answer.
        if not agents_left:
            return None
        if self._budget is not None and self.spent > self._budget:
            return Stop(cause="cost", message=f"Cancelled: recorded spend of {dollars(self.spent)} passed --max-cost.")
        if len(self._obstacles) >= DOOM_SAMPLE and not self._comparable:
            return Stop(cause="doomed", message=self._doom_message())
        return None

    def _doom_message(self) -> str:
        def cause(found: Divergence | ReplayFailure) -> str:
            return f"{found.kind}: {found.detail}" if isinstance(found, Divergence) else found.error

        commonest = Counter(map(cause, self._obstacles.values())).most_common(1)[0][0]
        return (
            f"Cancelled: none of the first {DOOM_SAMPLE} replays could be compared ({commonest}). "
            "--keep-going turns this rule off."
        )


def recorded_pace_warning(baselines: Sequence[Trace], start_limit: float) -> str | None:
    seconds = sum(baseline.seconds or 0 for baseline in baselines)
    if seconds <= start_limit:
        return None
    return (
        f"The recorded sessions took {seconds / 60:.0f} min in all, and Kitaru drops replays that have not "
        f"started after {start_limit / 60:.0f} min. Unless your workers run at least "
        f"{math.ceil(seconds / start_limit)} at a time, {_MORE_TIME}."
    )


def early_pace_warning(*, finished: int, seconds: float, pending: int, age: float, start_limit: float) -> str | None:
    """`finished` agents took `seconds` of watching; the run is `age` seconds old."""
    if finished < DOOM_SAMPLE or not pending:
        return None
    projected = age + pending * seconds / finished
    if projected <= start_limit:
        return None
    return (
        f"At this pace the last replay starts after {projected / 60:.0f} min, and Kitaru drops those that "
        f"have not started after {start_limit / 60:.0f} min: {_MORE_TIME}."
    )
