"""Holding a command's other tasks while its first one shows what to preload, so that they need not all import it."""

import asyncio
from contextlib import suppress

_LONGEST_WAIT_SECONDS = 5.0
# A quick task ends within this, and its last report is the fuller one.
_LAST_REPORT_SECONDS = 0.5


class FirstTask:
    def __init__(self) -> None:
        self._begun = False
        self._over = asyncio.Event()

    async def wait_unless_first(self) -> None:
        if self._begun:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._over.wait(), _LONGEST_WAIT_SECONDS)
            self.end()
        self._begun = True

    def end_soon(self) -> None:
        asyncio.get_running_loop().call_later(_LAST_REPORT_SECONDS, self.end)

    def end(self) -> None:
        self._over.set()
