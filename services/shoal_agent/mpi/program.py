"""One run of an MPI program on one node: what is the same whichever protocol it speaks."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from shoal_agent.mpi.roll import Roll
from shoal_agent.mpi.world import MAX_GATHER_BYTES, Gather, World
from shoal_agent.reactor import Reactor

MIXED_LIBRARIES = "the ranks use different MPI libraries"
# A task that has crashed is best reported by its exit status, which is given this long to arrive.
_EXIT_PATIENCE_S = 1
_MAX_OPEN_EXCHANGES = 8


class Program(ABC):
    protocol: bytes

    def __init__(self, world: World, reactor: Reactor, gather: Gather, roll: Roll) -> None:
        self._world, self._reactor, self._gather, self._roll = world, reactor, gather, roll
        self._remaining = set(world.local_ranks)  # Connected, or yet to connect.
        self._unfinalised = set(world.local_ranks)
        self._open_exchanges = 0

    @abstractmethod
    def join(self, rank: int, connection: socket.socket) -> None: ...

    @abstractmethod
    def catch_up(self, rank: int) -> None:
        """Hears what the rank has said, as must be done before judging how it ended."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def is_over(self) -> bool:
        return not self._remaining

    def _exchange(self, data: bytes, done: Callable[[bytes], None]) -> None:
        """Waits for every node to do likewise, and passes on the data of them all."""
        label = self.protocol + b":"

        def gathered(parts: list[bytes]) -> None:
            self._open_exchanges -= 1
            if all(part.startswith(label) for part in parts):
                done(b"".join(part.removeprefix(label) for part in parts))
            else:
                self._fail(MIXED_LIBRARIES)

        if len(data) > MAX_GATHER_BYTES:
            self._fail(f"the ranks of one node published over {MAX_GATHER_BYTES} bytes at once")
        elif self._open_exchanges == _MAX_OPEN_EXCHANGES:
            self._fail(f"the ranks of one node are in over {_MAX_OPEN_EXCHANGES} barriers at once")
        else:
            self._open_exchanges += 1
            self._gather(label + data, gathered)

    def _finalised(self, rank: int) -> None:
        self._unfinalised.discard(rank)
        self._roll.finalised(rank)

    def _disconnected(self, rank: int) -> None:
        self._remaining.discard(rank)
        if rank in self._unfinalised:
            self._reactor.after(_EXIT_PATIENCE_S, partial(self._roll.vanished, rank))
        if self.is_over:
            self.close()

    def _fail(self, message: str) -> None:
        self._roll.fail(self._world.local_ranks[0], message)
