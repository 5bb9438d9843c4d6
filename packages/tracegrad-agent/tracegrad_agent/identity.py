"""Knowing an agent again whose code chooses its prompt, so that today's may have nothing of the recorded one."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tracegrad_agent.shared.hashing import digest


@dataclass(frozen=True)
class Identity:
    name: str | None = None
    """One that the program gave, and no default."""
    functions: Sequence[object] = ()
    """What builds its prompt."""
    fixed: Sequence[str] = ()
    """The parts of its prompt that no function builds."""

    @property
    def key(self) -> str | None:
        """None where two agents could well have the same.

        A name is not enough, since many a program has two agents named "Assistant". Nor is a closure, a lambda or a
        method, each of which may hold any prompt.
        """
        places = [_place(function) for function in self.functions]
        if not places or not (self.name or all(map(_is_plain, self.functions))):
            return None
        return digest([self.name, sorted(places)], 16)


def _is_plain(function: object) -> bool:
    return inspect.isfunction(function) and "<" not in inspect.unwrap(function).__qualname__


def _place(function: object) -> str:
    inner = inspect.unwrap(function) if callable(function) else function
    if not (inspect.isfunction(inner) or inspect.ismethod(inner)):
        return type(inner).__qualname__
    # By file, since a module is `__main__` under one command and not under another.
    return f"{Path(inner.__code__.co_filename).name}:{inner.__qualname__}"
