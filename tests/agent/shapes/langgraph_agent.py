import asyncio
import pickle
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents.middleware import before_agent, dynamic_prompt, wrap_tool_call
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from world import IDENTITY, QUESTIONS, SHAPE, act, customer, now

from tracegrad_agent.langgraph import KitaruGraphRunner

RULES = "You are the support agent of a shop. Look up the order for {customer}. It is {time}."
model = ChatOpenAI(model="gpt-4o", temperature=0.3)
THREADS = Path("threads.pickle")


@tool
def get_order(order: int, detail: bool = False) -> dict:
    """Look up an order."""
    return {"status": "shipped", "id": act("get_order")}


@tool
def flaky() -> str:
    """It fails."""
    act("flaky")
    raise ValueError("The warehouse is shut.")


@tool
def find(query: str) -> list[Document]:
    """Search the manual."""
    return [Document(f"page {act('find')}")]


@tool
def transfer(runtime: ToolRuntime) -> Command:
    """Hand the conversation over."""
    done = ToolMessage(f"transfer {act('transfer')}", tool_call_id=runtime.tool_call_id)
    return Command(goto="orders", graph=Command.PARENT, update={"messages": [*runtime.state["messages"], done]})


class Threads(InMemorySaver):
    """Kept on disk, as a database would keep them."""

    def __init__(self):
        super().__init__()
        for arguments in pickle.loads(THREADS.read_bytes()) if THREADS.exists() else []:
            super().put(*arguments)
        self.puts = []

    def put(self, config, *rest):
        act("checkpoint")
        self.puts.append(
            ({"configurable": {name: config["configurable"][name] for name in ("thread_id", "checkpoint_ns")}}, *rest)
        )
        THREADS.write_bytes(pickle.dumps(self.puts))
        return super().put(config, *rest)


class Notes(InMemoryStore):
    def batch(self, ops):
        act("store")
        return super().batch(ops)


def rules(state):
    return RULES.format(customer=customer(state["messages"][-1].text), time=now())


async def call_model(state):
    tools = [get_order, flaky, *([{"type": "web_search"}] if SHAPE == "hosted" else [])]
    get_store().put(("visits",), "last", {"at": now()})
    return {"messages": [await model.bind_tools(tools).ainvoke([SystemMessage(rules(state)), *state["messages"]])]}


async def research(state):
    pages = find.invoke({"query": state["messages"][-1].text})
    draft = "".join(
        [
            chunk.text
            async for chunk in model.astream(
                [SystemMessage(f"{rules(state)} {pages[0].page_content}"), *state["messages"]]
            )
        ]
    )
    return {
        "messages": [await model.ainvoke([HumanMessage(f"Polish this draft for the customer, today {now()}: {draft}")])]
    }


@dynamic_prompt
def rendered(request):
    return rules(request.state)


@wrap_tool_call
def audited(request, handler):
    act("audit")
    message = handler(request)
    return message.model_copy(update={"content": f"{message.content} (audited)"})


@before_agent
def screen(state, runtime):
    screener = create_agent(
        ChatOpenAI(model="gpt-4o-mini"), [get_order], system_prompt="You screen questions for abuse.", name="screener"
    )
    screener.invoke({"messages": [HumanMessage('9: get_order {"order": 9}')]})


if SHAPE == "agent":
    made = {"model": model, "tools": [get_order], "middleware": [screen, rendered, audited], "checkpointer": Threads()}
    runner = KitaruGraphRunner.from_agent_factory(create_agent, factory_kwargs=made, **IDENTITY)
elif SHAPE == "ready-made":
    runner = KitaruGraphRunner(create_agent(model, [get_order], system_prompt=RULES), **IDENTITY)
elif SHAPE == "handoff":
    desk = create_agent(model, [get_order, transfer], system_prompt="You are the front desk.")
    graph = StateGraph(MessagesState).add_node("desk", desk).add_edge(START, "desk")
    graph.add_node("orders", create_agent(model, [get_order], system_prompt=RULES))
    runner = KitaruGraphRunner(graph.compile(), **IDENTITY)
elif SHAPE == "steps":
    runner = KitaruGraphRunner(
        StateGraph(MessagesState).add_node(research).add_edge(START, "research").compile(), **IDENTITY
    )
else:
    graph = (
        StateGraph(MessagesState)
        .add_node(call_model)
        .add_node("tools", ToolNode([get_order, flaky], handle_tool_errors=True))
    )
    graph.add_edge(START, "call_model").add_conditional_edges("call_model", tools_condition).add_edge(
        "tools", "call_model"
    )
    runner = KitaruGraphRunner(graph.compile(checkpointer=Threads(), store=Notes()), **IDENTITY)


async def main():
    thread = 0
    for question in QUESTIONS:
        thread += "again" not in question
        given = {"messages": [HumanMessage(question)]}, {"configurable": {"thread_id": str(thread)}}
        runner.invoke(*given) if SHAPE in ("agent", "handoff") else await runner.ainvoke(*given)
        act("mail_the_answer")


asyncio.run(main())
