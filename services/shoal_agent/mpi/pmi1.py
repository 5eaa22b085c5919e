"""The PMI-1 wire protocol, which MPICH speaks.

A rank sends one line of `name=value` words and waits for one in return. What it puts in the
store is seen by all ranks after their next barrier.

Ranks call on a port. They could inherit a socket as PMI_FD, but MPI_Finalize shuts that down for
the whole task, so that its second program would fail.
"""

import socket
from functools import partial

from shoal_agent.mpi.channel import Channel
from shoal_agent.mpi.layout import process_mapping
from shoal_agent.mpi.program import Program
from shoal_agent.mpi.roll import Roll
from shoal_agent.mpi.world import MAX_GATHER_BYTES, Gather, World
from shoal_agent.reactor import Reactor

FIRST_BYTE = b"c"  # Of "cmd=".
_MAX_LINE_BYTES = 4096
_UNSUPPORTED = b" rc=-1 msg=not_supported"
_FIXED_ANSWERS = {
    b"get_maxes": b"cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    b"get_appnum": b"cmd=appnum appnum=0",
    b"publish_name": b"cmd=publish_result" + _UNSUPPORTED,
    b"unpublish_name": b"cmd=unpublish_result" + _UNSUPPORTED,
    b"lookup_name": b"cmd=lookup_result" + _UNSUPPORTED,
}


def variables(world: World, rank: int, address: str) -> dict[bytes, bytes]:
    number, size = b"%d" % rank, b"%d" % world.size
    return {
        b"PMI_PORT": address.encode(),
        b"PMI_ID": number,
        b"PMI_RANK": number,
        b"PMI_SIZE": size,
    }


class Pmi1Program(Program):
    protocol = b"pmi1"

    def __init__(self, world: World, reactor: Reactor, gather: Gather, roll: Roll) -> None:
        super().__init__(world, reactor, gather, roll)
        self._channels: dict[int, Channel] = {}
        self._store: dict[bytes, bytes] = {}
        self._unshared = bytearray()
        self._room_bytes = MAX_GATHER_BYTES  # For the whole run, since the store only grows.
        self._waiting: set[int] = set()
        if mapping := process_mapping(world.ranks):
            self._store[b"PMI_process_mapping"] = mapping

    def join(self, rank: int, connection: socket.socket) -> None:
        on_line, on_end = partial(self._hear, rank), partial(self._disconnected, rank)
        self._channels[rank] = Channel(connection, self._reactor, on_line, on_end, _MAX_LINE_BYTES)

    def catch_up(self, rank: int) -> None:
        if channel := self._channels.get(rank):
            channel.read()

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def _hear(self, rank: int, line: bytes) -> None:
        request = dict(word.partition(b"=")[::2] for word in line.split())
        if answer := self._answer(rank, request):
            self._channels[rank].send(answer)

    def _answer(self, rank: int, request: dict[bytes, bytes]) -> bytes | None:
        match request.get(b"cmd") or request.get(b"mcmd", b""):
            case command if command in _FIXED_ANSWERS:
                return _FIXED_ANSWERS[command]
            case b"initack":
                place = self._world.size, rank
                return b"cmd=initack\ncmd=set size=%d\ncmd=set rank=%d\ncmd=set debug=0" % place
            case b"init" if request.get(b"pmi_version") == b"1":
                return b"cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case b"init":
                self._roll.fail(rank, f"rank {rank} needs PMI-2, which srun lacks: use mpiexec")
            case b"get_my_kvsname":
                return b"cmd=my_kvsname kvsname=" + self._world.namespace.encode()
            case b"get_universe_size":
                return b"cmd=universe_size size=%d" % self._world.size
            case b"put":
                return self._put(request.get(b"key", b""), request.get(b"value", b""))
            case b"get":
                return self._get(request.get(b"key", b""))
            case b"barrier_in":
                self._enter_barrier(rank)
            case b"finalize":
                self._finalised(rank)
                return b"cmd=finalize_ack"
            case b"abort":
                self._roll.aborted(rank, _exit_code(request.get(b"exitcode", b"")))
                return b"cmd=" if self._roll.alone else None  # Any answer lets it exit.
            case command:
                name = command[:40].decode(errors="replace")
                self._roll.fail(rank, f"rank {rank} made the unsupported PMI request {name!r}")
        return None

    def _put(self, key: bytes, value: bytes) -> bytes:
        entry = b"%s %s\n" % (key, value)
        if len(entry) > self._room_bytes:
            return b"cmd=put_result rc=-1 msg=store_full"
        self._room_bytes -= len(entry)
        self._unshared += entry
        return b"cmd=put_result rc=0 msg=success"

    def _get(self, key: bytes) -> bytes:
        if key not in self._store:
            return b"cmd=get_result rc=-1 msg=key_not_found value=unknown"
        return b"cmd=get_result rc=0 msg=success value=" + self._store[key]

    def _enter_barrier(self, rank: int) -> None:
        self._waiting.add(rank)
        if len(self._waiting) == len(self._world.local_ranks):
            entries = bytes(self._unshared)
            self._waiting.clear()
            self._unshared.clear()
            self._exchange(entries, self._leave_barrier)

    def _leave_barrier(self, entries: bytes) -> None:
        self._store.update(entry.partition(b" ")[::2] for entry in entries.splitlines())
        for channel in self._channels.values():
            channel.send(b"cmd=barrier_out")


def _exit_code(text: bytes) -> int:
    try:
        return int(text)
    except ValueError:
        return 1
