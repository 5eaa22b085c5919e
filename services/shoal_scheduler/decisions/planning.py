"""When passes run. A long one is spread over turns, while fresh ones serve the queue's front."""

from collections.abc import Callable, Iterator
from functools import reduce
from heapq import merge
from itertools import islice
from operator import or_

from shoal_messages.jobs import Reason
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.passes import Pass, Start
from shoal_scheduler.decisions.queueing import Entry, Lane, Queue, Ranked

STARTS_PER_TURN = 500  # Then requests get a turn.
_FRONT = 32  # So many jobs of a partition are looked at for who is first in line.
_SKIPPED_FOR_FRONT = 2000


class Planner:
    def __init__(self, books: Books) -> None:
        self._books = books
        self.queue = Queue(books)
        self.stale = True  # The queue has changed since the last pass began.
        self.estimates: dict[int, tuple[int, str]] = {}
        self._epoch = books.epoch
        self._long: Pass | None = None
        self._owed = self._wants_estimates = False
        self._estimated_last = False  # The latest pass to begin was one for estimates.
        self._estimated_at = 0.0
        self._first_in_line: dict[int, Reason] = {}

    @property
    def _has_changed(self) -> bool:
        return self.stale or self._epoch != self._books.epoch

    @property
    def has_work(self) -> bool:
        return self._has_changed or self._owed or self._long is not None

    def has_estimates(self, as_of: float) -> bool:
        """If not, they are worked out over the next turns."""
        under_way = self._long if self._long and self._long.to_the_end else None
        is_current = self._estimated_last and not self._has_changed
        if self._estimated_at > as_of or (is_current and not under_way):
            return True
        if not (under_way and (is_current or under_way.began_at > as_of)):
            self._wants_estimates = self._owed = True
        return False

    def work(self, start: Callable[[Start], None]) -> None:
        """One turn's share."""
        books, old = self._books, self._long
        if self._has_changed or (self._owed and not old):
            self.stale, self._epoch = False, books.epoch
            plan = next(each for each in books.holdings.branches if not old or each is not old.plan)
            fresh = Pass(books, self.queue, plan, to_the_end=self._wants_estimates and not old)
            self._estimated_last = fresh.to_the_end
            self._wants_estimates &= not fresh.to_the_end
            if self._drive(fresh, start):
                self._owed = self._wants_estimates
                self._long = old = old if old and old.to_the_end else None
            else:
                self._long, self._owed = old or fresh, bool(old)
        if old and self._drive(old, start):
            self._long = None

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

    def front(self) -> Iterator[Ranked]:
        """The first few of each partition's jobs that wait for nothing but nodes, in order."""

        def first_of(partition: str) -> Iterator[Ranked]:
            ranked = islice(self.queue.in_order([partition]), _SKIPPED_FOR_FRONT)
            return islice((each for each in ranked if not each[-1].lane.obstacle), _FRONT)

        free = {lane.kind.shape.partition for lane in self.queue.lanes() if not lane.obstacle}
        return merge(*map(first_of, free))

    def take_reasons(self) -> Iterator[tuple[int, str]]:
        queue, before, lanes = self.queue, self._first_in_line, self.queue.lanes()
        self._first_in_line = dict(self._find_first_in_line(lanes))
        unexplained, queue.unexplained = queue.unexplained, set()
        for lane in lanes:
            if lane.obstacle != lane.told:
                lane.told = lane.obstacle
                unexplained |= lane.jobs
        for job_id in unexplained.union(before, self._first_in_line):
            obstacles = [entry.lane.obstacle for entry in queue.entries_of(job_id)]
            if job_id in self._first_in_line:
                yield job_id, self._first_in_line[job_id]
            elif obstacles:
                yield job_id, obstacles[0] if all(obstacles) else Reason.PRIORITY

    def _what_it_lacks(self, entry: Entry) -> Reason:
        usable = entry.unreserved(self._books.now) & self._books.available
        return Reason.RESOURCES if usable else Reason.NODES_UNAVAILABLE

    def _find_first_in_line(self, lanes: list[Lane]) -> Iterator[tuple[int, Reason]]:
        """Those with nobody in front on any of their nodes."""
        available, wanted = self._books.available, 0
        everything = available & reduce(or_, (lane.nodes for lane in lanes if not lane.obstacle), 0)
        for *_, entry in self.front() if everything else ():
            if not entry.lane.nodes & wanted:
                yield entry.job, self._what_it_lacks(entry)
            if (wanted := wanted | (entry.lane.nodes & available)) == everything:
                break
