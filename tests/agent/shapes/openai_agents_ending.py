"""An agent whose run ends with a tool's result."""

from dataclasses import dataclass

from agents import Agent, ToolsToFinalOutputResult, function_tool
from pydantic import BaseModel, Field
from world import IDENTITY, QUESTIONS, SHAPE, act

from tracegrad_agent.openai_agents import KitaruRunner


class Parcel(BaseModel):
    status: str
    sizes: dict[str, int] = {}
    shelf: int = Field(default=0, exclude=True)


@dataclass
class Invoice:
    status: str


@function_tool
def parcels() -> list[Parcel]:
    return [Parcel(status=f"shipped {act('parcels')}", sizes={"weight": 2, "box": 1})]


@function_tool
def invoice():
    return Invoice(f"paid {act('invoice')}")


@function_tool
def shelved() -> Parcel:
    return Parcel(status="waiting", shelf=act("shelved"))


@function_tool
def escalate() -> Parcel:
    return Parcel(status=str(act("escalate")))


def summary(context, results):
    output = results[0].output
    first = output[0] if isinstance(output, list) else output
    return ToolsToFinalOutputResult(is_final_output=True, final_output=f"{first.status}: {first!r}")


agent = Agent(
    name="Orders",
    model="gpt-4o",
    instructions="You handle orders. Look up the order before you answer.",
    tools=[parcels, invoice, shelved, escalate],
    tool_use_behavior=summary if SHAPE == "function" else "stop_on_first_tool",
)
for question in QUESTIONS:
    KitaruRunner(**IDENTITY).run_sync(agent, question)
