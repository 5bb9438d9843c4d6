"""Recording a graph whose blocking nodes run under `ainvoke`.

LangChain calls Kitaru's callback from each such node's thread, on an event loop of its own. Kitaru's client and locks
belong to the first loop, and the recording breaks off.
"""

import asyncio
import threading
from contextlib import nullcontext
from typing import Any

from kitaru_langgraph.recording import InvocationRecorder

from tracegrad_agent.session_writer import SessionWriter


class _AnyLoopLock:
    """For sections that wait for nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


def record_from_any_thread(recorder: InvocationRecorder, writer: SessionWriter) -> None:
    writer.loop = asyncio.get_running_loop()
    # The writer sends one batch at a time, which is all that the second lock was for.
    locks: dict[str, Any] = {"lock": _AnyLoopLock(), "flush_lock": nullcontext()}
    vars(recorder).update(locks)
