"""The supervisor's side of PMIx, which Open MPI speaks. The protocol is left to `host`.

libpmix keeps what it has learnt of a rank for good, so each program gets a host of its own. That
is the user's process, and is not trusted.
"""

import os
import socket
import sys

import msgspec

from shoal_agent import programs, recipes
from shoal_agent.children import Children
from shoal_agent.mpi import messages
from shoal_agent.mpi.channel import Channel
from shoal_agent.mpi.program import Program
from shoal_agent.mpi.scratch import Scratch
from shoal_agent.mpi.world import SERVER_NAME, World

LIBRARY = "libpmix.so.2"
_HOST = (os.fsencode(sys.executable), b"-I", b"-m", b"shoal_agent.mpi.host")
_LAST_WORDS_BYTES = 500
# Each release of libpmix looks for the server under its own name.
_URI_NAMES = [b"PMIX_SERVER_URI" + version for version in (b"2", b"21", b"3", b"4", b"41")]
# Open MPI names its segments by host and by a 16-bit hash of the job. In one /dev/shm, those of
# two nodes that share a host would always collide, and those of two steps sometimes.
_SEGMENT_FOLDER_NAMES = [
    b"OMPI_MCA_%s_backing_directory" % part for part in (b"btl_vader", b"osc_rdma", b"osc_sm")
]
_CLIENT_VARIABLES = {
    b"PMIX_SECURITY_MODE": b"native",
    b"PMIX_GDS_MODULE": b"hash",
    b"PMIX_BFROP_BUFFER_TYPE": b"PMIX_BFROP_BUFFER_NON_DESC",
    b"PMIX_MCA_ptl_base_handshake_wait_time": b"600",  # The host may start on a busy node.
}


def variables(world: World, rank: int, address: str, scratch: Scratch) -> dict[bytes, bytes]:
    uri = f"{SERVER_NAME}.0;tcp4://{address}".encode()
    found = _CLIENT_VARIABLES | dict.fromkeys(_URI_NAMES, uri)
    found[b"PMIX_NAMESPACE"] = world.namespace.encode()
    found[b"PMIX_RANK"] = b"%d" % rank
    found[b"PMIX_HOSTNAME"] = world.nodes[world.here].encode()
    if len(world.local_ranks) > 1:
        found |= dict.fromkeys(_SEGMENT_FOLDER_NAMES, scratch.path().encode())
    return found


class PmixProgram(Program):
    protocol = b"pmix"

    def start(self, children: Children, folder: str) -> int:
        """Returns the host's pid."""
        ours, theirs = socket.socketpair()
        self._output = open(os.memfd_create("pmix-output"), "rb", buffering=0)  # noqa: SIM115
        # Signals for the step reach every process in it. Only the ranks should act on them.
        user, output = programs.identity(self._world.account), self._output.fileno()
        host = recipes.Program(_HOST, b"", user, deaf=True, workdir=b"/")
        with theirs:
            pid = children.start(host, (theirs.fileno(), output, output))
        self._host = Channel(ours, self._reactor, self._hear, self._lost, messages.MAX_LINE_BYTES)
        self._send(messages.Setup(self._world, LIBRARY, folder))
        return pid

    def join(self, rank: int, connection: socket.socket) -> None:
        self._send(messages.Join(rank), connection)

    def catch_up(self, rank: int) -> None:
        self._host.read()  # It reports what a rank does before it lets the rank go on.

    def close(self) -> None:
        self._host.close()  # At which the host exits.
        self._output.close()

    def _send(self, message: messages.ToHost, enclosure: socket.socket | None = None) -> None:
        self._host.send(msgspec.json.encode(message), enclosure)

    def _hear(self, line: bytes) -> None:
        try:
            message: messages.FromHost = msgspec.json.decode(line, type=messages.FromHost)
        except ValueError as error:
            self._host_failed(str(error))
            return
        match message:
            case messages.Fence(data):
                self._exchange(data, lambda gathered: self._send(messages.Fenced(gathered)))
            case messages.Finalised(rank):
                self._finalised(rank)
            case messages.Aborted(rank, code) if rank in self._unfinalised:
                self._roll.aborted(rank, code)
            case messages.Disconnected(rank) if rank in self._remaining:
                self._disconnected(rank)

    def _lost(self) -> None:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES, 0))
        words = self._output.read(_LAST_WORDS_BYTES).decode(errors="replace").strip()
        self._host_failed(words.rpartition("\n")[2] or "it ended without a word")

    def _host_failed(self, cause: str) -> None:
        self._fail(f"the PMIx server on {self._world.nodes[self._world.here]} failed: {cause}")
