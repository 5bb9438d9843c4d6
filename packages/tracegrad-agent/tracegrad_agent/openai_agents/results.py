"""A tool's result as `tool_use_behavior` gets it. A model is shown text, but that code reads the object."""

import inspect
import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import reduce
from typing import Any, get_type_hints

from agents import FunctionTool
from kitaru_openai_agents.inputs import contains_capture_marker
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from tracegrad_agent.brief import Json
from tracegrad_agent.history import Answer
from tracegrad_agent.safety import Stopped
from tracegrad_agent.shared.hashing import digest


def _fingerprint(value: object) -> str:
    return digest([type(value).__qualname__, str(value), to_jsonable_python(value)], 16)


def described(value: object) -> dict[str, Json]:
    """What it takes, besides the value's JSON, to build it again and to know that it came out the same."""
    return {"module": type(value).__module__, "type": type(value).__qualname__, "fingerprint": _fingerprint(value)}


def _possible_types(tool: FunctionTool, returned: Json) -> Iterator[Any]:
    with suppress(Exception):  # Not every tool has a function, nor every function an annotation that resolves.
        function: Any = tool.__wrapped__
        yield get_type_hints(function, include_extras=True)["return"]
    with suppress(KeyError, AttributeError):
        # Only among what is loaded: a recording must not choose what is imported.
        found = reduce(inspect.getattr_static, returned["type"].split("."), sys.modules[returned["module"]])
        if isinstance(found, type) and (issubclass(found, BaseModel) or is_dataclass(found)):
            yield found


def _possible_values(tool: FunctionTool, result: Json, returned: Json) -> Iterator[object]:
    for kind in _possible_types(tool, returned):
        with suppress(Exception):  # A class's own validators may raise anything.
            yield TypeAdapter(kind).validate_json(json.dumps(result))


def rebuilt(tool: FunctionTool, answer: Answer) -> object:
    """Raises `Stopped` rather than give anything but what the tool returned."""
    result, returned = answer.result, answer.hints.get("returned")
    if returned:
        for value in [result, *_possible_values(tool, result, returned)]:
            with suppress(Exception):
                if _fingerprint(value) == returned["fingerprint"]:
                    return value
        advice = "Annotate the tool with a type that comes back whole from its JSON, such as a Pydantic model"
    elif contains_capture_marker(result):
        advice = "Have the tool return JSON, a Pydantic model or a dataclass, and record through tracegrad-agent"
    elif isinstance(result, str) or (answer.hints and not answer.hints.get("imported")):
        return result
    else:  # A stub or an import, which has no type but the one that the tool declares.
        return next(_possible_values(tool, result, {}), result)
    raise Stopped(
        f"tool_use_behavior needs the object that {tool.name} returned, which cannot be rebuilt. {advice}", spent=True
    )
