"""The leader's chores, beside its turns: watching the log, taking snapshots, removing scripts."""

import asyncio
import gc
import os
import signal
import time
from math import inf
from typing import NamedTuple, NoReturn

from shoal_bus.connection import Bus
from shoal_bus.log import Log
from shoal_bus.payloads import Payloads
from shoal_bus.snapshots import Snapshots
from shoal_messages.events import Checkpoint
from shoal_replica import Replica, image
from shoal_scheduler import metrics
from shoal_state import State
from shoal_telemetry.logs import log

_NOTE_PAUSE_S = 1
_COUNT_PAUSE_S = 10
_SWEEP_PAUSE_S = 3600
_SNAPSHOT_PAUSE_S = 150e-6  # For each job in memory: about ten times what it costs to write one.
_MARGIN_S = 3600  # For a submission that is on its way, and for the servers' clocks.


class Keeping(NamedTuple):
    snapshot_bytes: int  # Of log, between snapshots.
    scripts_s: float

    def wants_snapshot(self, log_bytes: int, elapsed_s: float, jobs: int) -> bool:
        """Given what has passed since the last. A flood of jobs must not keep a core on them."""
        return log_bytes >= self.snapshot_bytes and elapsed_s >= jobs * _SNAPSHOT_PAUSE_S


class Garbage(NamedTuple):
    stored_before: float
    needed: set[int]


def garbage(state: State, now: float, scripts_s: float) -> Garbage:
    needed = {job.spec.payload.position for job in state.jobs.values() if job.spec.payload}
    return Garbage(now - max(scripts_s, _MARGIN_S), needed)


class Upkeep:
    def __init__(
        self, bus: Bus, tasks: asyncio.TaskGroup, replica: Replica, keeping: Keeping
    ) -> None:
        self._bus, self._tasks, self._replica, self._keeping = bus, tasks, replica, keeping
        self._chore: asyncio.Task[None] | None = None
        self._next_sweep, self._last_snapshot = 0.0, -inf
        self._noting: asyncio.Task[None] | None = None
        self._noted = Checkpoint()
        tasks.create_task(self._count_copies())

    def attend(self, now: float) -> None:
        """Call between turns, when the state is known to be what the log says."""
        replica = self._replica
        if not self._noting or self._noting.done():
            self._noting = self._tasks.create_task(self._note_head())
        if self._chore and not self._chore.done():
            return
        elapsed_s = time.monotonic() - self._last_snapshot
        if self._keeping.wants_snapshot(replica.bytes_folded, elapsed_s, len(replica.state.jobs)):
            replica.bytes_folded, self._last_snapshot = 0, time.monotonic()
            self._take_snapshot()
        elif time.monotonic() > self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_PAUSE_S
            old = garbage(replica.state, now, self._keeping.scripts_s)
            self._tasks.create_task(Payloads(self._bus).sweep(*old))

    async def _count_copies(self) -> None:
        """A server that cannot write still answers clients, so nothing else would show it."""
        stream = Log(self._bus).stream
        try:
            while True:
                metrics.COPIES.set(await stream.copies())
                await asyncio.sleep(_COUNT_PAUSE_S)
        finally:
            metrics.COPIES.set(0)

    async def _note_head(self) -> None:
        while self._noted != self._replica.checkpoint:
            self._noted = self._replica.checkpoint
            await Snapshots(self._bus).note_head(self._noted)
            await asyncio.sleep(_NOTE_PAUSE_S)

    def _take_snapshot(self) -> None:
        """A forked child keeps the state as it is now, while turns go on."""
        file = os.memfd_create("snapshot")
        try:
            pid = os.fork() or _write_image(self._replica.state, file)
        except OSError as error:
            os.close(file)
            log.warning("cannot take a snapshot", error=error.strerror)
        else:
            self._chore = self._tasks.create_task(self._store(pid, file, self._replica.checkpoint))

    async def _store(self, pid: int, descriptor: int, checkpoint: Checkpoint) -> None:
        with open(descriptor, "rb") as file:
            if await _exit_status(pid):
                log.warning("cannot take a snapshot", error="its process failed")
                return
            file.seek(0)
            data = file.read()
        await Snapshots(self._bus).put(checkpoint, image.build(), data)
        log.info("took a snapshot", position=checkpoint.position, bytes=len(data))


async def _exit_status(child: int) -> int:
    """A scheduler that is stopping does not wait for its snapshot."""
    exited = os.WEXITED | os.WNOWAIT  # Its pid stays its own until it is reaped, below.
    try:
        await asyncio.to_thread(os.waitid, os.P_PID, child, exited)
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    return status


def _write_image(state: State, descriptor: int) -> NoReturn:
    status = 1
    try:
        os.dup2(descriptor, 0)
        os.closerange(1, os.sysconf("SC_OPEN_MAX"))  # The bus must see a killed leader go.
        os.nice(19)
        gc.disable()
        with open(0, "wb") as file:
            file.write(image.dump(state))
        status = 0
    finally:
        os._exit(status)
