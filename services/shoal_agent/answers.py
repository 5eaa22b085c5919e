"""The socket on which a forker's child answers for a program that has a `complaint`."""

import os
import select
import socket
from contextlib import suppress

from shoal_agent import parcels, spawn


class Answers:
    """A child hands back its stderr, or why it failed. They must take turns."""

    def __init__(self) -> None:
        self._ours, self.theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._unread = select.poll()
        self._unread.register(self._ours, select.POLLIN)
        self._stderr: int | None = None
        self._failure = ""

    def _listen(self) -> None:
        while self._unread.poll(0):
            text, descriptors = parcels.read(self._ours, spawn.MOST_CAUSE_BYTES)
            if descriptors:
                [self._stderr] = descriptors
            self._failure = text.decode(errors="replace") or self._failure

    def tell(self, message: str) -> None:
        """Adds a line to the job's error file, unless that is a pipe that nobody reads."""
        self._listen()
        if self._stderr is not None:
            writable = select.poll()
            writable.register(self._stderr, select.POLLOUT)
            with suppress(OSError):
                if writable.poll(0):
                    os.write(self._stderr, f"shoal: error: {message}\n".encode())

    def conclude(self, *, aloud: bool = False) -> str:
        """Once the child has ended: why it could not start, which is also told if `aloud`."""
        self._listen()
        if (failure := self._failure) and aloud:
            self.tell(failure)
        if self._stderr is not None:
            os.close(self._stderr)
        self._stderr, self._failure = None, ""
        return failure
