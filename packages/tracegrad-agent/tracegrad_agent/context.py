"""Attach to a production session what shadow replay needs to rebuild its prompt. Adapters take no metadata."""

from collections.abc import Mapping
from datetime import datetime
from uuid import UUID

from kitaru.api_models.v1.agent import AgentListParams
from kitaru.api_models.v1.annotation import ManualAnnotationCreateRequest
from kitaru.api_models.v1.filter import AndFilter, FilterCondition, FilterOp
from kitaru.api_models.v1.session import SessionDetailResponse, SessionListParams
from kitaru.client import KitaruAPIClient
from pydantic import JsonValue

from tracegrad_agent.client import ask

__all__ = ["attach_context", "find_session"]


def find_session(agent: str, *, inputs: JsonValue, since: datetime) -> str:
    """The id of the one session that started at or after `since` with these inputs. Adapters return none."""

    async def matching(client: KitaruAPIClient) -> list[str]:
        named = await client.agents.list(
            AgentListParams(filter=FilterCondition(field="name", op=FilterOp.EQ, value=agent))
        )
        if not named.items:
            raise LookupError(f"Kitaru has no agent named '{agent}'. See: kitaru agent list")
        conditions = [
            FilterCondition(field="agent_id", op=FilterOp.EQ, value=str(named.items[0].id)),
            FilterCondition(field="started_at", op=FilterOp.GE, value=since.astimezone().isoformat()),
        ]
        params = SessionListParams(
            filter=AndFilter.model_validate({"and": conditions}), size=100, include_payloads=True
        )
        return [
            str(each.id)
            async for each in client.sessions.iter(params)
            if isinstance(each, SessionDetailResponse) and each.inputs == inputs
        ]

    found = ask(matching)
    if len(found) != 1:
        raise LookupError(f"{len(found)} sessions of '{agent}' have these inputs since {since}; exactly one must.")
    return found[0]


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
    request = ManualAnnotationCreateRequest(session_id=UUID(str(session_id)), value={"tracegrad": context})
    ask(lambda client: client.annotations.create(request))
