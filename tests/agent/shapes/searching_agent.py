"""One agent on each framework, with a search, a status that moves on, and an action."""

import asyncio

from world import IDENTITY, QUESTIONS, SHAPE, act, customer

RULES = "You are the support agent of a shop. Look up the order before you answer."
STATES = ["unpaid", "paid", "shipped"]


def search(query: str, page: int = 1) -> str:
    """Search the web."""
    act("search")
    return f"About {query}."


def status(order: int, reason: str) -> str:
    """Say how far an order is."""
    act("status")
    return STATES.pop(0)


def refund(name: str, amount: int) -> dict:
    """Pay money back."""
    return {"status": "queued", "to": name, "id": act("refund")}


TOOLS = [search, status, refund]

if SHAPE == "pydantic_ai":
    from pydantic_ai import Agent

    from tracegrad_agent.pydantic_ai import KitaruAgent

    answer = KitaruAgent(Agent("openai-chat:gpt-4o", system_prompt=RULES, tools=TOOLS), **IDENTITY).run
elif SHAPE == "openai_agents":
    from agents import Agent, function_tool

    from tracegrad_agent.openai_agents import KitaruRunner

    async def answer(question):
        agent = Agent("support", instructions=RULES, model="gpt-4o", tools=list(map(function_tool, TOOLS)))
        await KitaruRunner(**IDENTITY).run(agent, question)
else:
    from langchain.agents import create_agent
    from langchain.agents.middleware import dynamic_prompt
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Send

    from tracegrad_agent.langgraph import KitaruGraphRunner

    @dynamic_prompt
    def rendered(request):
        return f"{RULES} The customer is {customer('fixed')}."

    def one_researcher_for_each_topic(state):
        return [Send("research", {"messages": [("user", topic)]}) for topic in state["messages"][-1].text.split(" | ")]

    graph = StateGraph(MessagesState).add_conditional_edges(START, one_researcher_for_each_topic)
    graph.add_node("research", create_agent(ChatOpenAI(model="gpt-4o"), TOOLS, middleware=[rendered]))
    runner = KitaruGraphRunner(graph.compile(), **IDENTITY)

    async def answer(question):
        await runner.ainvoke({"messages": [("user", question)]})


async def main():
    for question in QUESTIONS:
        await answer(question)


asyncio.run(main())
