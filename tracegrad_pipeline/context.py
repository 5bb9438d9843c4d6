"""Attach to a production session what shadow replay needs to rebuild its prompt. Adapters take no metadata."""

from collections.abc import Mapping
from datetime import datetime
from uuid import UUID

from pydantic import JsonValue

from tracegrad_pipeline.kitaru.connection import Connection
from tracegrad_pipeline.kitaru.production import Production

__all__ = ["attach_context", "find_session"]


def find_session(agent: str, *, inputs: JsonValue, since: datetime) -> str:
    """The id of the one session that started at or after `since` with these inputs. Adapters return none."""
    with Connection() as connection:
        return Production(connection).find_session(agent, inputs, since)


def attach_context(
    session_id: str | UUID,
    *,
    run_id: str | None = None,
    template: str | None = None,
    labels: Mapping[str, JsonValue] | None = None,
    vars: Mapping[str, JsonValue] | None = None,
    steps: Mapping[str, JsonValue] | None = None,
) -> None:
    """A later call replaces the keys that it gives, and keeps the others."""
    tables = {"labels": labels, "vars": vars, "steps": steps}
    context: dict[str, JsonValue] = {name: dict(table) for name, table in tables.items() if table is not None}
    context |= {name: text for name, text in {"run_id": run_id, "template": template}.items() if text is not None}
    with Connection() as connection:
        Production(connection).attach_context(str(session_id), context)
