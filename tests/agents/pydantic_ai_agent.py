"""A real PydanticAI agent behind the real adapter. Only its model is scripted.

With arguments it records: VERSION_ID QUESTION... Without, a worker is replaying it.
"""

import os
import sys
from pathlib import Path
from uuid import UUID

from kitaru_pydantic_ai import KitaruAgent
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

PROJECT, VARIANT = Path(os.environ["PROJECT"]), os.environ["VARIANT"]


class Reply(BaseModel):
    answer: str


def log(name, line):
    with (PROJECT / name).open("a") as file:
        print(line, file=file)


def get_order(order: str) -> str:
    log("tools.log", "get_order")
    return f"order {order} shipped"


def my_balance() -> int:
    log("tools.log", "my_balance")
    return len((PROJECT / "tools.log").read_text())


def search_account(order: str) -> str:
    log("tools.log", "search_account")
    return "found"


def send_reply(answer: str) -> str:
    log("tools.log", "send_reply")
    return "sent"


def model(messages, info):
    parts = [part for message in messages for part in message.parts]
    system = "".join(part.content for part in parts if part.part_kind == "system-prompt")
    question = next(part.content for part in parts if part.part_kind == "user-prompt")
    log("model.log", repr((info.instructions, system)))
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


prompt = (PROJECT / "prompt.md").read_text()
if VARIANT == "instructions":
    given = {"instructions": prompt}
elif VARIANT == "parts":
    given = {"system_prompt": [prompt, "Never give refunds."]}
else:
    given = {"system_prompt": prompt}
support = Agent(
    FunctionModel(model, model_name=VARIANT),
    tools=[get_order, my_balance, search_account],
    output_type=send_reply if VARIANT == "output-function" else Reply,
    **given,
)
agent = KitaruAgent(support, agent_version_id=UUID(sys.argv[1]) if sys.argv[1:] else None)
for question in sys.argv[2:] or [""]:
    agent.run_sync(question)
