"""What the recordings say, before anything is paid for, about the answer that replays can give."""

from typing import Literal

from tracegrad_pipeline.model.session import Flaw, Trait
from tracegrad_pipeline.model.trial import Side
from tracegrad_pipeline.records import Record

Exclusion = Flaw | Literal["another_prompt", "not_reached", "unfillable", "no_extension"]
UNCONCERNED: tuple[Exclusion, ...] = ("not_reached", "turned_away")
"""The change could not have touched these sessions, so they do not count against it."""
Risk = Literal["conflicting_tools", "failed_tool", "cut_result"]
Need = Trait | Literal["prompt_shape", "imported"]


class CohortAssessment(Record):
    total: int
    excluded: dict[str, Exclusion]
    """Sessions that cannot be compared, whatever is replayed."""
    at_risk: dict[str, Risk]
    needs: dict[str, Need]
    """Sessions that only tracegrad-agent can replay, each with the first reason."""
    sent: dict[Side, dict[str, str]]
    """From the hash of each recorded prompt to that of the one sent in its place."""
    growth: dict[str, int]
    """How many characters the candidate adds to each recorded prompt."""
    uniform: dict[Side, bool]
    """One override fits every session, so one experiment run can replay them all."""
    own_history: bool
    """Each session should be answered from its own recording alone."""
    baseline_is_replayed: bool
    """The recording cannot stand for the baseline, so the baseline's own trial does."""
    unordered: dict[str, list[str]]
    """By tool, the arguments that are sets."""
    extended: bool = False
    """The agent is known to run through tracegrad-agent."""
    adapter_unproven: bool = False
    """No session shows that the agent version honours a tool policy, so one replay goes ahead of the rest."""

    @property
    def usable(self) -> int:
        return self.total - len(self.excluded)

    @property
    def concerned(self) -> int:
        """The sessions that the change could bear on."""
        return self.total - sum(cause in UNCONCERNED for cause in self.excluded.values())


class Estimate(Record):
    """For the replays that are still to be paid for. None means unknown. Evaluators' own costs are not recorded."""

    sessions: int
    runs: int
    """Passes over the cohort, rounded up for each side."""
    replays: int
    model_calls: int
    tokens: int | None
    cost: float | None
    sessions_without_cost: int
    baseline_replays: int = 0
    """Those of the replays that are the baseline's."""
    baseline_cost: float | None = 0.0
    guessed: bool = False
    """It allows for confirming moves that nobody has seen yet."""
