"""A supervisor's connection to whichever agent is running, if any is."""

import os
import select
import socket
from contextlib import suppress

import msgspec

from shoal_agent import tracker
from shoal_agent.wire import Instruction, frame, take_frames
from shoal_messages.requests import Progress

_LONGEST_WAIT_S = 3600
_decode = msgspec.msgpack.Decoder(Instruction).decode


class Link:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._agent: socket.socket | None = listener.accept()[0]
        self._child_exits = tracker.wake_on_child_exit()
        self._buffer = bytearray()
        self._latest: Progress | None = None

    @property
    def connected(self) -> bool:
        return self._agent is not None

    def report(self, progress: Progress, *, now: bool = True) -> None:
        """An agent that connects later is greeted with the latest report."""
        self._latest = progress
        if self._agent and now:
            with suppress(OSError):
                self._agent.sendall(frame(progress))

    def wait(self, timeout_s: float | None) -> Instruction | None:
        """The next instruction, or None whenever anything else happens. Call it in a loop."""
        if (body := next(take_frames(self._buffer), None)) is not None:
            instruction: Instruction = _decode(body)
            return instruction
        # A new agent is let in only after the last words of the old one have been read.
        source = (self._agent or self._listener).fileno()
        timeout_s = (
            _LONGEST_WAIT_S if timeout_s is None else min(max(timeout_s, 0), _LONGEST_WAIT_S)
        )
        ready = select.select([source, self._child_exits], [], [], timeout_s)[0]
        if self._child_exits in ready:
            os.read(self._child_exits, 4096)
        if source not in ready:
            return None
        if not self._agent:
            self._agent = self._listener.accept()[0]
            if self._latest:
                self.report(self._latest)
            return None
        with suppress(ConnectionError):
            if data := self._agent.recv(1 << 16):
                self._buffer += data
                return None
        self._agent.close()
        self._agent = None
        self._buffer.clear()
        return None
