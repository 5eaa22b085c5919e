"""One node's share of a step's wire-up, as its supervisor sees it."""

import socket
from functools import partial

from shoal_agent.mpi.channel import Channel
from shoal_agent.mpi.exchange import Exchange
from shoal_agent.mpi.pmi1 import MAX_LINE_BYTES, Pmi1
from shoal_agent.mpi.roll import Roll
from shoal_agent.mpi.world import Abort, Gather, World
from shoal_agent.reactor import Reactor


class Wireup:
    def __init__(self, world: World, reactor: Reactor, gather: Gather, abort: Abort) -> None:
        self.helper_pids: set[int] = set()  # Children of the supervisor that are not the user's.
        self._reactor, self._size = reactor, world.size
        self._roll = roll = Roll(world, abort)
        self._channels: dict[int, Channel] = {}
        self._pmi1 = Pmi1(world, roll, Exchange(b"pmi1", world, gather, roll), self._answer)

    def prepare(self, rank: int) -> tuple[dict[bytes, bytes], int]:
        """Variables for a task, and its descriptor 3, which the caller closes after the fork."""
        ours, theirs = socket.socketpair()
        on_line = partial(self._pmi1.handle, rank)
        self._channels[rank] = Channel(ours, self._reactor, on_line, lambda: None, MAX_LINE_BYTES)
        variables = {b"PMI_FD": b"3", b"PMI_RANK": b"%d" % rank, b"PMI_SIZE": b"%d" % self._size}
        return variables, theirs.detach()

    def task_ended(self, rank: int) -> bool:
        """Whether it left other ranks waiting, by initialising MPI and not finalising it."""
        if channel := self._channels.get(rank):
            channel.read()  # Its last words may not have been heard yet.
        return self._roll.task_ended(rank)

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def _answer(self, rank: int, line: bytes) -> None:
        self._channels[rank].send(line)
