"""The support agent. A Kitaru worker runs this module for each replay; given a version id, it records."""

import os
import sys
from itertools import cycle
from pathlib import Path
from uuid import UUID

from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.function import FunctionModel

from tracegrad_agent.pydantic_ai import KitaruAgent
from tracegrad_pipeline.sandbox.demo.scripted_model import scripted
from tracegrad_pipeline.sandbox.demo.shop import CUSTOMERS, HELP_PAGES, ORDERS, QUESTIONS, Order

PROJECT = Path(os.environ["DEMO_PROJECT"])


class Reply(BaseModel):
    answer: str
    confidence: float


def _log_real_call(tool: str) -> None:
    with (PROJECT / "tool-calls.log").open("a") as log:
        print(tool, file=log)


def get_order(order: str) -> Order:
    """Look up an order by its number, such as A-1001."""
    _log_real_call("get_order")
    return ORDERS.get(order, {"status": "unknown"})


def search_account(order: str) -> list[str]:
    """List the payments on the account that placed an order."""
    _log_real_call("search_account")
    return [f"one payment for {order}"]


def search_help(query: str) -> list[str]:
    """Search the shop's help pages."""
    _log_real_call("search_help")
    return [page for topic, page in HELP_PAGES.items() if topic in query.lower()]


def instructions(context: RunContext[str]) -> str:
    return (PROJECT / "prompt.md").read_text(encoding="utf-8").format(customer=context.deps)


def main(record_under: str | None = None) -> None:
    support = Agent(
        os.environ.get("DEMO_MODEL") or FunctionModel(scripted, model_name="scripted"),
        deps_type=str,
        instructions=instructions,
        tools=[get_order, search_account, search_help],
        output_type=Reply,
    )
    agent = KitaruAgent(support, agent_version_id=UUID(record_under) if record_under else None)
    # In a replay, the adapter puts the recorded question and name in place of those given.
    for question, customer in zip(QUESTIONS, cycle(CUSTOMERS)) if record_under else [("", "")]:
        agent.run_sync(question, deps=customer)


if __name__ == "__main__":
    main(*sys.argv[1:])
