"""The agent's side of its supervisors: finding them, making them, and keeping some idle."""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec

from shoal_agent import spool
from shoal_agent.wire import Instruction, frame, take_frames
from shoal_messages.orders import AttemptKey
from shoal_messages.requests import Progress

_KEPT_IDLE = 2
# A burst of short jobs runs fastest on a few supervisors that stay warm, so only so many launches
# are under way at once. One is over when its job ends, or has run long enough to look like staying.
_LAUNCHES_AT_ONCE = 2 * len(os.sched_getaffinity(0))
_LAUNCH_S = 0.01
_decode = msgspec.msgpack.Decoder(Progress).decode


class Supervisor(asyncio.Protocol):
    def __init__(self, pool: "Supervisors", path: str) -> None:
        self._pool, self._path = pool, path
        self._buffer = bytearray()
        self.key: AttemptKey | None = None
        self.heard_from = asyncio.Event()
        self._launching: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def send(self, instruction: Instruction) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame(instruction))

    def begin_launch(self) -> None:
        self._launching = asyncio.get_running_loop().call_later(_LAUNCH_S, self._end_launch)

    def _end_launch(self) -> None:
        if self._launching:
            self._launching.cancel()
            self._launching = None
            self._pool.launches.release()

    def dismiss(self) -> None:
        self._transport.close()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        for progress in map(_decode, take_frames(self._buffer)):
            self.key = None if progress.vacated else progress.key
            if progress.vacated:
                self._pool.idle[self] = None
                self._end_launch()
            self._pool.on_progress(progress, self)
            self.heard_from.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._pool.idle.pop(self, None)
        self.heard_from.set()
        if not self._pool.closing:
            with suppress(FileNotFoundError):
                os.unlink(self._path)
            if self.key:
                self._pool.on_lost(self.key)


class Supervisors:
    def __init__(
        self,
        on_progress: Callable[[Progress, Supervisor], None],
        on_lost: Callable[[AttemptKey], None],
    ) -> None:
        self.on_progress, self.on_lost = on_progress, on_lost
        self.idle: dict[Supervisor, None] = {}  # The most recently used is last.
        self.closing = False
        self.launches = asyncio.Semaphore(_LAUNCHES_AT_ONCE)
        self.backlog = 0  # Launches that are waiting their turn.
        self._to_launcher, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._launcher = subprocess.Popen(
                [sys.executable, "-I", "-m", "shoal_agent.launcher"],
                stdin=theirs.fileno(),
                env={name: os.environ[name] for name in ("TZ",) if name in os.environ},
                start_new_session=True,
            )

    async def adopt(self) -> None:
        """Hears from every supervisor that an earlier agent left at work."""
        adopted = []
        for name in os.listdir(spool.SUPERVISORS):
            path = f"{spool.SUPERVISORS}/{name}"
            try:
                adopted.append(await self._connect(path))
            except (ConnectionError, FileNotFoundError):
                with suppress(FileNotFoundError):
                    os.unlink(path)
        for supervisor in adopted:
            await supervisor.heard_from.wait()

    async def take(self) -> Supervisor:
        self.backlog += 1
        await self.launches.acquire()
        self.backlog -= 1
        try:
            supervisor = self.idle.popitem()[0] if self.idle else await self._make()
        except OSError:
            self.launches.release()
            raise
        supervisor.begin_launch()
        return supervisor

    @property
    def has_work_in_hand(self) -> bool:
        return self.backlog > 8 * _LAUNCHES_AT_ONCE

    async def _make(self) -> Supervisor:
        if self._launcher.poll() is not None:
            raise RuntimeError("the launcher has died")
        # The socket exists before its supervisor does, so a new agent can never miss one.
        path = f"{spool.SUPERVISORS}/{secrets.token_hex(8)}"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path)
            listener.listen()
            supervisor = await self._connect(path)
            socket.send_fds(self._to_launcher, [b"."], [listener.fileno()])
        return supervisor

    async def _connect(self, path: str) -> Supervisor:
        loop = asyncio.get_running_loop()
        return (await loop.create_unix_connection(lambda: Supervisor(self, path), path))[1]

    def thin_out(self) -> None:
        for supervisor in list(self.idle)[:-_KEPT_IDLE]:
            del self.idle[supervisor]
            supervisor.dismiss()
