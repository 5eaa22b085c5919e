"""The processes that supervise steps. A job's supervisor forks them, and keeps some warm."""

import gc
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec

from shoal_agent import parcels, spool
from shoal_agent.children import Children
from shoal_agent.duty import fork_supervisor
from shoal_agent.step_duty import StepDuty, StepOrder
from shoal_agent.wire import encode

_KEPT_IDLE = 2
_decode = msgspec.msgpack.Decoder(StepOrder).decode


class StepSupervisors:
    """Each is known by the socket on which it takes orders, and exits when that is closed."""

    def __init__(self) -> None:
        self._idle: list[socket.socket] = []

    def engage(self, order: StepOrder, enclosed: Sequence[socket.socket]) -> socket.socket:
        """Enclosed are the step's listener, and its lines to this process and to its forker."""
        parcel = encode(order), [each.fileno() for each in enclosed]
        while True:
            is_new = not self._idle
            supervisor = _fork() if is_new else self._idle.pop()
            try:
                parcels.send(supervisor, *parcel)
            except EOFError:
                supervisor.close()
                if is_new:
                    raise ProcessLookupError(0, "it was killed at once") from None
            else:
                return supervisor

    def release(self, supervisor: socket.socket) -> None:
        if len(self._idle) < _KEPT_IDLE:
            self._idle.append(supervisor)
        else:
            supervisor.close()


def _fork() -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        fork_supervisor(partial(_take_orders, theirs), theirs)
    return ours


def _take_orders(orders: socket.socket) -> None:
    scribe = spool.Scribe()
    while True:
        body, descriptors = parcels.receive(orders)
        order, (listener, parent, line) = (
            _decode(body),
            (socket.socket(fileno=d) for d in descriptors),
        )
        children = Children(line, order.forker)
        with listener, parent:
            StepDuty(order, children, scribe, listener, parent).run()
            with suppress(OSError):
                os.unlink(listener.getsockname())
        children.dismiss_forker()
        gc.collect()  # A step's parts refer to each other, and may hold megabytes of unread output.
