"""A PydanticAI agent whose prompt, tools and questions are in files. Its model is at OPENAI_BASE_URL.

With a version id it records, and the endpoint's /tools path stands for the world. Without, a worker is replaying it.
"""

import json
import os
import sys
from pathlib import Path
from uuid import UUID

import httpx
from pydantic_ai import Agent, Tool, UsageLimits

from tracegrad_agent.pydantic_ai import KitaruAgent


def tool(name, schema):
    def call(**arguments):
        address = os.environ["OPENAI_BASE_URL"] + "/tools"
        return httpx.post(address, json={"name": name, "arguments": arguments}, timeout=60).json()

    return Tool.from_schema(call, name, schema.pop("description", name), schema, sequential=True)


tools = [tool(*each) for each in json.loads(Path("tools.json").read_text()).items()]
agent = KitaruAgent(
    Agent("openai-chat:benchmark", system_prompt=Path("prompt.md").read_text(), tools=tools),
    agent_version_id=UUID(sys.argv[1]) if sys.argv[1:] else None,
)
for question in json.loads(Path("questions.json").read_text()) if sys.argv[1:] else [""]:
    agent.run_sync(question, usage_limits=UsageLimits(request_limit=None))
