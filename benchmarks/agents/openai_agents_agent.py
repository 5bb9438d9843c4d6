"""An OpenAI Agents agent with one tool and an instant scripted model.

With arguments it records: VERSION_ID QUESTION... Without, a worker is replaying it.
"""

import json
import sys
from pathlib import Path
from uuid import UUID, uuid4

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from tracegrad_agent.openai_agents import KitaruRunner

PROMPT = Path("prompt.md").read_text()

# Otherwise each run's trace is sent to OpenAI.
set_tracing_disabled(True)


@function_tool
def get_order(order: str) -> str:
    """Look an order up."""
    return f"order {order} shipped"


class Scripted(Model):
    async def get_response(self, system_instructions, input, *_, **__):
        last, item_id = input[-1], uuid4().hex
        if last.get("role") == "user":
            arguments = json.dumps({"order": last["content"].split()[-1]})
            item = ResponseFunctionToolCall(
                type="function_call", id=item_id, call_id=item_id, name="get_order", arguments=arguments
            )
        else:
            answer = f"{'GOOD' if 'cite' in system_instructions else 'BAD'} {last['output']}"
            text = ResponseOutputText(type="output_text", text=answer, annotations=[])
            item = ResponseOutputMessage(
                type="message", id=item_id, role="assistant", status="completed", content=[text]
            )
        return ModelResponse(output=[item], usage=Usage(requests=1), response_id=uuid4().hex)

    def stream_response(self, *_, **__):
        raise TypeError("The scripted model does not stream.")


support = Agent(name="support", instructions=PROMPT, tools=[get_order], model=Scripted())


def answer_without_kitaru(question):
    return Runner.run_sync(support, question).final_output


if __name__ == "__main__":
    runner = KitaruRunner(agent_version_id=UUID(sys.argv[1]) if sys.argv[1:] else None)
    for question in sys.argv[2:] or [""]:
        runner.run_sync(support, question)
