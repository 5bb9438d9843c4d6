"""What a rule found. Rules say what is so, and each front door words it: see `messages`."""

from typing import Literal

from tracegrad_pipeline.records import Record

Door = Literal["terminal", "dagster", "python", "page"]
Fact = str | int | float | bool


class Finding(Record):
    code: str
    sessions: list[int] = []
    """Their numbers."""
    facts: dict[str, Fact] = {}
    """A fact named `quote` may hold recorded text, and no other does."""
    fix: dict[str, Fact] = {}
    """The options to ask again with."""


def finding(code: str, *, fix: dict[str, Fact] | None = None, **facts: Fact) -> Finding:
    return Finding(code=code, facts=facts, fix=fix or {})
