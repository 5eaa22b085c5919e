"""What passes between srun and the nodes of its step. Nodes are numbered within the step.

Output is numbered, and a node keeps it until srun's client has written it. Input goes one piece at
a time, and the client keeps each piece until every node has taken it. So any message may be lost.
A node that lacks the step's payload asks srun for it, with an empty request.
"""

from msgspec import Struct

from shoal_messages.jobs import JobState

STDIN, TUNNELS = LANES = range(2)  # Of input. A task that reads nothing must not stall windows.


def subject(channel: str, direction: str) -> str:
    """`out` leads to srun, `in` to every node, and a node's number to that node."""
    return f"shoal.steps.{channel}.{direction}"


class _Message(Struct, omit_defaults=True, tag=True):
    pass


class Output(_Message):
    node: int
    number: int = 0
    stdout: bytes = b""
    stderr: bytes = b""
    tunnels: bytes = b""  # As `shoal_client.pack` makes them: a connection's id, and its bytes.
    # Of the first task to end and any that fail: a rank, and its exit code or minus its signal.
    exits: list[tuple[int, int]] = []
    abort_code: int = 0  # From an MPI rank that has ended the step.
    outcome: JobState | None = None  # In a node's last message,
    rounds: int = 0  # with the number of gathers that it took part in.


class Waiting(_Message):
    """The node has sent so many messages, and has waited a while for them to be acknowledged."""

    node: int
    sent: int


class Taken(_Message):
    """The number of the next piece that the node wants in each lane."""

    node: int
    wanted: list[int]


FromNode = Output | Waiting | Taken


class Ack(_Message):
    written: int = 0
    resend_from: int | None = None
    last: bool = False  # Every node has finished.


class Input(_Message):
    lane: int
    number: int
    data: bytes  # Empty at the end of standard input.


class Resize(_Message):
    rows: int
    columns: int


class Gather(_Message):
    """From node to node, for MPI. Whoever has reached that round answers a repeat."""

    round: int
    node: int
    data: bytes
    repeat: bool = False


class Left(_Message):
    """Some node has finished after so many gathers, so no later one can be completed."""

    rounds: int


ToNodes = Ack | Input | Resize | Gather | Left
