"""The checks without side effects, which may label recorded sessions too.

Each gives the reason that it failed, or None. An error is a failure.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from jinja2 import TemplateSyntaxError, meta
from jsonschema import SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import JsonValue
from referencing import Registry
from referencing.exceptions import Unresolvable

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.model.catalog import Evaluator
from tracegrad_pipeline.model.session import Evaluation
from tracegrad_pipeline.model.steps import EvaluatorCheck
from tracegrad_pipeline.pointers import resolve
from tracegrad_pipeline.shadow.templates import SANDBOX
from tracegrad_pipeline.text import as_text, listing, one_line

_NAMES = {"output", "text", "inputs", "labels", "vars", "steps", "run_id"}
OutputCheck = Callable[[JsonValue, Mapping[str, JsonValue]], str | None]


def structured(output: JsonValue) -> JsonValue:
    """An answer that is JSON text counts as the object or list that it spells."""
    if isinstance(output, str) and output.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            parsed: JsonValue = json.loads(output)
            return parsed
    return output


def pointed(output: JsonValue, pointer: str | None) -> JsonValue:
    return resolve(structured(output), pointer)


def expression_check(source: str) -> OutputCheck:
    try:
        expression = SANDBOX.compile_expression(source, undefined_to_none=False)
    except TemplateSyntaxError as error:
        raise InvalidInput(f"The check `{source}` is not a Jinja expression: {error.message}") from error

    # Caught now, because an error is a failure: a typo would label every session 0.
    if unknown := meta.find_undeclared_variables(SANDBOX.parse(f"{{{{ {source} }}}}")) - _NAMES:
        raise InvalidInput(f"The check `{source}` uses {listing(unknown)}. It can use: {listing(_NAMES)}.")

    def check(output: JsonValue, context: Mapping[str, JsonValue]) -> str | None:
        try:
            holds = bool(expression({**context, "output": structured(output), "text": as_text(output)}))
        except Exception as error:  # An expression can raise anything that Python can.
            return f"`{source}` raised: {one_line(str(error))}"
        return None if holds else f"`{source}` is false"

    return check


def schema_check(schema: Mapping[str, JsonValue]) -> OutputCheck:
    kind = validator_for(schema)
    try:
        kind.check_schema(dict(schema))
    except SchemaError as error:
        raise InvalidInput(f"A schema check is not valid JSON Schema: {one_line(error.message)}") from error
    # With an empty registry, a $ref to a URL is never fetched.
    validator = kind(schema, registry=Registry())

    def check(output: JsonValue, _: Mapping[str, JsonValue]) -> str | None:
        try:
            mismatch = best_match(validator.iter_errors(structured(output)))
        except Unresolvable as error:
            raise InvalidInput(
                f"A schema check refers to {error.ref}, which is not in it. Put it under $defs."
            ) from error
        return f"schema: {one_line(mismatch.message)}" if mismatch else None

    return check


def evaluator_verdict(check: EvaluatorCheck, evaluator: Evaluator, evaluations: Sequence[Evaluation]) -> bool | None:
    """None when the evaluator gave no verdict. `evaluations` are one session's, oldest first."""
    latest = {
        each.name: each.passed for each in evaluations if evaluator.gave(each) and check.evaluation in (None, each.name)
    }
    verdicts = [passed for passed in latest.values() if passed is not None]
    return all(verdicts) if verdicts else None
