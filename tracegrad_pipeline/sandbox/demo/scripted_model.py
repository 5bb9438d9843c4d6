"""A scripted stand-in for a model. It follows the rules that it finds in its instructions, and no others.

Like a real model, it words its searches anew each time.
"""

import random
import re

from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import AgentInfo

from tracegrad_pipeline.sandbox.demo.shop import Order


def _search_for_refunds(item: str) -> str:
    opening = random.choice(["", "what is the ", "our ", "find the ", "tell me the "])
    subject = random.choice(
        ["refund policy", "refund rules", "policy on refunds", "rules for a refund", "refund terms"]
    )
    return opening + random.choice([f"{subject} for a {item}", f"{item} {subject}", f"{subject}, {item}"])


def _reply(rules: str, question: str, number: str, order: Order) -> tuple[str, float]:
    item = f"Your {order['item']} (order {number})"
    if order["status"] == "processing":
        return f"{item} is being packed and has not shipped yet.", 0.9
    if order["status"] == "in transit":
        if "delivery date" in rules:
            return f"{item} is on its way and should arrive on {order['delivery']}.", 0.93
        return f"{item} is on its way.", 0.62
    days = int(order["days_since_delivery"])
    if "charged" in question:
        return f"{item} shows one payment; I have asked billing to check for a second.", 0.55
    if "refund" not in question.lower():
        return f"{item} was delivered {days} days ago.", 0.95
    if days <= 30 or ("unhappy" in rules and "unhappy" in question):
        return f"{item} can be returned, and I have started your refund.", 0.86
    return f"{item} was delivered {days} days ago, so it is past our 30-day return period.", 0.78


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    parts = [part for message in messages for part in message.parts]
    rules = info.instructions or ""
    question = next(str(part.content) for part in parts if isinstance(part, UserPromptPart))
    results = {part.tool_name: part.model_response_object() for part in parts if isinstance(part, ToolReturnPart)}
    number = re.findall(r"A-\d+", question)[0]
    if "charged" in question and "search their account" in rules and "search_account" not in results:
        return ModelResponse([ToolCallPart("search_account", {"order": number})])
    if "get_order" not in results:
        return ModelResponse([ToolCallPart("get_order", {"order": number})])
    if "refund" in question.lower() and "search_help" not in results:
        return ModelResponse(
            [ToolCallPart("search_help", {"query": _search_for_refunds(results["get_order"]["item"])})]
        )
    answer, confidence = _reply(rules, question, number, results["get_order"])
    thanks = " Thank you for being a member." if "being a member" in rules else ""
    greeting = "".join(f"Hello {name}. " for name in re.findall(r"You are talking to (\w+)", rules))
    reply = {"answer": greeting + answer + thanks, "confidence": confidence}
    return ModelResponse([ToolCallPart(info.output_tools[0].name, reply)])
