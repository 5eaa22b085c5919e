"""The process that hosts libpmix's server for one program on one node, as the job's user.

Its standard input is a socket to the supervisor, which hands over each rank's connection once it
knows whose it is. The host relays those to libpmix's own port, and shuts everyone else out of it.
Its last line of output is what the user is told if it fails.
"""

import os
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from shoal_agent import descriptors
from shoal_agent.mpi import attributes, libpmix, loopback, messages

_CHUNK_BYTES = 1 << 16
_LIBRARY_SETTINGS = {
    "PMIX_MCA_gds": "hash",  # The one store that every release of the client can read.
    "PMIX_MCA_psec": "native",
    "HWLOC_COMPONENTS": "no_os,stop",  # Nothing here uses the topology, which is slow to find.
    "HWLOC_PLUGINS_PATH": "",
}


class _Supervisor:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=0)
        self._sending = threading.Lock()
        self.enclosures: deque[int] = deque()

    def send(self, message: messages.FromHost) -> None:
        with self._sending:
            self._socket.sendall(msgspec.json.encode(message) + b"\n")

    def listen(self) -> Iterator[messages.ToHost]:
        decoder, partial = msgspec.json.Decoder(messages.ToHost), bytearray()
        while True:
            data, descriptors, *_ = socket.recv_fds(self._socket, _CHUNK_BYTES, 1)
            if not data:
                return
            self.enclosures += descriptors
            partial += data
            if b"\n" in data:
                *lines, partial = partial.split(b"\n")
                yield from map(decoder.decode, lines)


class _Host:
    def __init__(self, supervisor: _Supervisor, setup: messages.Setup) -> None:
        world, folder = setup.world, setup.folder
        self._supervisor = supervisor
        self._fences: deque[Callable[[bytes], None]] = deque()
        os.makedirs(f"{folder}/job")
        os.environ.update(_LIBRARY_SETTINGS)
        self._server = libpmix.Server(setup.library, attributes.of_server(world, folder), self)
        self._key = os.urandom(32)
        self._port = _lock_port(self._key)  # Before there is any rank that a stranger could be.
        job, ids = attributes.of_job(world, folder), (os.getuid(), os.getgid())
        self._server.register(world.namespace, job, world.size, world.local_ranks, *ids)

    def obey(self, message: messages.ToHost) -> None:
        match message:
            case messages.Join(rank):
                self._relay(rank, socket.socket(fileno=self._supervisor.enclosures.popleft()))
            case messages.Fenced(data):
                self._fences.popleft()(data)

    def finalised(self, rank: int) -> None:
        self._supervisor.send(messages.Finalised(rank))

    def aborted(self, rank: int, code: int) -> None:
        self._supervisor.send(messages.Aborted(rank, code))

    def fence(self, data: bytes, done: Callable[[bytes], None]) -> None:
        self._fences.append(done)
        self._supervisor.send(messages.Fence(data))

    def _relay(self, rank: int, client: socket.socket) -> None:
        server = socket.socket()
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        loopback.require_key(server, self._key)
        server.connect((loopback.ADDRESS, self._port))

        def carry_requests() -> None:
            _copy(client, server)
            self._supervisor.send(messages.Disconnected(rank))

        threading.Thread(target=carry_requests).start()
        threading.Thread(target=_copy, args=(server, client)).start()


def _lock_port(key: bytes) -> int:
    """Closes the port that libpmix has just opened to all who lack the key, and returns it."""
    with _find_listener() as listener:
        try:
            loopback.require_key(listener, key)
        except OSError as error:
            cause = f"cannot keep other users off its port with TCP_MD5SIG: {error.strerror}"
            raise libpmix.PmixError(cause) from None
        port: int = listener.getsockname()[1]
    if loopback.has_connections(port):
        raise libpmix.PmixError("a stranger connected to its port as it started")
    return port


def _find_listener() -> socket.socket:
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError), socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as one:
            if one.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                return one.dup()
    raise libpmix.PmixError("libpmix opened no port")


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK_BYTES):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def main() -> None:
    descriptors.raise_file_limit()  # Each rank takes three.
    try:
        supervisor = _Supervisor()
        orders = supervisor.listen()
        setup = next(orders)
        assert isinstance(setup, messages.Setup)
        host = _Host(supervisor, setup)
        for message in orders:
            host.obey(message)
    except libpmix.PmixError as error:
        print(error, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # Without waiting for threads. The supervisor reads the output, not the status.


if __name__ == "__main__":
    main()
