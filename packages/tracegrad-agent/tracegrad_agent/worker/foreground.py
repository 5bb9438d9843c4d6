"""Running Kitaru's worker until it is told to stop."""

import asyncio
import logging
import os
import signal

import httpx
from kitaru.client import APIError, KitaruClientError
from kitaru.worker import Worker, WorkerConfig
from kitaru.worker.platforms import current_platform

from tracegrad_agent.worker.errors import CannotStart
from tracegrad_agent.worker.fork_platform import forking_tasks

logger = logging.getLogger(__name__)

_LOG_IN = "Set a valid KITARU_API_KEY, or run `kitaru login`."
_CHECK_ADDRESS = "Check that it is running, and that the address is its API's."


def run_worker(address: str, config: WorkerConfig) -> int:
    """Returns the command's exit code."""
    os.environ["KITARU_API_URL"] = address
    try:
        return asyncio.run(_work(Worker(config)))
    except APIError as error:
        if error.status_code in (401, 403):
            raise CannotStart(f"Kitaru at {address} rejected the credentials. {_LOG_IN}") from error
        detail = "an HTML page" if error.detail.lstrip().startswith("<") else error.detail[:400]
        raise CannotStart(
            f"Kitaru at {address} refused the worker ({error.status_code}: {detail}). "
            "Check the address, --name and KITARU_WORKER_ID."
        ) from error
    except (httpx.LocalProtocolError, UnicodeEncodeError):
        # The cause quotes the key.
        raise CannotStart(f"The Kitaru key holds a line break or a character outside ASCII. {_LOG_IN}") from None
    except httpx.HTTPError as error:
        reason = str(error) or type(error).__name__
        raise CannotStart(f"Kitaru at {address} does not answer ({reason}). {_CHECK_ADDRESS}") from error
    except (KitaruClientError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise CannotStart(f"{address} did not answer as Kitaru does ({reason}). {_CHECK_ADDRESS}") from error


async def _work(worker: Worker) -> int:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    received: list[int] = []

    def on_signal(number: int) -> None:
        if received:
            logger.info("Cancelling the running tasks.")
            worker.cancel_inflight()
        else:
            logger.info("Stopping once the running tasks end. A second signal cancels them.")
            stop.set()
        received.append(number)

    # Not the loop's own handlers, which Windows lacks.
    for number in current_platform().stop_signals():
        signal.signal(number, lambda number, _: loop.is_closed() or loop.call_soon_threadsafe(on_signal, number))
    async with forking_tasks():
        await worker.run(stop)
    return 128 + received[0] if received else 0
