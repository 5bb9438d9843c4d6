"""tracegrad.toml, and the options that it and a front door give together."""

import tomllib
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.files import read_text
from tracegrad_pipeline.model.options import SELECTION, EvaluatorTable, KitaruTable, Options, ToolRule
from tracegrad_pipeline.model.steps import Step
from tracegrad_pipeline.records import StrictRecord, validated

SETTINGS_FILE = "tracegrad.toml"


class ReplayTable(StrictRecord):
    safe_agents: list[str] = []


class Settings(StrictRecord):
    kitaru: KitaruTable | None = None
    evaluators: dict[str, EvaluatorTable] = {}
    tools: dict[str, ToolRule] = {}
    replay: ReplayTable = Field(default_factory=ReplayTable)
    steps: dict[str, Step] = {}

    @property
    def target_names(self) -> dict[str, object]:
        return (
            self.kitaru.model_dump(include={"cohort", "evaluator", *SELECTION}, exclude_unset=True)
            if self.kitaru
            else {}
        )

    def evaluator(self, reference: str) -> EvaluatorTable:
        return self.evaluators.get(reference.partition("@")[0], EvaluatorTable())

    def step(self, name: str) -> Step:
        return self.steps.get(name, Step())

    def options(self, asked: Options) -> Options:
        """What was asked for outranks the file, and so does its way of naming sessions."""
        outranked = SELECTION if asked.cohort else {"cohort"} if asked.names_sessions else set()
        kept = self.kitaru.model_dump(exclude_unset=True, exclude=outranked) if self.kitaru else {}
        return validated(Options, kept | asked.model_dump(exclude_unset=True), "option")


def parse_options(given: Mapping[str, object]) -> Options:
    """Flags, keywords or run config, where None means not given."""
    return validated(Options, {name: value for name, value in given.items() if value is not None}, "option")


def parse_changes(given: Mapping[str, object]) -> list[Options]:
    """Options for each change, where a candidate, a model or an agent version may be a list of them."""
    lists = {
        name: value
        for name in ("candidate", "model", "agent_version")
        if isinstance(value := given.get(name), list | tuple)
    }
    firsts = {name: next(iter(values), None) for name, values in lists.items()}
    further = [{name: value} for name, values in lists.items() for value in values[1:]]
    return [parse_options({**given, **firsts, **each}) for each in [{}, *further]]


def load_settings(root: Path) -> Settings:
    path = root / SETTINGS_FILE
    try:
        values = tomllib.loads(read_text(path)) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}.") from error
    return validated(Settings, values, f"{SETTINGS_FILE}:")
