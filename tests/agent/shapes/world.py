"""What the agents beside this file read and change. In a replay it is no longer as it was recorded."""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

SHAPE = Path("shape.txt").read_text()
RECORDING = "QUESTIONS" in os.environ
QUESTIONS = json.loads(os.environ.get("QUESTIONS", '[""]'))
IDENTITY = {"agent_version_id": UUID(os.environ["VERSION"]) if RECORDING else None}
PIXEL = b"\x89PNG\r\n\x1a\n\xff\xfe"


def customer(question):
    return ["Zoë", "", "Ana {x}\nof Porto"][len(question) % 3] if RECORDING else "Someone else"


def now():
    return datetime.now(UTC).isoformat()


def act(name):
    """Every tool and side effect logs itself. The count stands for a stock that keeps changing."""
    with open("world.log", "a+") as log:  # noqa: PTH123
        print(name, file=log)
        return log.tell()
