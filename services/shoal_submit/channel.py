"""One client's connection, as frames."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, cast

from shoal_bus.fairness import let_others_go
from shoal_client import DATA, FAILURE, SIZE, frame

MAX_UNREAD_BYTES = 16 << 20
_FLUSH_BYTES = 1 << 16


class Channel(asyncio.Protocol):
    """Runs `serve` for as long as the client stays."""

    def __init__(self, serve: Callable[["Channel"], Coroutine[Any, Any, None]]) -> None:
        self._serve = serve
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._replies: asyncio.Queue[tuple[bytes, bytes]] = asyncio.Queue()
        self.events: asyncio.Queue[object] = asyncio.Queue()  # The frames that were not asked for.
        self.terminal_size = 24, 80
        self.client_left = False
        self._queued_bytes = 0
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer = transport.get_extra_info("socket").getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, 12
        )
        self.uid: int
        self.gid: int
        _, self.uid, self.gid = struct.unpack("iII", peer)
        self._task: asyncio.Task[None] | None = asyncio.create_task(self._serve(self))
        self._task.add_done_callback(self._close)

    def _close(self, _task: object) -> None:
        self._transport.close()
        self._task = None  # A cancelled one holds its frames, and so all of an unread answer.

    def connection_lost(self, exc: Exception | None) -> None:
        self.client_left = True
        if self._task:
            self._task.cancel()

    def data_received(self, data: bytes) -> None:
        buffer = self._incoming
        buffer += data
        if self._replies.empty() and self.events.empty():
            self._queued_bytes = 0
        while len(buffer) >= (end := 5 + int.from_bytes(buffer[1:5], "big")):
            kind, payload = bytes(buffer[:1]), bytes(buffer[5:end])
            del buffer[:end]
            if kind == SIZE:
                self.terminal_size = (
                    int.from_bytes(payload[:2], "big"),
                    int.from_bytes(payload[2:4], "big"),
                )
            (self._replies if kind in (DATA, FAILURE) else self.events).put_nowait((kind, payload))
            self._queued_bytes += end
        if len(buffer) + self._queued_bytes > MAX_UNREAD_BYTES:
            self._transport.abort()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def receive(self) -> tuple[bytes, bytes]:
        self.flush()
        return await self._replies.get()

    def send(self, kind: bytes, payload: bytes) -> None:
        """Held back until a flush, so that a short answer arrives whole or not at all."""
        self._outgoing += frame(kind, payload)

    def flush(self) -> None:
        if self._outgoing and not self._transport.is_closing():
            self._transport.write(self._outgoing)
        self._outgoing = bytearray()

    async def keep_pace(self) -> None:
        """Between the parts of a long answer: waits for a slow reader, and lets others go."""
        if len(self._outgoing) > _FLUSH_BYTES:
            await self.drained()

    async def drained(self) -> None:
        self.flush()
        await let_others_go()
        await self._writable.wait()

    @asynccontextmanager
    async def in_turn(self, turn: asyncio.Semaphore) -> AsyncIterator[None]:
        """Until then, what the client sends is left with the kernel."""
        if waits := turn.locked():
            self._transport.pause_reading()
        async with turn:
            if waits:
                self._transport.resume_reading()
            yield
