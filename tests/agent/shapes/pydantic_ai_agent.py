import asyncio
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, CachePoint, ModelRetry, RunContext, ToolReturn, WebSearchTool
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.exceptions import ToolFailed
from world import IDENTITY, PIXEL, QUESTIONS, RECORDING, SHAPE, act, customer, now

import tracegrad_agent
from tracegrad_agent.pydantic_ai import KitaruAgent

RULES = "You are the support agent of a shop. Look up the order before you answer."


@dataclass
class Visit:
    customer: str
    orders: int = 0


class Reply(BaseModel):
    answer: str


def send_reply(answer: str) -> str:
    act("send_reply")
    return answer


@tracegrad_agent.safe_in_replay
def shout(answer: str) -> str:
    return f"{answer}!"


agent = Agent(
    "openai:gpt-4o" if SHAPE == "hosted" else "openai-chat:gpt-4o",
    deps_type=Visit,
    instructions=None if SHAPE == "system" else RULES,
    system_prompt={"rendered": ["Be brief.", "Never give refunds."], "system": RULES}.get(SHAPE, ()),
    output_type={"output-function": send_reply, "safe-output": shout, "streamed": str}.get(SHAPE, Reply),
    capabilities=[NativeTool(WebSearchTool())] if SHAPE == "hosted" else [],
    model_settings={"extra_headers": {"Authorization": f"Bearer token-{'old' if RECORDING else 'new'}"}},
)
helper = Agent("openai-chat:gpt-4o-mini", instructions="You screen.", tools=[act])

if SHAPE in ("rendered", "streamed"):

    @agent.system_prompt
    def greeting(ctx: RunContext[Visit]) -> str:
        return f"The customer is {ctx.deps.customer}."

    @agent.instructions
    def status(ctx: RunContext[Visit]) -> str:
        return f"It is {now()}.\n\nOrders seen: {ctx.deps.orders}."


if SHAPE == "validator":

    @agent.output_validator
    def audit(reply: Reply) -> Reply:
        act("audit")
        return reply


if SHAPE == "stray":

    @agent.instructions
    async def screened() -> str:
        await helper.run('9: act {"name": "screen"}')
        return "Screened."


@agent.tool
def get_order(ctx: RunContext[Visit], order: int, detail: bool = False) -> str:
    ctx.deps.orders += 1
    act("get_order")
    return f"order {order} shipped"


@agent.tool_plain
def stock(items: set[str]) -> int:
    return act("stock")


@agent.tool_plain
def invoice() -> dict:
    return {"total": act("invoice"), "id": 7, "lines": [{"quantity": 1, "sku": "a"}]}


@agent.tool_plain
def visit() -> list[Visit]:
    return [Visit("Ana", act("visit"))]


@agent.tool_plain
def search(query: str, reason: str = "") -> str:
    act("search")
    return "Herbert"


@agent.tool_plain
def escalate() -> str:
    return str(act("escalate"))


@agent.tool_plain
def flaky(how: str) -> str:
    act("flaky")
    raise ModelRetry("Try the other warehouse.") if how == "retry" else ToolFailed("The warehouse is shut.")


@agent.tool_plain
def photo(wrapped: bool):
    act("photo")
    image = BinaryContent(PIXEL, media_type="image/png")
    return ToolReturn("attached", content=["The parcel:", image], metadata={"camera": 2}) if wrapped else image


recorded = KitaruAgent(agent, **IDENTITY)


async def main():
    history = []
    for question in QUESTIONS:
        prompt = (
            [question, BinaryContent(PIXEL, media_type="image/png"), CachePoint()]
            if "picture" in question
            else question
        )
        given = {"deps": Visit(customer(question)), "message_history": history if "again" in question else None}
        if SHAPE == "streamed":
            async with recorded.run_stream(prompt, **given) as result:
                await result.get_output()
        else:
            result = await recorded.run(prompt, **given)
        history = result.all_messages()
        if SHAPE != "system":
            act("mail_the_answer")


asyncio.run(main())
