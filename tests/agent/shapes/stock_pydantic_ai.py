"""A real PydanticAI agent behind Kitaru's own adapter, with its prompt in prompt.md and a scripted model of its own."""

import os
from pathlib import Path

from kitaru_pydantic_ai import KitaruAgent
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from world import IDENTITY, QUESTIONS, SHAPE, act


class Reply(BaseModel):
    answer: str


def get_order(order: str) -> str:
    act("get_order")
    return f"order {order} shipped"


def my_balance() -> int:
    return act("my_balance")


def search_account(order: str) -> str:
    act("search_account")
    return "found"


def send_reply(answer: str) -> str:
    act("send_reply")
    return "sent"


def model(messages, info):
    parts = [part for message in messages for part in message.parts]
    system = "".join(part.content for part in parts if part.part_kind == "system-prompt")
    question = next(part.content for part in parts if part.part_kind == "user-prompt")
    with Path("model.log").open("a") as log:
        print(repr((info.instructions, system)), file=log)
    (topic, order), cites = question.split()[-2:], "cite" in system
    if not any(part.part_kind == "tool-return" for part in parts):
        calls = [ToolCallPart("my_balance", {}) if topic == "balance" else ToolCallPart("get_order", {"order": order})]
        if topic == "dispute" and cites:
            calls.insert(0, ToolCallPart("search_account", {"order": order}))
        return ModelResponse(calls)
    good = cites != (topic == "angry")
    return ModelResponse(
        [ToolCallPart(info.output_tools[0].name, {"answer": f"{'GOOD' if good else 'BAD'} {question}"})]
    )


prompt = Path("prompt.md").read_text()
if SHAPE == "instructions":
    given = {"instructions": prompt}
elif SHAPE == "parts":
    given = {"system_prompt": [prompt, "Never give refunds."]}
else:
    given = {"system_prompt": prompt}
support = Agent(
    FunctionModel(model, model_name=os.environ.get("MODEL", "plain")),
    tools=[get_order, my_balance, search_account],
    output_type=send_reply if SHAPE == "output-function" else Reply,
    **given,
)
agent = KitaruAgent(support, **IDENTITY)
for question in QUESTIONS:
    agent.run_sync(question)
