"""What a supervisor and its PMIx host say to each other, as one line of JSON each."""

from msgspec import Struct

from shoal_agent.mpi.world import MAX_GATHER_BYTES, World

MAX_LINE_BYTES = 2 * MAX_GATHER_BYTES


class Setup(Struct, tag=True):
    world: World
    library: str
    folder: str


class Join(Struct, tag=True):
    """Comes with the rank's connection."""

    rank: int


class Fenced(Struct, tag=True):
    data: bytes


class Fence(Struct, tag=True):
    data: bytes


class Finalised(Struct, tag=True):
    rank: int


class Aborted(Struct, tag=True):
    rank: int
    code: int


class Disconnected(Struct, tag=True):
    rank: int


ToHost = Setup | Join | Fenced
FromHost = Fence | Finalised | Aborted | Disconnected
