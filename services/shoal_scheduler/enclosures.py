"""The payloads of recent requests, passed on unread with their orders. Never stored."""

from collections.abc import Iterable, Iterator

from cachetools import TTLCache

from shoal_messages.orders import Orders
from shoal_messages.requests import Enclosure

_KEPT_BYTES, _KEPT_S = 8 << 20, 60
_TURN_BYTES = 4 << 20  # Beyond that, as for a wide step, nodes ask for theirs.


class Enclosures:
    def __init__(self) -> None:
        self._kept = TTLCache[str, bytes](_KEPT_BYTES, _KEPT_S, getsizeof=len)
        self.forget_old = self._kept.expire

    def keep(self, enclosure: Enclosure) -> None:
        self._kept[enclosure.key] = enclosure.payload

    def added_to(self, turn: Iterable[tuple[str, Orders]]) -> Iterator[tuple[str, Orders]]:
        room = _TURN_BYTES
        for session, orders in turn:
            for key in set(_wanted(orders)):
                if 0 < len(payload := self._kept.get(key, b"")) <= room:
                    orders.payloads[key] = payload
                    room -= len(payload)
            yield session, orders


def _wanted(orders: Orders) -> Iterator[str]:
    for job in orders.assignments:
        if job.script and not job.control.stop:
            yield job.script.key
    for step in orders.steps:
        if not step.control.stop:
            yield step.spec.channel
