"""A real LangGraph agent behind Kitaru's own adapter, with its prompt in prompt.md and a scripted model of its own."""

from pathlib import Path
from uuid import uuid4

from kitaru_langgraph import CapturePolicy, KitaruGraphRunner
from kitaru_langgraph.langchain import KitaruLangGraphMiddleware
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware, before_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from world import IDENTITY, QUESTIONS, SHAPE, act


def logged(name):
    @tool(name)
    def call(order: str) -> str:
        """Logs each real call."""
        act(name)
        return ask(billing, "invoice 1") if name == "ask_billing" else f"order {order} shipped"

    return call


class Scripted(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, **_):
        (topic, order), cites = messages[1].content.split()[-2:], "cite" in messages[0].text
        name = {"billing": "ask_billing", "dispute": "search_account" if cites else "get_order", "chat": None}.get(
            topic, "get_order"
        )
        if name and messages[-1].type != "tool":
            reply = AIMessage("", tool_calls=[{"name": name, "args": {"order": order}, "id": str(uuid4())}])
        else:
            reply = AIMessage("GOOD" if cites else "BAD")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def ask(agent, question):
    return agent.invoke({"messages": [{"role": "user", "content": question}]})["messages"][-1].content


def helper(name, *middleware):
    return create_agent(
        Scripted(), [logged("get_order")], system_prompt=f"You are {name}.", name=name, middleware=middleware
    )


billing = helper("billing")


@before_agent
def screen(state, runtime):
    topic = state["messages"][-1].content.split()[0]
    if topic == "screened":
        ask(helper("screener"), "chat 1")
    elif topic == "leaky":
        ask(helper("screener", KitaruLangGraphMiddleware(requested_model=None)), "chat 1")
    elif topic == "unguarded":
        ask(helper("researcher"), "lookup 9")


runner = KitaruGraphRunner.from_agent_factory(
    create_agent,
    factory_kwargs={
        "model": Scripted(),
        "tools": [logged(name) for name in ("get_order", "search_account", "ask_billing")],
        "system_prompt": Path("prompt.md").read_text(),
        "middleware": [screen, *([TodoListMiddleware()] if SHAPE == "todo" else [])],
    },
    capture_policy=CapturePolicy(redactor=lambda value: value) if SHAPE == "redacted" else None,
    **IDENTITY,
)
for question in QUESTIONS:
    ask(runner, question)
