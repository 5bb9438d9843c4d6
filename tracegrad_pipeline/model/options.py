"""All that can be asked of a verification, by flag, keyword, run config or tracegrad.toml."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from pydantic import Field, JsonValue, field_validator, model_validator

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.records import Record, StrictRecord

MAX_REPEATS = 10
MAX_COHORT_SIZE = 20_000
SELECTION = {"agent", "last", "since", "tag"}

PROMISES = dict.fromkeys(
    ("instrumented_agents", "drops_instructions", "pure_output_functions", "restores_conversation"),
    "Delete it, and import the adapter from tracegrad_agent, whose stamp takes its place: see docs/your-agent.md.",
)

_RULE = re.compile(
    r"(?:(?P<measure>[\w./-]+):)?"
    r"(?:regression|(?P<kind>regressions|steady-regressions|pass-rate-drop|mean-drop|incomparable)"
    r"\s*>\s*(?P<limit>\d*\.?\d+)(?P<percent>%)?)",
    re.ASCII,
)
SHARE_RULES = ("pass-rate-drop", "incomparable")
_WHOLE_RESULT = ("steady-regressions", "incomparable")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class FailOn:
    text: str
    kind: str
    limit: float
    measure: str | None


def parse_rule(text: str) -> FailOn:
    match = _RULE.fullmatch(text.strip())
    if not match:
        raise InvalidInput(
            f"'{text}' is not a rule to fail on. Use regression, 'regressions>N', 'steady-regressions>N', "
            "'pass-rate-drop>5%', 'mean-drop>X' or 'incomparable>20%', in quotes because of the >."
        )
    kind = match["kind"] or "regressions"
    limit = float(match["limit"] or 0) / (100 if match["percent"] else 1)
    if kind in SHARE_RULES and limit >= 1:
        raise InvalidInput(f"The rule '{text}' could never trip. Give a share, such as 0.05 or 5%.")
    if match["percent"] and kind not in SHARE_RULES:
        raise InvalidInput(f"The rule '{text}' takes a plain number, not a percentage.")
    if match["measure"] and kind in _WHOLE_RESULT:
        raise InvalidInput(f"The rule '{text}' covers the whole result. Drop '{match['measure']}:'.")
    return FailOn(text=text, kind=kind, limit=limit, measure=match["measure"])


def parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"([1-9]\d{0,3})([mhdw])", text)
    if not match:
        raise InvalidInput(f"'{text}' is not an age. Give minutes, hours, days or weeks, as in 90m, 12h, 7d or 2w.")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


class KitaruTable(StrictRecord):
    """What a project may keep in [kitaru]."""

    removed = PROMISES

    cohort: str | None = Field(None, min_length=1, description="[AGENT/]NAME[@VERSION]; the latest version by default.")
    agent: str | None = Field(None, min_length=1, description="With `last`, in place of a cohort: whose sessions.")
    last: int | None = Field(None, ge=1, le=MAX_COHORT_SIZE, description="How many of its newest sessions.")
    since: str | None = Field(None, description="Only sessions of this age at most, such as 7d.")
    tag: str | None = Field(None, min_length=1, description="Only sessions with this tag.")
    evaluator: list[str] = Field([], description="NAME[@VERSION], one or more. The first decides the lists.")
    evaluation: str | None = Field(None, description="The evaluation that decides, if there are several.")
    min_comparable: float = Field(0.5, ge=0, le=1, description="The share of sessions that must be compared.")
    control: bool = Field(False, description="Also replay the unchanged agent.")
    repeat: int = Field(1, ge=1, le=MAX_REPEATS, description="Real replays of each session.")
    confirm: bool = Field(False, description="Replay the sessions that moved, until each holds or shows as noise.")
    retry: bool = Field(False, description="Replay the sessions that failed, or that a tool rule would now mend.")
    fail_fast: bool = Field(False, description="Stop buying once a fail_on rule is sure to trip.")
    per_session: bool = Field(False, description="Give each session a replay and a tool history of its own.")
    literal: bool = Field(False, description="Text such as {name} that the candidate adds is no placeholder.")
    max_cost: float | None = Field(None, ge=0, description="Dollars. Refuse above it; cancel on passing it.")
    fail_on: list[str] = Field([], description="Rules that fail the check, such as 'regression'.")
    patience_seconds: float = Field(300, ge=0, description="How long to wait for a lost server or workers.")
    start_limit_seconds: float = Field(3600, gt=0, description="The server's JOB_PENDING_TIMEOUT_SECONDS.")

    @field_validator("evaluator", "fail_on", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("fail_on")
    @classmethod
    def _known_rules(cls, rules: list[str]) -> list[str]:
        return [parse_rule(rule).text for rule in rules]

    @field_validator("since")
    @classmethod
    def _an_age(cls, since: str | None) -> str | None:
        return since if since is None or parse_age(since) else None

    @model_validator(mode="after")
    def _sessions_named_one_way(self) -> Self:
        if self.cohort and (self.agent or self.last or self.since or self.tag):
            raise ValueError("Name the sessions either by a cohort, or by an agent and its last sessions.")
        return self


class Options(KitaruTable):
    """Everything that one command can ask for."""

    prompt: str | None = Field(None, min_length=1, description="The prompt file. Leave out if it was edited in place.")
    candidate: str | None = Field(None, min_length=1, description="The candidate file. Needed for a new run only.")
    base: str | None = Field(
        None,
        min_length=1,
        description="The git ref that holds the baseline. By itself, it means every prompt file that has changed.",
    )
    model: str | None = Field(None, min_length=1, description="In place of a candidate: the model to try.")
    agent_version: str | None = Field(None, min_length=1, description="In place of a candidate: the version to try.")
    accept: list[int] | None = Field(None, description="Which of the optimiser's edits to take; all by default.")
    rerun: bool = Field(False, description="Pay for a fresh attempt.")
    keep_going: bool = Field(False, description="Do not cancel when the first ten replays are incomparable.")
    estimate: bool = Field(False, description="Stop before spending.")

    @property
    def names_a_change(self) -> bool:
        return bool(self.candidate or self.base or self.model or self.agent_version)

    @property
    def names_sessions(self) -> bool:
        return bool(self.cohort or self.agent or self.last or self.since or self.tag)

    def of_a_made_run(self) -> "Options":
        """Without what only says which run is meant."""
        making = {"prompt", "candidate", "base", "model", "agent_version", "evaluator", "cohort", *SELECTION}
        return Options.model_validate(self.model_dump(exclude_unset=True, exclude=making))

    @property
    def rules(self) -> list[FailOn]:
        return [parse_rule(rule) for rule in self.fail_on]


class Reading(Record):
    """How one measure is read. Changing it is free."""

    lower_is_better: bool = False
    tolerance: float = 0.0
    order: list[str] = []
    """Categorical values from lowest to highest; a value's position is its score."""


class ReadingTable(StrictRecord):
    lower_is_better: bool = False
    tolerance: float = Field(0, ge=0)
    order: list[str] = []


class EvaluatorTable(ReadingTable):
    params: dict[str, JsonValue] = {}
    connection: str | None = None
    evaluations: dict[str, ReadingTable] = {}


class ToolRule(StrictRecord):
    """What a [tools.NAME] table says of a tool. No rule ever runs one."""

    ignore: list[str] = []
    fold: list[str] = []
    near: list[str] = []
    stub: JsonValue = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.ignore or self.fold or self.near or self.stub is not None):
            raise ValueError("The table names no argument and no answer. Give it `ignore`, `fold`, `near` or `stub`.")
        if both := set(self.ignore) & set(self.near):
            raise ValueError(
                f"'{min(both)}' is under both `ignore` and `near`. Keep `near` if the result depends on it."
            )
        return self
