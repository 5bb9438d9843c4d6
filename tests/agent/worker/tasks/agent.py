"""Records one session with the task's own token. Its inputs say how to end."""

import asyncio
import sys
import time
from pathlib import Path

PRELOADED = "kitaru.client" in sys.modules


async def record(inputs):
    from kitaru.api_models.v1.session import SessionCreateRequest
    from kitaru.client import KitaruAPIClient

    async with KitaruAPIClient() as client:
        outputs = {"preloaded": PRELOADED}
        await client.sessions.create(
            SessionCreateRequest(origin="recorded", status="completed", inputs=inputs, outputs=outputs)
        )


def main():
    from kitaru.task import get_task_inputs

    inputs = get_task_inputs()
    if inputs == "fail":
        print("looking for the order")
        sys.exit("no such order")
    if inputs == "hang":
        Path("hanging").touch()
        time.sleep(60)
    asyncio.run(record(inputs))


main()
