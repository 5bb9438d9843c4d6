"""Uvicorn, made to stop the batches that it started when it is told to stop."""

import socket
from types import FrameType

import uvicorn

from tracegrad_pipeline.store.folder import Store
from tracegrad_pipeline.web.app import create_app
from tracegrad_pipeline.web.jobs import Jobs


class Server(uvicorn.Server):
    def __init__(self, store: Store, token: str | None) -> None:
        self._jobs = Jobs(store)
        app = create_app(store, self._jobs, token)
        super().__init__(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2))

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._jobs.interrupt()
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        self._jobs.close()
