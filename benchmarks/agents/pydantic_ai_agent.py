"""A PydanticAI agent with one tool and an instant scripted model.

With arguments it records: VERSION_ID QUESTION... Without, a worker is replaying it.
"""

import sys
from pathlib import Path
from uuid import UUID

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tracegrad_agent.pydantic_ai import KitaruAgent

PROMPT = Path("prompt.md").read_text()


def get_order(order: str) -> str:
    """Look an order up."""
    return f"order {order} shipped"


def scripted(messages, info):
    last = messages[-1].parts[-1]
    if last.part_kind == "user-prompt":
        return ModelResponse([ToolCallPart("get_order", {"order": last.content.split()[-1]})])
    cites = "cite" in messages[0].parts[0].content
    return ModelResponse([TextPart(f"{'GOOD' if cites else 'BAD'} {last.content}")])


support = Agent(FunctionModel(scripted), tools=[get_order], system_prompt=PROMPT)


def answer_without_kitaru(question):
    return support.run_sync(question).output


if __name__ == "__main__":
    agent = KitaruAgent(support, agent_version_id=UUID(sys.argv[1]) if sys.argv[1:] else None)
    for question in sys.argv[2:] or [""]:
        agent.run_sync(question)
