import asyncio
from dataclasses import dataclass

from agents import Agent, Runner, SQLiteSession, ToolOutputImage, WebSearchTool, function_tool, handoff
from agents.mcp import MCPServer
from mcp.types import CallToolResult, TextContent, Tool
from pydantic import BaseModel
from world import IDENTITY, QUESTIONS, SHAPE, act, customer

from tracegrad_agent.openai_agents import KitaruRunner

PREAMBLE = "You are one of several agents who work together at a shop. " if SHAPE == "text" else ""


@dataclass
class Visit:
    customer: str
    ticket: int = 0


class Reply(BaseModel):
    answer: str


class Warehouse(MCPServer):
    name = "warehouse"

    async def list_tools(self, *_):
        return [Tool(name="stock", input_schema={"type": "object", "properties": {}})]

    async def call_tool(self, *_, **__):
        return CallToolResult(content=[TextContent(type="text", text=str(act("stock")))])

    connect = cleanup = list_prompts = get_prompt = None


@function_tool
def get_order(order: int) -> str:
    act("get_order")
    return f"order {order} shipped"


@function_tool
def invoice() -> Reply:
    return Reply(answer=str(act("invoice")))


@function_tool
def photo() -> ToolOutputImage:
    act("photo")
    return ToolOutputImage(image_url="data:image/png;base64,AAAA")


@function_tool
def flaky() -> str:
    act("flaky")
    raise ValueError("The warehouse is shut.")


def open_ticket(context):
    context.context.ticket = act("open_ticket")


def order_rules(context, agent):
    visit = context.context
    return f"{PREAMBLE}You handle orders. Look up the order for {visit.customer}, on ticket {visit.ticket}."


orders = Agent(
    name="Orders",
    model="gpt-4o",
    instructions=order_rules,
    tools=[get_order, invoice, photo, flaky, *([WebSearchTool()] if SHAPE == "hosted" else [])],
    mcp_servers=[Warehouse()],
    output_type=Reply if SHAPE == "structured" else None,
)
triage = Agent(
    name="Triage",
    model="gpt-4o",
    instructions=f"{PREAMBLE}You send each question to whoever can answer it.",
    tools=[get_order],
    handoffs=[handoff(orders, on_handoff=open_ticket)],
)


async def main():
    thread, agent = 0, triage
    if SHAPE == "second":
        await Runner.run(triage, '9: get_order {"order": 9}')
    for question in QUESTIONS:
        thread += "again" not in question
        session = SQLiteSession(str(thread), "threads.db")
        agent, visit = agent if "stay" in question else triage, Visit(customer(question))
        agent = (await KitaruRunner(**IDENTITY).run(agent, question, context=visit, session=session)).last_agent
        act("mail_the_answer")


asyncio.run(main())
