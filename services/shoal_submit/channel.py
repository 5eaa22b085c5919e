"""One client's connection, as frames."""

import asyncio
import socket
import struct
from collections.abc import Callable, Coroutine
from typing import Any, cast

from shoal_client import frame

MAX_UNREAD_BYTES = 16 << 20
_FLUSH_BYTES = 1 << 16


class Channel(asyncio.Protocol):
    """Runs `serve` for as long as the client stays."""

    def __init__(self, serve: Callable[["Channel"], Coroutine[Any, Any, None]]) -> None:
        self._serve = serve
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._arrived = asyncio.Event()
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
        self._task = asyncio.create_task(self._serve(self))
        self._task.add_done_callback(lambda _: self._transport.close())

    def connection_lost(self, exc: Exception | None) -> None:
        self._task.cancel()

    def data_received(self, data: bytes) -> None:
        self._incoming += data
        self._arrived.set()
        if len(self._incoming) > MAX_UNREAD_BYTES:
            self._transport.abort()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def receive(self) -> tuple[bytes, bytes]:
        self.flush()
        buffer = self._incoming
        while len(buffer) < (end := 5 + int.from_bytes(buffer[1:5], "big")):
            self._arrived.clear()
            await self._arrived.wait()
        kind, payload = bytes(buffer[:1]), bytes(buffer[5:end])
        del buffer[:end]
        return kind, payload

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
            self.flush()
            await asyncio.sleep(0)
            await self._writable.wait()
