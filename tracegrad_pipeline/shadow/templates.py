"""Users' templates and expressions, in Jinja's sandbox. Nothing undefined is ever guessed."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, Template, TemplateSyntaxError, UndefinedError
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pydantic import JsonValue

from tracegrad_pipeline.errors import InvalidInput
from tracegrad_pipeline.shadow.labels import ProductionSession
from tracegrad_pipeline.shadow.request import MAX_TEMPLATE_LENGTH
from tracegrad_pipeline.text import one_line

_FIELD = re.compile(r"\$?\{([^\W\d]\w*(?:\.\w+)*)\}")
_VARIABLE = re.compile(r"\{\{\s*([^\W\d]\w*(?:\.\w+)*)\s*\}\}")


class Unreplayable(Exception):
    """A sample cannot be rebuilt. It stays in the report with this reason."""


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        # vars.items means the variable called "items", not the dictionary's method.
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        size = 1
        for operand in (left, right):
            size *= len(operand) if isinstance(operand, str | list | tuple) else abs(operand)
        repeats = any(isinstance(operand, str | list | tuple) for operand in (left, right))
        if (repeats and size > MAX_TEMPLATE_LENGTH) or (operator == "**" and abs(right) > 100):
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def _defined(value: object) -> object:
    """Strict undefined alone lets `{{ [missing] }}` print "[Undefined]"."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _defined(item)
    return str(value) if isinstance(value, StrictUndefined) else value


SANDBOX = _Sandbox(undefined=StrictUndefined, keep_trailing_newline=True, finalize=_defined)


def compile_template(source: str) -> Template:
    if not source.strip():
        raise InvalidInput("The template is empty.")
    try:
        return SANDBOX.from_string(source)
    except TemplateSyntaxError as error:
        raise InvalidInput(f"The template has a mistake on line {error.lineno}: {error.message}") from error
    except (RecursionError, SyntaxError) as error:
        raise InvalidInput("The template is nested too deeply. Flatten it.") from error


def in_jinja(source: str, recorded: str) -> str:
    """With {name} and ${name} as Jinja writes them, unless the recorded prompt shows that the model saw them so."""

    def converted(match: re.Match[str]) -> str:
        return match[0] if match[0] in recorded else f"{{{{ {match[1]} }}}}"

    pieces, raw = [], False
    try:
        for _, kind, text in SANDBOX.lex(source):
            raw = kind == "raw_begin" or (raw and kind != "raw_end")
            pieces.append(_FIELD.sub(converted, text) if kind == "data" and not raw else text)
    except TemplateSyntaxError:
        return source
    return "".join(pieces)


def in_syntax_of(baseline: str, source: str, context: Mapping[str, JsonValue]) -> str:
    """With each {{ name }} as the baseline writes that variable, or else as the session's value for it."""
    written = {match[1]: match[0] for pattern in (_FIELD, _VARIABLE) for match in pattern.finditer(baseline)}

    def converted(match: re.Match[str]) -> str:
        if match[0] in baseline:
            return match[0]
        if match[1] in written:
            return written[match[1]]
        value = render(compile_template(match[0]), context)
        if re.search(r"[{}$]", value):
            raise Unreplayable(f"its value for {match[0]} would be read as part of the template")
        return value

    return _VARIABLE.sub(converted, source)


def variables(execution: ProductionSession) -> dict[str, JsonValue]:
    """Each of `vars` is also there under its bare name."""
    recorded = {name: value for name, value in execution.context.items() if name != "template"}
    bare = recorded.get("vars")
    return (bare if isinstance(bare, dict) else {}) | recorded | {"inputs": execution.inputs}


def dotted(context: Mapping[str, JsonValue], depth: int = 3) -> dict[str, JsonValue]:
    """The context by the names that a template would write, such as `steps.triage.severity`."""
    found: dict[str, JsonValue] = {}
    for name, value in context.items():
        if isinstance(value, dict) and depth > 1 and all(map(str.isidentifier, value)):
            found |= {f"{name}.{inner}": each for inner, each in dotted(value, depth - 1).items()}
        else:
            found[name] = value
    return found


def _complaint(error: Exception, context: Mapping[str, JsonValue]) -> str:
    missing = re.fullmatch(r"'(.+)' is undefined|'dict object' has no attribute '(.+)'", str(error))
    if not (missing and isinstance(error, UndefinedError)):
        return one_line(str(error))
    name = missing[1] or missing[2]
    # Each name up to each of its dots, since any part may be the misspelt one.
    known = {
        part: ".".join(parts[: at + 1])
        for parts in (each.split(".") for each in dotted(context))
        for at, part in enumerate(parts)
        if missing[2] is None or at
    }
    near = get_close_matches(name, known, n=1, cutoff=0.7)
    return one_line(f"'{name}' is undefined." + (f" Did you mean '{known[near[0]]}'?" if near else ""))


def render(template: Template, context: Mapping[str, JsonValue]) -> str:
    pieces, length = [], 0
    try:
        for piece in template.generate(context):
            pieces.append(piece)
            length += len(piece)
            if length > MAX_TEMPLATE_LENGTH:
                raise OverflowError(f"it passes the limit of {MAX_TEMPLATE_LENGTH:,} characters")
    except Exception as error:  # A template can raise anything that Python can.
        raise Unreplayable(f"the template cannot be rendered for this session: {_complaint(error, context)}") from error
    return "".join(pieces)


class _Gap(ChainableUndefined):
    def __str__(self) -> str:
        return f"\ue000{self._undefined_name}\ue000"


def render_with_gaps(source: str, context: Mapping[str, JsonValue]) -> list[str]:
    """For a preview only: rendered text and the names that are undefined, in turns."""
    return render(SANDBOX.overlay(undefined=_Gap).from_string(in_jinja(source, "")), context).split("\ue000")
