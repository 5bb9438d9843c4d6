"""A LangGraph agent with one tool and an instant scripted model.

With arguments it records: VERSION_ID QUESTION... Without, a worker is replaying it.
"""

import sys
from functools import cache
from pathlib import Path
from uuid import UUID, uuid4

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool

from tracegrad_agent.langgraph import KitaruGraphRunner

PROMPT = Path("prompt.md").read_text()


@tool
def get_order(order: str) -> str:
    """Look an order up."""
    return f"order {order} shipped"


class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, **_):
        last = messages[-1]
        if last.type == "human":
            call = {"name": "get_order", "args": {"order": last.text.split()[-1]}, "id": str(uuid4())}
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage(f"{'GOOD' if 'cite' in messages[0].text else 'BAD'} {last.text}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


SUPPORT = {"model": Scripted(), "tools": [get_order], "system_prompt": PROMPT}


def ask(agent, question):
    return agent.invoke({"messages": [{"role": "user", "content": question}]})["messages"][-1].text


@cache
def _plain_graph():
    return create_agent(**SUPPORT)


def answer_without_kitaru(question):
    return ask(_plain_graph(), question)


if __name__ == "__main__":
    runner = KitaruGraphRunner.from_agent_factory(
        create_agent, factory_kwargs=SUPPORT, agent_version_id=UUID(sys.argv[1]) if sys.argv[1:] else None
    )
    for question in sys.argv[2:] or [""]:
        ask(runner, question)
