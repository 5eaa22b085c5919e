"""The step's one all-gather, shared by both protocols."""

from collections.abc import Callable

from shoal_agent.mpi.roll import Roll
from shoal_agent.mpi.world import MAX_GATHER_BYTES, Gather, World


class Exchange:
    def __init__(self, protocol: bytes, world: World, gather: Gather, roll: Roll) -> None:
        self._label, self._gather, self._roll = protocol + b":", gather, roll
        self._first_rank = world.local_ranks[0]

    def __call__(self, data: bytes, done: Callable[[list[bytes]], None]) -> None:
        def gathered(parts: list[bytes]) -> None:
            if all(part.startswith(self._label) for part in parts):
                done([part.removeprefix(self._label) for part in parts])
            else:
                self._roll.fail(self._first_rank, "the ranks use different MPI libraries")

        if len(data) > MAX_GATHER_BYTES:
            excess = f"the ranks of one node published over {MAX_GATHER_BYTES} bytes at once"
            self._roll.fail(self._first_rank, excess)
        else:
            self._gather(self._label + data, gathered)
