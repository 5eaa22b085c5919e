"""The PMI-1 wire protocol, which MPICH speaks, without any I/O.

A rank sends one line of `name=value` words and waits for one in return. What it puts in the
store is seen by all ranks after their next barrier.
"""

from collections.abc import Callable
from itertools import groupby

from shoal_agent.mpi.exchange import Exchange
from shoal_agent.mpi.roll import Roll
from shoal_agent.mpi.world import MAX_GATHER_BYTES, World

MAX_LINE_BYTES = 4096
_MAX_VALUE_BYTES = 1024
_MAPPING_KEY = b"PMI_process_mapping"
_UNSUPPORTED = b" rc=-1 msg=not_supported"
_FIXED_ANSWERS = {
    b"get_maxes": b"cmd=maxes kvsname_max=256 keylen_max=64 vallen_max=%d" % _MAX_VALUE_BYTES,
    b"get_appnum": b"cmd=appnum appnum=0",
    b"publish_name": b"cmd=publish_result" + _UNSUPPORTED,
    b"unpublish_name": b"cmd=unpublish_result" + _UNSUPPORTED,
    b"lookup_name": b"cmd=lookup_result" + _UNSUPPORTED,
}


class Pmi1:
    def __init__(
        self, world: World, roll: Roll, exchange: Exchange, answer: Callable[[int, bytes], None]
    ) -> None:
        self._world, self._roll, self._exchange, self._answer = world, roll, exchange, answer
        self._store: dict[bytes, bytes] = {}
        self._unshared = bytearray()
        self._waiting: set[int] = set()
        self._new_program = False

    def handle(self, rank: int, line: bytes) -> None:
        request = dict(word.partition(b"=")[::2] for word in line.split())
        if answer := self._decide(rank, request):
            self._answer(rank, answer)

    def _decide(self, rank: int, request: dict[bytes, bytes]) -> bytes | None:
        match request.get(b"cmd", b""):
            case command if command in _FIXED_ANSWERS:
                return _FIXED_ANSWERS[command]
            case b"init":
                return self._init(rank, request.get(b"pmi_version", b""))
            case b"get_my_kvsname":
                return b"cmd=my_kvsname kvsname=shoal_" + self._world.name.encode()
            case b"get_universe_size":
                return b"cmd=universe_size size=%d" % self._world.size
            case b"put":
                return self._put(request.get(b"key", b""), request.get(b"value", b""))
            case b"get":
                return self._get(request.get(b"key", b""))
            case b"barrier_in":
                self._enter_barrier(rank)
            case b"finalize":
                self._roll.finalised(rank)
                return b"cmd=finalize_ack"
            case b"abort":
                return self._abort(rank, request.get(b"exitcode", b""))
            case b"" if b"mcmd" not in request:
                pass  # Not PMI at all: a script has written to the descriptor.
            case command:
                name = (command or request[b"mcmd"])[:40].decode(errors="replace")
                self._roll.fail(rank, f"rank {rank} made the unsupported PMI request {name!r}")
        return None

    def _init(self, rank: int, version: bytes) -> bytes | None:
        if version != b"1":
            self._roll.fail(rank, f"rank {rank} needs a PMI version other than 1: use mpiexec")
            return None
        self._roll.initialised(rank)
        self._new_program = True
        return b"cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0"

    def _abort(self, rank: int, code: bytes) -> bytes | None:
        is_number = code.removeprefix(b"-").isdigit() and len(code) < 12
        self._roll.aborted(rank, int(code) if is_number else 1)
        return None

    def _put(self, key: bytes, value: bytes) -> bytes:
        entry = b"%s %s\n" % (key, value)
        if len(self._unshared) + len(entry) > MAX_GATHER_BYTES:
            return b"cmd=put_result rc=-1 msg=store_full"
        self._unshared += entry
        return b"cmd=put_result rc=0 msg=success"

    def _get(self, key: bytes) -> bytes:
        value = process_mapping(self._world.ranks) if key == _MAPPING_KEY else self._store.get(key)
        if value is None:
            return b"cmd=get_result rc=-1 msg=key_not_found value=unknown"
        return b"cmd=get_result rc=0 msg=success value=" + value

    def _enter_barrier(self, rank: int) -> None:
        self._waiting.add(rank)
        if len(self._waiting) == len(self._world.local_ranks):
            entries = bytes(self._unshared)
            self._waiting.clear()
            self._unshared.clear()
            self._exchange(entries, self._leave_barrier)

    def _leave_barrier(self, parts: list[bytes]) -> None:
        if self._new_program:  # Only now is it certain that no rank still reads the last one's.
            self._new_program = False
            self._store.clear()
        self._store.update(entry.partition(b" ")[::2] for entry in b"".join(parts).splitlines())
        for rank in self._world.local_ranks:
            self._answer(rank, b"cmd=barrier_out")


def process_mapping(ranks: list[list[int]]) -> bytes | None:
    """Which ranks share a node, as blocks of (first node, nodes, ranks on each).

    MPICH repeats the blocks until every rank is placed. If they do not fit in a value there is
    no mapping, and it compares host names instead.
    """
    node_of = {rank: node for node, local in enumerate(ranks) for rank in local}
    nodes = [node_of[rank] for rank in range(len(node_of))]
    blocks: list[list[int]] = []
    for node, run in groupby(_shortest_period(nodes)):
        length = len(list(run))
        if blocks and blocks[-1][0] + blocks[-1][1] == node and blocks[-1][2] == length:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, length])
    mapping = b"(vector,%s)" % b",".join(b"(%d,%d,%d)" % tuple(block) for block in blocks)
    # The answer's other words must fit in MPICH's line buffer too, which is no longer than a value.
    return mapping if len(mapping) < _MAX_VALUE_BYTES - 64 else None


def _shortest_period(nodes: list[int]) -> list[int]:
    """One round of a cyclic or plane layout, or the whole of any other."""
    for length in range(1, len(nodes)):
        if nodes[length] == nodes[0] != nodes[length - 1]:
            return nodes[:length] if nodes[length:] == nodes[:-length] else nodes
    return nodes
