"""One settings model, filled from tracegrad.toml, flags and Dagster run config."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, JsonValue, ValidationError, field_validator
from pydantic_core import ErrorDetails

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.steps import Step
from tracegrad_pipeline.records import StrictRecord
from tracegrad_pipeline.rules.fail_on import parse_rule
from tracegrad_pipeline.rules.scoring import Reading

SETTINGS_FILE = "tracegrad.toml"
MAX_REPEATS = 10

Model = TypeVar("Model", bound=BaseModel)


class KitaruTable(StrictRecord):
    """What a project may keep in [kitaru]."""

    cohort: str | None = Field(None, min_length=1, description="[AGENT/]NAME[@VERSION]; the latest version by default.")
    evaluator: list[str] = Field([], description="NAME[@VERSION], one or more. The first decides the lists.")
    evaluation: str | None = Field(None, description="The evaluation that decides, if there are several.")
    min_comparable: float = Field(0.5, ge=0, le=1, description="The share of sessions that must be compared.")
    control: bool = Field(False, description="Also replay the unchanged baseline prompt.")
    repeat: int = Field(1, ge=1, le=MAX_REPEATS, description="Real replays of each session.")
    max_cost: float | None = Field(None, ge=0, description="Dollars. Refuse above it; cancel on passing it.")
    fail_on: list[str] = Field([], description="Rules that fail the check, such as 'regression'.")
    instrumented_agents: list[str] = Field([], description="Nested agents that have Kitaru's middleware.")
    drops_instructions: bool = Field(False, description="The PydanticAI agent gives no instructions in a replay.")
    pure_output_functions: bool = Field(False, description="The agent's output functions have no side effects.")
    restores_conversation: bool = Field(False, description="The agent rebuilds earlier turns from its inputs.")
    patience_seconds: float = Field(300, ge=0, description="How long to wait for a lost server or workers.")
    start_limit_seconds: float = Field(3600, gt=0, description="The server's JOB_PENDING_TIMEOUT_SECONDS.")

    @field_validator("evaluator", "fail_on", "instrumented_agents", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("fail_on")
    @classmethod
    def _known_rules(cls, rules: list[str]) -> list[str]:
        return [parse_rule(rule).text for rule in rules]


class Options(KitaruTable):
    """Everything that one command can ask for."""

    prompt: str | None = Field(None, min_length=1, description="The prompt file. Leave out if it was edited in place.")
    candidate: str | None = Field(None, description="The candidate file. Needed for a new run only.")
    accept: list[int] | None = Field(None, description="Which of the optimiser's edits to take; all by default.")
    rerun: bool = Field(False, description="Pay for a fresh attempt.")
    keep_going: bool = Field(False, description="Do not cancel when the first ten replays are incomparable.")
    estimate: bool = Field(False, description="Stop before spending.")


class ReadingTable(StrictRecord):
    lower_is_better: bool = False
    tolerance: float = Field(0, ge=0)
    order: list[str] = []


class EvaluatorTable(ReadingTable):
    params: dict[str, JsonValue] = {}
    connection: str | None = None
    evaluations: dict[str, ReadingTable] = {}

    def reading(self, evaluation: str) -> Reading:
        own = self.evaluations.get(evaluation, ReadingTable()).model_dump(exclude_unset=True)
        return Reading(**self.model_dump(include=set(ReadingTable.model_fields)) | own)


class ReplayTable(StrictRecord):
    safe_agents: list[str] = []


class Settings(StrictRecord):
    kitaru: KitaruTable | None = None
    evaluators: dict[str, EvaluatorTable] = {}
    replay: ReplayTable = Field(default_factory=ReplayTable)
    steps: dict[str, Step] = {}

    def evaluator(self, reference: str) -> EvaluatorTable:
        return self.evaluators.get(reference.partition("@")[0], EvaluatorTable())

    def step(self, name: str) -> Step:
        return self.steps.get(name, Step())

    def options(self, given: Mapping[str, object]) -> Options:
        """`given` holds flags or run config, where None means not given."""
        kept = self.kitaru.model_dump(exclude_unset=True) if self.kitaru else {}
        return validated(Options, kept | {name: value for name, value in given.items() if value is not None}, "option")


def validated(model: type[Model], values: object, source: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InvalidInput("\n".join(f"{source} {explain(each)}" for each in error.errors())) from error


def explain(error: ErrorDetails) -> str:
    if error["type"] == "json_invalid" or isinstance(error["input"], bytes):
        return "The body must be JSON, sent with Content-Type: application/json."
    place = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def load_settings(root: Path) -> Settings:
    path = root / SETTINGS_FILE
    try:
        values = tomllib.loads(read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}.") from error
    return validated(Settings, values, f"{SETTINGS_FILE}:")
