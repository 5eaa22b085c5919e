"""Lines over a socket. The other end is the user's, and can never block the supervisor."""

import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from shoal_agent.reactor import Reactor

_READ_BYTES = 1 << 16


class Channel:
    def __init__(
        self,
        connection: socket.socket,
        reactor: Reactor,
        on_line: Callable[[bytes], None],
        on_end: Callable[[], None],
        max_line_bytes: int,
    ) -> None:
        self._socket, self._reactor = connection, reactor
        self._on_line, self._on_end = on_line, on_end
        self._max_line_bytes = max_line_bytes
        self._partial = bytearray()
        self._unsent: deque[tuple[memoryview, socket.socket | None]] = deque()
        self._open = True
        connection.setblocking(False)
        reactor.on_readable(connection.fileno(), self.read)

    def send(self, line: bytes, enclosure: socket.socket | None = None) -> None:
        """Takes over the enclosure, and closes it once the other end has a copy."""
        self._unsent.append((memoryview(line + b"\n"), enclosure))
        if self._open:
            self._flush()
        else:
            self._discard_unsent()

    def read(self) -> None:
        """Handles what has arrived, if anything has."""
        if not self._open:
            return
        try:
            data = self._socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                if self._open:
                    self._on_line(bytes(line))
        if self._open and (not data or len(self._partial) > self._max_line_bytes):
            self.close()
            self._on_end()

    def close(self) -> None:
        if self._open:
            self._open = False
            self._reactor.on_readable(self._socket.fileno(), None)
            self._reactor.on_writable(self._socket.fileno(), None)
            self._socket.close()
            self._discard_unsent()

    def _flush(self) -> None:
        try:
            while self._unsent:
                self._send_some()
        except BlockingIOError:
            pass
        except OSError:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # So that the next read reports the end.
            self._discard_unsent()
        # A peer that takes no answers is not read either, which bounds the queue.
        descriptor, stalled = self._socket.fileno(), bool(self._unsent)
        self._reactor.on_writable(descriptor, self._flush if stalled else None)
        self._reactor.on_readable(descriptor, None if stalled else self.read)

    def _send_some(self) -> None:
        data, enclosure = self._unsent[0]
        if enclosure:
            sent = socket.send_fds(self._socket, [data], [enclosure.fileno()])
            enclosure.close()
        else:
            sent = self._socket.send(data)
        self._unsent.popleft()
        if sent < len(data):
            self._unsent.appendleft((data[sent:], None))

    def _discard_unsent(self) -> None:
        while self._unsent:
            if enclosure := self._unsent.pop()[1]:
                enclosure.close()
