"""A task's loopback port, on which its MPI programs call. It serves the job's user alone."""

import socket
from collections.abc import Callable
from functools import partial

from shoal_agent.mpi import loopback
from shoal_agent.reactor import Reactor


class Port:
    def __init__(
        self,
        reactor: Reactor,
        uid: int,
        on_call: Callable[[socket.socket, bytes], None],
        on_error: Callable[[OSError], None],
    ) -> None:
        """`on_call` takes over a connection, and is shown its first byte, which is left unread."""
        self._reactor, self._uid = reactor, uid
        self._on_call, self._on_error = on_call, on_error
        self._listener = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind((loopback.ADDRESS, 0))
        self._listener.listen()
        self.address = f"{loopback.ADDRESS}:{self._listener.getsockname()[1]}"
        self._held: set[socket.socket] = set()
        self._hold(self._listener, self._accept)

    def close(self) -> None:
        for held in list(self._held):
            self._release(held).close()

    def _accept(self) -> None:
        try:
            connection = self._listener.accept()[0]
            if loopback.peer_uid(connection) == self._uid:
                self._hold(connection, partial(self._hand_over, connection))
            else:
                connection.close()
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except OSError as error:
            self.close()
            self._on_error(error)

    def _hand_over(self, connection: socket.socket) -> None:
        try:
            first = connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except ConnectionError:
            first = b""
        self._release(connection)
        if first:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._on_call(connection, first)
        else:
            connection.close()

    def _hold(self, held: socket.socket, on_readable: Callable[[], None]) -> None:
        self._held.add(held)
        self._reactor.on_readable(held.fileno(), on_readable)

    def _release(self, held: socket.socket) -> socket.socket:
        self._held.remove(held)
        self._reactor.on_readable(held.fileno(), None)
        return held
