"""One request to Kitaru from blocking code."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kitaru.client import KitaruAPIClient

Result = TypeVar("Result")


def ask(request: Callable[[KitaruAPIClient], Awaitable[Result]]) -> Result:
    async def with_a_client() -> Result:
        async with KitaruAPIClient() as client:
            return await request(client.with_options(consistency="strong"))

    # On a thread of its own, since the agent's may already run an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, with_a_client()).result()
