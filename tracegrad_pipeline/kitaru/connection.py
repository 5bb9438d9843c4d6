"""The SDK's asynchronous client behind blocking calls, with its errors turned into ours."""

import os
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, Self, TypeVar

import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal
from kitaru.client import APIError, KitaruAPIClient, KitaruClientError, TokenGrantError, get_server_url
from kitaru.client.exceptions import InvalidServerResponseError

from tracegrad_pipeline.errors import (
    BackendError,
    BackendUnavailable,
    Conflict,
    NotFound,
    Refusal,
    TracegradError,
)
from tracegrad_pipeline.text import one_line

Item = TypeVar("Item")
Result = TypeVar("Result")


def _log_in() -> str:
    # Kitaru's client takes the token before the key.
    if os.environ.get("KITARU_API_TOKEN"):
        return "KITARU_API_TOKEN is set, and outranks KITARU_API_KEY and `kitaru login`. Renew it, or unset it."
    return "Set a valid KITARU_API_KEY, or run `kitaru login`."


def is_absence(error: APIError) -> bool:
    """A proxy's 404 must not read as a deleted session or run. Kitaru's own use these words."""
    return error.status_code == 404 and bool(re.fullmatch(r"[^<]* was not found[^<]*", error.detail))


async def collect(items: AsyncIterator[Item]) -> list[Item]:
    return [item async for item in items]


class Connection:
    """The server and the credentials come from Kitaru's own settings, and from nowhere else."""

    def __init__(self, *, timeout_seconds: float = 60, concurrency: int = 6) -> None:
        # Nothing is opened until it is needed, so a project with no backend needs no server.
        self._timeout_seconds = timeout_seconds
        self._concurrency = concurrency
        self._stack = ExitStack()
        self._under_way: set[Future[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @cached_property
    def address(self) -> str:
        url = os.environ.get("KITARU_API_URL") or get_server_url()
        if not url:
            raise Refusal("No Kitaru server is set. Set KITARU_API_URL, or run `kitaru login URL`.")
        with suppress(httpx.InvalidURL):
            parsed = httpx.URL(url)
            if parsed.scheme in ("http", "https") and parsed.host:
                return str(parsed.copy_with(username=None, password=None)).rstrip("/")
        raise Refusal("KITARU_API_URL is not an address. Give it as http://HOST:PORT or https://HOST.")

    @cached_property
    def _portal(self) -> BlockingPortal:
        return self._stack.enter_context(start_blocking_portal())

    @cached_property
    def client(self) -> KitaruAPIClient:
        self.address  # noqa: B018 - refuses with the fix, where the SDK would raise RuntimeError
        owner = KitaruAPIClient(timeout=self._timeout_seconds, retries=2)
        portal = self._portal
        self._stack.callback(portal.call, portal.stop, True)
        self._stack.callback(portal.call, owner.close)
        # Behind a lagging replica, a run that was just created would look absent.
        return owner.with_options(consistency="strong")

    def start(self, request: Awaitable[Result]) -> Future[Result]:
        future = self._portal.start_task_soon(self._translated, request)
        self._under_way.add(future)
        future.add_done_callback(self._under_way.discard)
        return future

    def settle(self) -> None:
        wait(self._under_way.copy())

    def call(self, request: Awaitable[Result]) -> Result:
        return self.start(request).result()

    def find(self, request: Awaitable[Result]) -> Result | None:
        try:
            return self.call(request)
        except NotFound:
            return None

    def all(self, items: AsyncIterator[Item]) -> list[Item]:
        return self.call(collect(items))

    def each(self, request: Callable[[Item], Awaitable[Result]], items: Iterable[Item]) -> Iterator[Result]:
        """A few requests at a time, answered in order, so memory does not grow with `items`."""
        window: deque[Future[Result]] = deque()
        for item in items:
            window.append(self.start(request(item)))
            if len(window) >= self._concurrency:
                yield window.popleft().result()
        while window:
            yield window.popleft().result()

    async def _translated(self, request: Awaitable[Result]) -> Result:
        try:
            return await request
        except (httpx.LocalProtocolError, UnicodeEncodeError):
            # The cause quotes the header, key included, so it is dropped below, outside this handler.
            pass
        except APIError as error:
            raise self._from_status(error) from error
        except httpx.HTTPError as error:
            raise BackendUnavailable(
                f"Kitaru at {self.address} does not answer ({one_line(str(error)) or type(error).__name__}). "
                "Check that it is running and that KITARU_API_URL is right: kitaru status"
            ) from error
        except (InvalidServerResponseError, ValueError) as error:
            raise BackendUnavailable(
                f"{self.address} answered with an HTML page or other text that is not Kitaru's API. "
                "Check KITARU_API_URL, and any proxy or sign-in page in front of the server."
            ) from error
        except KitaruClientError as error:
            raise BackendError(f"Kitaru's client failed: {one_line(str(error))}. {_log_in()}") from error
        raise BackendError(f"The Kitaru key holds a line break or a character outside ASCII. {_log_in()}")

    def _from_status(self, error: APIError) -> TracegradError:
        status = error.status_code
        detail = "an HTML page" if error.detail.lstrip().startswith("<") else one_line(error.detail, 400)
        if status in (401, 403) or isinstance(error, TokenGrantError):
            return BackendError(f"Kitaru at {self.address} rejected the credentials ({status}). {_log_in()}")
        if is_absence(error):
            return NotFound(f"Kitaru at {self.address} answered 404: {detail}")
        if status == 404:
            return BackendUnavailable(
                f"{self.address} answered 404 ({detail}), but not as Kitaru 0.27 does. "
                "Check KITARU_API_URL, and any proxy in front of the server: kitaru status"
            )
        if status >= 500 or status in (408, 429) or (status == 409 and "still in progress" in detail):
            return BackendUnavailable(f"Kitaru at {self.address} is unwell ({status}: {detail}). Try again shortly.")
        if status < 400:
            return BackendError(f"{self.address} redirects elsewhere. Set KITARU_API_URL to the API's own address.")
        return (Conflict if status == 409 else BackendError)(f"Kitaru rejected the request ({status}): {detail}")
