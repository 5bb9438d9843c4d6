"""Code beside the tools that may act on the world, and so does not run in a replay unless it is declared safe."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__tracegrad_safe_in_replay__"


def safe_in_replay(function: Function) -> Function:
    """Declare that an output function, a validator, an `on_handoff` or a graph's node changes nothing outside."""
    setattr(function, _MARK, True)
    return function


def is_safe(function: object) -> bool:
    return getattr(function, _MARK, False) is True


class Stopped(RuntimeError):
    """The replay would have done something that history cannot stand in for."""

    def __init__(self, cause: str, *, spent: bool) -> None:
        # tracegrad knows these words, and asks for such a replay again without being told to.
        when = "" if spent else " before the first model call"
        super().__init__(f"tracegrad-agent stopped this replay{when}: {cause}")


def hosted(names: Iterable[str], *, spent: bool) -> Stopped:
    tools = ", ".join(sorted(set(names)))
    return Stopped(
        f"history cannot answer for {tools}, which would run for real. Use function tools, or shadow replay",
        spent=spent,
    )
