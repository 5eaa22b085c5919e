"""What the wire-up knows of its step, and what it may ask of the step's supervisor."""

from collections.abc import Callable

from msgspec import Struct

from shoal_agent.wire import Account

# An all-gather: the n-th call on each node pairs up, and is answered with every node's data.
Gather = Callable[[bytes, Callable[[list[bytes]], None]], None]
# Ends the step. Takes the rank at fault, an exit code, and a message for the user.
Abort = Callable[[int, int, str], None]

MAX_GATHER_BYTES = 4_000_000
SERVER_NAME = "shoal"  # In PMIx, the server has a namespace of its own.


class World(Struct):
    name: str  # Unique to the step, and the same on all its nodes.
    nodes: list[str]
    ranks: list[list[int]]  # Those on each node.
    here: int  # An index into both.
    account: Account

    @property
    def namespace(self) -> str:
        return f"shoal.{self.name}"

    @property
    def size(self) -> int:
        return sum(map(len, self.ranks))

    @property
    def local_ranks(self) -> list[int]:
        return self.ranks[self.here]
