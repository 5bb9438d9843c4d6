"""An agent whose code chooses its prompt, and in a replay chooses another than it did."""

from pathlib import Path

from world import IDENTITY, QUESTIONS, RECORDING, SHAPE

# The command reaches another agent, which has the same name.
ANOTHER = Path("another").exists()


def style(context=None, agent=None):
    if RECORDING:
        return "Talk as a pirate would. Look up the order before you answer."
    return "Write only haikus, and never more than one of them."


def screening(context=None, agent=None):
    return "You screen every question for abuse, and say yes or no."


if SHAPE == "openai_agents":
    from agents import Agent

    from tracegrad_agent.openai_agents import KitaruRunner

    agent = Agent(name="Assistant", model="gpt-4o", instructions=screening if ANOTHER else style)
    KitaruRunner(**IDENTITY).run_sync(agent, QUESTIONS[0])
elif SHAPE == "pydantic_ai":
    from pydantic_ai import Agent

    from tracegrad_agent.pydantic_ai import KitaruAgent

    agent = Agent("openai-chat:gpt-4o", instructions=["You screen.", style] if ANOTHER else style)
    KitaruAgent(agent, **IDENTITY).run_sync(QUESTIONS[0])
else:
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    from tracegrad_agent.langgraph import KitaruGraphRunner

    def answer(state):
        return {"messages": [ChatOpenAI(model="gpt-4o").invoke([("system", style()), *state["messages"]])]}

    def screen(state):
        return {"messages": [ChatOpenAI(model="gpt-4o").invoke([("system", screening()), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node("chat", screen if ANOTHER else answer).add_edge(START, "chat")
    KitaruGraphRunner(graph.compile(), **IDENTITY).invoke({"messages": [{"role": "user", "content": QUESTIONS[0]}]})
