"""What the worker, a fork server and its tasks tell each other, as lines of JSON.

worker -> server   a Plan, then one byte for each task, carrying the task's channel, stdout and stderr
server -> worker   Progress until it is ready or gives up; later, on a pipe shared with the keeper, [pid, exit code]
task   -> worker   {"pid": N}; or {"outdated": PATH} from the server, if it would not fork
worker -> task     the task's variables. Until they arrive the task runs nothing, so it can be started another way.
task   -> worker   a Report as it exits and, if nothing was preloaded, one when it first connects to anything
"""

import json
from typing import Literal, TypedDict

# The server never sees their values.
TASK_VARIABLES = frozenset(
    {
        "KITARU_API_TOKEN",
        "KITARU_REPLAY_ID",
        "KITARU_SESSION_NAME",
        "KITARU_TASK_ID",
        "KITARU_TASK_INPUTS",
        "KITARU_TASK_PAYLOAD_PATH",
        "KITARU_TASK_RESULT_PATH",
    }
)

TargetKind = Literal["script", "module", "code"]


class Target(TypedDict):
    """What Python was asked to run."""

    kind: TargetKind
    source: str
    """The script's path, the module's name, or the code."""
    arguments: list[str]
    command_line: list[str]
    import_folder: str
    """What Python puts first on `sys.path`."""


class Report(TypedDict):
    """What a task had to do for itself, that a server might have done for it."""

    libraries: dict[str, list[str]]
    """Modules in the order of their import, each with the variables that the task had changed by then."""
    own_modules: list[str]
    """Names under which the task found the user's code."""
    schemas: list[str]
    """Libraries' pydantic models and adapters that it was the first to use."""
    trust_stores: list[str]
    """One entry for each TLS context that it made."""
    reimported: bool
    """It changed a variable that a preloaded module had read."""
    final: bool


class Plan(TypedDict):
    target: Target
    libraries: dict[str, list[str]]
    avoided: list[str]
    schemas: list[str]
    trust_stores: list[str]


class Progress(TypedDict, total=False):
    importing: str
    unsafe: dict[str, str]
    """Modules that must not be preloaded, and why. The server that found them is spoilt, and exits."""
    dependents: list[str]
    refused: str
    """Why no server will work for this target."""
    preloaded: int


def encode(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"
