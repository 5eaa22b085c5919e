"""A supervisor's event loop. Not asyncio, whose bulk every fork would have to copy."""

import select
import time
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

Callback = Callable[[], object]

_LONGEST_WAIT_S = 3600
_TROUBLE = select.POLLHUP | select.POLLERR | select.POLLNVAL


class Reactor:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Callback]] = []
        self._tickets = count()

    def on_readable(self, descriptor: int, callback: Callback | None) -> None:
        """None stops watching, as must be done before a descriptor is closed."""
        self._watch(self._readers, descriptor, callback)

    def on_writable(self, descriptor: int, callback: Callback | None) -> None:
        self._watch(self._writers, descriptor, callback)

    def _watch(
        self, table: dict[int, Callback], descriptor: int, callback: Callback | None
    ) -> None:
        if callback:
            table[descriptor] = callback
        elif not table.pop(descriptor, None):
            return
        reading, writing = descriptor in self._readers, descriptor in self._writers
        if reading or writing:
            self._poll.register(descriptor, reading * select.POLLIN | writing * select.POLLOUT)
        else:
            self._poll.unregister(descriptor)

    def after(self, delay_s: float, callback: Callback) -> None:
        heappush(self._timers, (time.monotonic() + delay_s, next(self._tickets), callback))

    def cancel_timers(self) -> None:
        self._timers.clear()

    def turn(self, due: float | None = None) -> None:
        """Waits for something to happen, or until the monotonic time `due`, and handles it."""
        now = time.monotonic()
        until = min(due or now + _LONGEST_WAIT_S, now + _LONGEST_WAIT_S)
        until = min(until, self._timers[0][0]) if self._timers else until
        for descriptor, events in self._poll.poll(max(until - now, 0) * 1000):
            if events & (select.POLLIN | _TROUBLE) and (reader := self._readers.get(descriptor)):
                reader()
            if events & (select.POLLOUT | _TROUBLE) and (writer := self._writers.get(descriptor)):
                writer()
        while self._timers and self._timers[0][0] <= time.monotonic():
            heappop(self._timers)[2]()
