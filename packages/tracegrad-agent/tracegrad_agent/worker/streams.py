"""Pipes and sockets between the worker and the processes that it starts."""

import asyncio
import json
import os
import socket
from contextlib import suppress
from typing import Any

from tracegrad_agent.worker.forkserver.messages import encode

# A report names thousands of modules on one line.
_LONGEST_LINE = 2**26


class Stream:
    """Our end is read through the event loop. The other end, `theirs`, is a descriptor to give away."""

    def __init__(self, reader: asyncio.StreamReader, transport: asyncio.BaseTransport, theirs: int) -> None:
        self.reader, self._transport, self.theirs = reader, transport, theirs
        self._given_away = False

    @classmethod
    async def pipe(cls) -> "Stream":
        ours, theirs = os.pipe()
        reader = asyncio.StreamReader()
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(ours, "rb", buffering=0)
        )
        return cls(reader, transport, theirs)

    async def receive(self) -> Any:
        """The next message, or None if the other side has gone."""
        with suppress(OSError, ValueError):
            return json.loads(await self.reader.readline())
        return None

    def given_away(self) -> None:
        """Our copy of their end would keep us from ever seeing it close."""
        if not self._given_away:
            self._given_away = True
            os.close(self.theirs)

    def close(self) -> None:
        self.given_away()
        self._transport.close()


class Channel(Stream):
    """A stream that we can write to as well."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, ours: socket.socket, theirs: int
    ) -> None:
        super().__init__(reader, writer.transport, theirs)
        self._writer, self._socket = writer, ours

    @classmethod
    async def open(cls) -> "Channel":
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=_LONGEST_LINE)
        return cls(reader, writer, ours, theirs.detach())

    def send(self, message: object) -> None:
        self._writer.write(encode(message))

    def give(self, *streams: Stream) -> None:
        socket.send_fds(self._socket, [b"."], [stream.theirs for stream in streams])
        for stream in streams:
            stream.given_away()
