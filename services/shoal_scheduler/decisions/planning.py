"""When passes run. A long one is spread over turns, while fresh ones serve the front of the queue."""

from collections.abc import Callable, Iterator
from heapq import merge
from itertools import islice

from shoal_messages.jobs import Reason
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.passes import Pass, Start
from shoal_scheduler.decisions.queueing import Entry, Queue

STARTS_PER_TURN = 500  # Then requests get a turn.
_FRONT = 32  # So many jobs of a partition are looked at for who is first in line.


class Planner:
    def __init__(self, books: Books) -> None:
        self._books = books
        self.queue = Queue(books)
        self.stale = True  # The queue has changed since the last pass began.
        self.estimates: dict[int, tuple[int, str]] = {}
        self._epoch = books.epoch
        self._long: Pass | None = None
        self._owed = self._wants_estimates = self._estimates_hold = False
        self._estimated_at = 0.0
        self._first_in_line: dict[int, Reason] = {}

    @property
    def has_work(self) -> bool:
        return self.stale or self._owed or self._long is not None

    def has_estimates(self, as_of: float) -> bool:
        """If not, they are worked out over the next turns."""
        unchanged = self._estimates_hold and not self.stale and self._epoch == self._books.epoch
        if unchanged or self._estimated_at >= as_of:
            return True
        if not (self._long and self._long.to_the_end and self._long.began_at >= as_of):
            self._wants_estimates = self._owed = True
        return False

    def work(self, start: Callable[[Start], None]) -> bool:
        """One turn's share. Returns whether there was any."""
        books, old = self._books, self._long
        changed = self.stale or self._epoch != books.epoch
        if not (changed or self.has_work):
            return False
        if changed or (self._owed and not old):
            self.stale, self._epoch, self._estimates_hold = False, books.epoch, False
            plan = next(each for each in books.branches if not old or each is not old.plan)
            fresh = Pass(books, self.queue, plan, to_the_end=self._wants_estimates and not old)
            self._wants_estimates &= not fresh.to_the_end
            if self._drive(fresh, start):
                self._owed = self._wants_estimates
                self._long = old = old if old and old.to_the_end else None
                self._estimates_hold = fresh.to_the_end
            else:
                self._long, self._owed = old or fresh, bool(old)
        if old and self._drive(old, start):
            self._long = None
        return True

    def _drive(self, current: Pass, start: Callable[[Start], None]) -> bool:
        """Whether it has come to its end."""
        for count, step in enumerate(current.steps, 1):
            if step:
                self._books.begin()
                start(step)
            if not step or count == STARTS_PER_TURN:
                return False
        if current.to_the_end:
            self.estimates, self._estimated_at = current.estimates, current.began_at
        return True

    def front(self) -> Iterator[Entry]:
        """The first few of each partition's jobs that wait for nothing but nodes, in order."""
        free = {lane.kind.shape.partition for lane in self.queue.lanes() if not lane.obstacle}
        firsts = (
            islice(
                (
                    r
                    for r in islice(self.queue.in_order([name]), 64 * _FRONT)
                    if not r[-1].lane.obstacle
                ),
                _FRONT,
            )
            for name in sorted(free)
        )
        return (ranked[-1] for ranked in merge(*firsts))

    def take_reasons(self) -> Iterator[tuple[int, str]]:
        queue, before = self.queue, self._first_in_line
        self._first_in_line = self._find_first_in_line()
        unexplained, queue.unexplained = queue.unexplained, set()
        for lane in queue.lanes():
            if lane.obstacle != lane.told:
                lane.told = lane.obstacle
                unexplained |= lane.jobs
        for job_id in unexplained | before.keys() | self._first_in_line.keys():
            if obstacles := [entry.lane.obstacle for entry in queue.entries_of(job_id)]:
                first = self._first_in_line.get(job_id)
                yield job_id, first or (all(obstacles) and obstacles[0]) or Reason.PRIORITY

    def _find_first_in_line(self) -> dict[int, Reason]:
        """Those with nobody in front on any of their nodes."""
        books, found, wanted = self._books, {}, 0
        everything = 0
        for lane in self.queue.lanes():
            everything |= 0 if lane.obstacle else lane.nodes & books.available
        for entry in self.front():
            lane = entry.lane
            if not lane.nodes & wanted:
                reserved = books.state.register.reservations.get(lane.kind.reservation)
                is_early = reserved and reserved.start > books.now
                found[entry.job] = Reason.RESERVATION if is_early else Reason.RESOURCES
            wanted |= lane.nodes & books.available
            if wanted == everything:
                break
        return found
