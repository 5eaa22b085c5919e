"""The agent's side of its supervisors: finding them, making them, and keeping some idle."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec

from shoal_agent import spool
from shoal_agent.launch_window import LaunchWindow
from shoal_agent.wire import Instruction, News, Told, frame, take_frames
from shoal_messages.orders import AttemptKey
from shoal_messages.steps import NO_STEP

_KEPT_IDLE = 2
_LAUNCHES_AT_ONCE = 2 * len(os.sched_getaffinity(0))
_decode = msgspec.msgpack.Decoder(News).decode

Errand = Callable[["Supervisor | OSError"], None]  # Given a supervisor, or why there is none.


class Supervisor(asyncio.Protocol):
    def __init__(self, pool: "Supervisors", path: str, key: AttemptKey | None) -> None:
        self._pool, self._path, self.key = pool, path, key
        self.is_own = False  # One that an earlier agent made has that agent's code and limits.
        self._buffer = bytearray()
        self.heard_from = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def send(self, instruction: Instruction) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame(instruction))

    def dismiss(self) -> None:
        self._transport.close()

    def data_received(self, data: bytes) -> None:
        if self._pool.closing:  # The next agent is told how things stand.
            return
        self._buffer += data
        for news in map(_decode, take_frames(self._buffer)):
            self._pool.on_news(news, self)
            self.heard_from.set()
            if isinstance(news, Told):
                self.key = None if news.progress.vacated else news.progress.key
                if news.progress.vacated and news.progress.step == NO_STEP:
                    self._pool.take_back(self)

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
        tasks: asyncio.TaskGroup,
        on_news: Callable[[News, Supervisor], None],
        on_lost: Callable[[AttemptKey], None],
    ) -> None:
        self.on_news, self.on_lost = on_news, on_lost
        self.idle: dict[Supervisor, None] = {}  # The most recently used is last.
        self.closing = False
        self._tasks, self._loop = tasks, asyncio.get_running_loop()
        self._errands: deque[Errand] = deque()
        self._window = LaunchWindow(_LAUNCHES_AT_ONCE)
        self._alarm: asyncio.TimerHandle | None = None
        self._being_made = 0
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
        known: set[str] = set()
        while names := set(os.listdir(spool.SUPERVISORS)) - known:  # One may be starting a step's.
            known |= names
            found = [await self.find(f"{spool.SUPERVISORS}/{name}") for name in names]
            for supervisor in filter(None, found):
                await supervisor.heard_from.wait()

    async def find(self, path: str, key: AttemptKey | None = None) -> Supervisor | None:
        try:
            return await self._connect(path, key)
        except (ConnectionError, FileNotFoundError):
            with suppress(FileNotFoundError):
                os.unlink(path)
            return None

    def engage(self, errand: Errand) -> None:
        self._errands.append(errand)
        self._hand_out()

    def take_back(self, supervisor: Supervisor) -> None:
        self._window.end(supervisor, time.monotonic())
        if supervisor.is_own:
            self.idle[supervisor] = None
        else:
            supervisor.dismiss()
        self._hand_out()

    @property
    def rounds_in_hand(self) -> int:
        """Of launches. Each takes a few milliseconds."""
        return len(self._errands) // _LAUNCHES_AT_ONCE

    def _hand_out(self) -> None:
        while self._errands and self._being_made < self._window.room:
            if self.idle:
                self._launch(self.idle.popitem()[0], self._errands.popleft())
            else:
                self._being_made += 1
                self._tasks.create_task(self._make_for(self._errands.popleft()))
        if self._errands and not self._alarm and (due := self._window.due):
            self._alarm = self._loop.call_later(due - time.monotonic(), self._make_room)

    def _launch(self, supervisor: Supervisor, errand: Errand) -> None:
        self._window.begin(supervisor, time.monotonic())
        errand(supervisor)

    def _make_room(self) -> None:
        self._alarm = None
        self._window.expire(time.monotonic())
        self._hand_out()

    async def _make_for(self, errand: Errand) -> None:
        try:
            self._launch(await self._make(), errand)
        except OSError as error:
            errand(error)
        self._being_made -= 1
        self._hand_out()

    async def _make(self) -> Supervisor:
        if self._launcher.poll() is not None:
            raise RuntimeError("the launcher has died")
        listener, path = spool.listen()
        with listener:
            supervisor = await self._connect(path)
            supervisor.is_own = True
            socket.send_fds(self._to_launcher, [b"."], [listener.fileno()])
        return supervisor

    async def _connect(self, path: str, key: AttemptKey | None = None) -> Supervisor:
        supervisor = Supervisor(self, path, key)
        await self._loop.create_unix_connection(lambda: supervisor, path)
        return supervisor

    def thin_out(self) -> None:
        for supervisor in list(self.idle)[:-_KEPT_IDLE]:
            del self.idle[supervisor]
            supervisor.dismiss()
