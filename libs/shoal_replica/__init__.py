"""A copy of the cluster's state: a snapshot, with the rest of the log folded into it."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from math import inf
from typing import Self

from shoal_bus.connection import Bus
from shoal_bus.log import Log, Logged
from shoal_bus.snapshots import Snapshots
from shoal_messages.events import Checkpoint
from shoal_replica import image
from shoal_replica.collecting import limit_pauses
from shoal_state import State, replay
from shoal_telemetry.logs import log


class Replica:
    def __init__(self, bus: Bus, holder: str) -> None:
        """`holder` names it in errors."""
        self.state, self.checkpoint = State(), Checkpoint()
        self.bytes_folded = 0  # Since the snapshot.
        self._journal, self._holder = Log(bus), holder

    @classmethod
    async def load(cls, bus: Bus, holder: str, position: float = inf) -> Self:
        """From the newest snapshot that is no later than this, or else from nothing."""
        replica, snapshots = cls(bus, holder), Snapshots(bus)
        # A new cluster's streams may be half made, and nats-server 2.9 crashes if one is read then.
        for each in reversed(await snapshots.index() if position else []):
            if each.build != image.build() or each.checkpoint.position > position:
                continue
            try:
                if not await replica._journal.holds(each.checkpoint):
                    raise ValueError("it is from another log")
                replica.state = await asyncio.to_thread(image.load, await snapshots.get(each))
            except ValueError as problem:
                where = each.checkpoint.position
                log.warning("passed over a snapshot", position=where, cause=str(problem))
            else:
                replica.checkpoint = each.checkpoint
                break
        return replica

    def follow(self) -> AsyncGenerator[list[Logged], None]:
        """What comes next in the log, for `fold`."""
        return self._journal.follow(self.checkpoint, self._holder)

    def fold(self, logged: Logged) -> None:
        replay(self.state, logged.turn)
        self.checkpoint = logged.checkpoint
        self.bytes_folded += logged.size

    async def advance(self, position: float = inf) -> None:
        """Up to a position, or else for ever."""
        async with aclosing(self.follow()) as batches:
            while self.checkpoint.position < position:
                self.state.take_changes()
                for logged in await anext(batches):
                    if logged.checkpoint.position > position:
                        return
                    self.fold(logged)
                limit_pauses()
                await asyncio.sleep(0)
