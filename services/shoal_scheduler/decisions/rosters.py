"""The lanes that hold a job. There may be one for every job, so a set of them would hold up a turn
each time that it grew, and so would a copy for each pass."""

from collections.abc import Iterator

from shoal_scheduler.decisions.lanes import Lane


class Roster:
    def __init__(self) -> None:
        self.lanes: list[Lane] = []

    def add(self, lane: Lane) -> None:
        lane.listed_at = len(self.lanes)
        self.lanes.append(lane)

    def remove(self, lane: Lane) -> None:
        """The last takes its place, so a lane only ever moves towards the start."""
        if (last := self.lanes.pop()) is not lane:
            self.lanes[lane.listed_at], last.listed_at = last, lane.listed_at


class Round:
    """A visit to every lane, from the end of a roster that may change meanwhile. None that stays
    is missed, and some may come twice."""

    def __init__(self, roster: Roster) -> None:
        self._lanes, self._left = roster.lanes, len(roster.lanes)
        self._added: list[Lane] = []

    def __bool__(self) -> bool:
        return bool(self._added or (self._left and self._lanes))

    def __iter__(self) -> Iterator[Lane]:
        """Those that are left."""
        return iter(self._added + self._lanes[: self._left])

    def add(self, lane: Lane) -> None:
        self._added.append(lane)

    def pop(self) -> Lane:
        if self._added:
            return self._added.pop()
        self._left = min(self._left, len(self._lanes)) - 1
        return self._lanes[self._left]

    def clear(self) -> None:
        self._left, self._added = 0, []
