"""A [steps.NAME] table of tracegrad.toml."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from tracegrad_pipeline.model.options import PROMISES
from tracegrad_pipeline.records import StrictRecord


def _pointer(text: str) -> str:
    if not re.fullmatch(r"(/([^~/]|~[01])*)*", text):
        raise ValueError("give a JSON pointer, such as /confidence")
    return text


Pointer = Annotated[str, AfterValidator(_pointer)]
Seconds = Annotated[float, Field(gt=0, le=3600)]


class ExpressionCheck(StrictRecord):
    type: Literal["expression"]
    expression: str


class SchemaCheck(StrictRecord):
    type: Literal["schema"]
    json_schema: dict[str, JsonValue] | str = Field(alias="schema")
    """The schema itself, or the path of a JSON file."""


class ShellCheck(StrictRecord):
    type: Literal["shell"]
    command: str
    timeout_seconds: Seconds = 30


class WebhookCheck(StrictRecord):
    type: Literal["webhook"]
    url: str = Field(pattern="^https?://")
    timeout_seconds: Seconds = 30


class EvaluatorCheck(StrictRecord):
    type: Literal["evaluator"]
    evaluator: str
    evaluation: str | None = None


Check = ExpressionCheck | SchemaCheck | ShellCheck | WebhookCheck | EvaluatorCheck


class Step(StrictRecord):
    removed = PROMISES

    agent: str | None = None
    """The step's own name by default."""
    session_name: str | None = None
    template: str | None = None
    """The file that `rerender` uses when the request brings no template."""
    prompt: Literal["system", "user"] = "system"
    checks: list[Annotated[Check, Field(discriminator="type")]] = []
    confidence: Pointer | None = None
    summary: Pointer | None = None
