"""The bookings that an overtaken pass does not have, because a later pass has changed them."""

from collections import Counter
from math import inf

from shoal_placement import Slice, booked_nodes, booked_start
from shoal_scheduler.decisions.lanes import Lane
from shoal_scheduler.decisions.ordering import Entry
from shoal_scheduler.decisions.quotas import Bound


class Rebookings:
    def __init__(self) -> None:
        # When the first of them begins, on each node and of each stock.
        self._nodes: dict[int, float] = {}
        self._stocks: dict[int, float] = {}
        self._unplanned: set[Bound] = set()
        self.wanted: Counter[int] = Counter()  # Of each stock, by all of them.

    def note(self, entry: Entry) -> None:
        if not entry.is_queued:
            return
        self._unplanned.update(bound for bound in entry.lane.unplanned if bound.is_on_minutes)
        for booking in entry.bookings:
            start = booked_start(booking)
            for node in booked_nodes(booking):
                self._nodes[node] = min(self._nodes.get(node, inf), start)
            for stock, wanted, _ in entry.lane.booked_stocks:
                self._stocks[stock] = min(self._stocks.get(stock, inf), start)
                self.wanted[stock] += wanted

    def might_meet(self, lane: Lane, slices: list[Slice], scarce: set[int], until: int) -> bool:
        """A job that starts now, on its nodes, its scarce stocks or its limits on minutes."""
        return (
            any(self._nodes.get(part.node, inf) < until for part in slices)
            or any(self._stocks.get(stock, inf) < until for stock in scarce)
            or not self._unplanned.isdisjoint(lane.unplanned)
        )
