"""A graph of blocking nodes, whose tools are plain functions that its own code calls."""

import asyncio
import json

from langchain_core.messages import SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, MessagesState, StateGraph
from world import IDENTITY, QUESTIONS, act, customer

from tracegrad_agent.langgraph import KitaruGraphRunner

model = ChatOpenAI(model="gpt-4o")


class State(MessagesState):
    profile: dict
    rounds: int


def refund(order: int):
    """Pay the money back."""
    return f"receipt {act('refund')}"


def erase():
    """Close the account."""
    return str(act("erase"))


def rules(state):
    return SystemMessage(f"You serve {customer(state['messages'][0].text)}. Look up the order before you answer.")


def think(state):
    signals = [{"name": name, "description": "A signal.", "parameters": {}} for name in ("count", "done")]
    profile = ("user", json.dumps(state["profile"]))
    return {
        "messages": [model.bind_tools([refund, erase, *signals]).invoke([rules(state), profile, *state["messages"]])]
    }


def pay(state):
    (call,) = state["messages"][-1].tool_calls
    return {"messages": [{"role": "tool", "content": refund(**call["args"]), "tool_call_id": call["id"]}]}


def close(state):
    return {"messages": [ToolMessage(erase(), tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}


def tally(state):
    return {"messages": [ToolMessage("counted", tool_call_id=state["messages"][-1].tool_calls[0]["id"])], "rounds": 1}


def sum_up(state):
    return {"messages": [model.invoke([rules(state), state["messages"][0]])]}


def route(state):
    calls = state["messages"][-1].tool_calls
    return {"refund": "pay", "erase": "close", "count": "tally", "done": "sum_up"}[calls[0]["name"]] if calls else END


graph = StateGraph(State).add_edge(START, "think").add_conditional_edges("think", route)
for node in (think, pay, close, tally, sum_up):
    graph.add_node(node)
for name in ("pay", "close", "tally"):
    graph.add_edge(name, "think")
runner = KitaruGraphRunner(graph.compile(), **IDENTITY)

for question in QUESTIONS:
    asyncio.run(runner.ainvoke({"messages": [("user", question)], "profile": {"language": "pt", "id": 7}}))
