"""When to stop spending, and when to warn that a run will not finish."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from tracegrad_pipeline.model.assessment import CohortAssessment
from tracegrad_pipeline.model.finding import Fact, Finding, finding
from tracegrad_pipeline.model.session import Trace
from tracegrad_pipeline.model.trial import Evidence, Replay, Side
from tracegrad_pipeline.rules.comparability import Obstacle, live_tools
from tracegrad_pipeline.text import dollars

DOOM_SAMPLE = 10
SIDES: tuple[Side, ...] = ("candidate", "baseline")


def live_tool(replay: Replay, side: Side, number: int) -> Finding | None:
    if replay.result is None or not replay.result.live_calls:
        return None
    code = "live_tool" if side == "candidate" else "live_tool_in_control"
    facts: dict[str, Fact] = {"quote": live_tools(replay.result) or "", "at": replay.result.created.isoformat()}
    return Finding(code=code, sessions=[number], facts=facts, fix={"rerun": True})


def any_live_tool(evidence: Evidence, numbers: dict[str, int]) -> Finding | None:
    """In any replay of either trial: cancelled, crashed, abandoned and unwatched ones too."""
    for side in SIDES:
        trial = evidence.trial(side)
        replays = [*(replay for line in trial.replays.values() for replay in line), *trial.abandoned]
        found = [each for replay in replays if (each := live_tool(replay, side, numbers[replay.baseline_id]))]
        if found:
            return min(found, key=lambda each: each.sessions)
    return None


def hopeful_sessions(sessions: Collection[str], assessment: CohortAssessment, needed: int) -> set[str]:
    """Sessions in doubt count only when the verification cannot succeed without them."""
    possible = set(sessions) - assessment.excluded.keys()
    safe = possible - assessment.at_risk.keys() - assessment.needs.keys()
    return safe if len(safe) >= needed else possible


class Tripwire:
    """Is shown each replay as its agent finishes, and says when the spending must stop."""

    def __init__(self, hopeful: set[str], budget: float | None) -> None:
        self._hopeful, self._budget = hopeful, budget
        self._costs: dict[str, float | None] = {}
        self._passes: defaultdict[tuple[Side, int], dict[str, tuple[Obstacle | None, bool]]] = defaultdict(dict)

    @property
    def undecided(self) -> bool:
        """No replay has yet shown that the agent can be compared."""
        return bool(self._hopeful) and not any(
            found is None for each in self._passes.values() for found, _ in each.values()
        )

    @property
    def spent(self) -> float:
        return sum(cost or 0 for cost in self._costs.values())

    def charge(self, result: Trace) -> None:
        self._costs[result.session_id] = result.usage.cost

    def observe(self, side: Side, position: int, replay: Replay, found: Obstacle | None) -> None:
        """`position` is the replay's place among its session's, so that each pass is judged by itself."""
        if replay.baseline_id in self._hopeful and replay.status != "canceled":
            # An evaluator that crashes on every answer dooms a run too.
            found = found or (Obstacle(None, replay.error or "failed") if replay.status == "failed" else None)
            self._passes[side, position][replay.baseline_id] = found, replay.refused

    def stop(self) -> Finding | None:
        if self._budget is not None:
            if None in self._costs.values():
                return finding("spend_unknown")
            if self.spent > self._budget:
                return finding("over_spend", spent=dollars(self.spent))
        for seen in self._passes.values():
            if len(seen) >= DOOM_SAMPLE and all(found for found, _ in seen.values()):
                causes = Counter(f"{each.kind or 'failed'}: {each.detail}" for each, _ in seen.values() if each)
                cause = causes.most_common(1)[0][0].removeprefix("failed: ")
                if all(refused for _, refused in seen.values()):
                    return finding("adapter_refused", quote=cause)
                return finding("doomed", count=DOOM_SAMPLE, quote=cause, fix={"rerun": True})
        return None


def recorded_pace_warning(baselines: Sequence[Trace], start_limit: float) -> Finding | None:
    seconds = sum(baseline.seconds or 0 for baseline in baselines)
    if seconds <= start_limit:
        return None
    return finding("slow_cohort", minutes=seconds / 60, limit=start_limit / 60, slots=math.ceil(seconds / start_limit))


def early_pace_warning(
    *, finished: int, seconds: float, pending: int, age: float, start_limit: float
) -> Finding | None:
    """`finished` agents took `seconds` of watching; the run is `age` seconds old."""
    if finished < DOOM_SAMPLE or not pending:
        return None
    projected = age + pending * seconds / finished
    return finding("slow_pace", minutes=projected / 60, limit=start_limit / 60) if projected > start_limit else None
