"""One pass over the queue: each job in turn starts, or is booked a later start in the plan.

A job starts only where it gets in the way of no booking. Booking is put off until some job behind
could use what is free, and the pass ends when none is left that could.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import reduce
from math import inf
from operator import or_
from typing import NamedTuple

from shoal_placement import Plan, Slice
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.queueing import Entry, Lane, Queue, lacks_licences
from shoal_scheduler.decisions.quotas import Bound
from shoal_state import Job
from shoal_syntax import hostlist

_BOOKED_AT_ONCE = 16
_JOBS_WITH_NODES = 1000  # Those further back get a time alone.
# Costs, in about microseconds. Decisions read no clock.
_SLICE, _PER_ENTRY, _PER_SEARCH, _NODES_PER_UNIT = 3000, 2, 4, 25


class Start(NamedTuple):
    job: Job
    partition: str
    slices: list[Slice]  # Empty if the job's array is at its throttle.
    minutes: int
    priority: int


def passes_limit(books: Books, lane: Lane, slices: list[Slice], minutes: int) -> bool:
    """A job may be given more than it asked for. If that passes a limit, its lane waits a while."""
    if not (subject := lane.kind.subject):
        return False
    tres = books.inventory.tres_of(slices, subject.partition)
    if bound := books.quotas.against_starting(subject, tres, minutes, books.now):
        lane.obstacle, lane.passed, lane.is_parked = bound.code, bound, True
    return bound is not None


class Pass:
    def __init__(self, books: Books, queue: Queue, plan: Plan, *, to_the_end: bool = False) -> None:
        """`to_the_end` books every job, for estimates."""
        self._books, self._queue, self.plan = books, queue, plan
        self.to_the_end, self.began_at = to_the_end, books.now
        self.estimates: dict[int, tuple[int, str]] = {}
        self._backfills = books.state.config.scheduler_type == "sched/backfill"
        self._unfenced = ~books.promised  # Without backfill, each job that waits fences more.
        self._hopeful: dict[Lane, int] = {}  # Lanes that may have room, and their jobs to come.
        self._too_long: dict[Lane, int] = {}
        self._not_before: dict[tuple[Lane, int], int] = {}
        self._unbooked: list[Entry] = []
        self._set_aside: dict[Bound, float] = {}
        self._cost, self._pause_at = 0, _SLICE
        plan.reset()
        self.steps = self._run()  # Each is a job that the caller must start, or None for a pause.

    def _is_time_to_pause(self) -> bool:
        if is_time := self._cost > self._pause_at:
            self._pause_at = self._cost + _SLICE
        return is_time

    def _run(self) -> Iterator[Start | None]:
        books, hopeful, lanes = self._books, self._hopeful, self._queue.lanes()
        for lane in lanes:
            if lane.full_in != books.epoch and not lane.obstacle:
                if self._has_room(lane):
                    hopeful[lane] = len(lane.jobs)
                if self._is_time_to_pause():
                    yield None
        if not (hopeful or self.to_the_end):
            return
        partitions = self._queue.partitions if self.to_the_end else self._rivals(lanes)
        restarted: dict[int, Entry] = {}  # Entries that were made for what is left of an array.
        for ranked in self._queue.in_order(partitions):
            if not (entry := ranked[-1]).places or id(entry) in restarted:
                continue
            self._cost += _PER_ENTRY
            if entry.lane in hopeful:
                yield from self._try(entry, -ranked[1], restarted)
            else:
                self._leave(entry)
            if not (hopeful or self.to_the_end):
                return
            if self.to_the_end and len(self._unbooked) >= _BOOKED_AT_ONCE:
                self.book()
            if self._is_time_to_pause():
                yield None
        if self.to_the_end:
            self.book()

    def _rivals(self, lanes: list[Lane]) -> list[str]:
        """The partitions whose jobs could matter to a hopeful one, by nodes or by licences."""
        waiting = self._queue.partitions
        if len(waiting) == 1 or any(lane.kind.shape.resources.licenses for lane in lanes):
            return waiting
        nodes_in, reach = self._books.inventory.nodes_in, 0
        found = {lane.kind.shape.partition for lane in self._hopeful}
        while (wider := reduce(or_, map(nodes_in.__getitem__, found))) != reach:
            reach = wider
            found |= {name for name in waiting if nodes_in[name] & reach}
        return [name for name in waiting if name in found]

    def _has_room(self, lane: Lane) -> bool:
        """If nobody were in front."""
        books = self._books
        found = lane.shortest and self._search(books.holdings.plan, lane, min(lane.shortest))
        lane.full_in = -1 if found else books.epoch
        return bool(found)

    def _search(self, plan: Plan, lane: Lane, seconds: int) -> bool:
        books, now = self._books, int(self._books.now)
        seconds = int(min(seconds, max(lane.closes_at - now, 1)))
        plan.use_only(books.available & self._unfenced)
        work = plan.outcome.work
        found = any(plan.now(books.load, wish, now, seconds) for wish in lane.wishes)
        self._cost += _PER_SEARCH + (plan.outcome.work - work) // _NODES_PER_UNIT
        return found

    def longest(self, lane: Lane, least: int, most: int) -> int:
        """The most minutes for which such a job could start now, or 0 if not even the least."""
        if self._search(self.plan, lane, 60 * most):
            return most
        if least == most or not self._search(self.plan, lane, 60 * least):
            return 0
        options = range(least, most)
        too_many = bisect_left(
            options, True, key=lambda m: not self._search(self.plan, lane, 60 * m)
        )
        self._search(self.plan, lane, 60 * options[too_many - 1])
        return options[too_many - 1]

    def _try(
        self, entry: Entry, priority: int, restarted: dict[int, Entry]
    ) -> Iterator[Start | None]:
        books, lane, hopeful = self._books, entry.lane, self._hopeful
        while entry.least_seconds < self._too_long.get(lane, inf):
            if self._unbooked and self._backfills:
                if lane.full_in == books.epoch or not self._has_room(lane):
                    hopeful.pop(lane)
                    self._leave(entry)
                    return
                while self._unbooked:
                    self.book(_BOOKED_AT_ONCE)
                    if self._is_time_to_pause():
                        yield None
            if not entry.places:
                break
            if not (start := self._start(entry, priority)):
                self._too_long[lane] = entry.least_seconds
                break
            yield start
            # What is left of an array has a new entry.
            if not (rest := [e for e in self._queue.entries_of(entry.job) if e.lane is lane]):
                break
            entry = restarted[id(rest[0])] = rest[0]
        hopeful[lane] -= 1
        if not hopeful[lane] or self._too_long.get(lane, inf) <= min(lane.shortest, default=0):
            del hopeful[lane]
        if entry.places:
            self._leave(entry)

    def _start(self, entry: Entry, priority: int) -> Start | None:
        books, lane = self._books, entry.lane
        job, partition = books.state.jobs[entry.job], lane.kind.shape.partition
        if books.state.is_throttled(job):
            return Start(job, partition, [], 0, priority)
        if lacks_licences(books, lane.kind.shape):  # The plan has an overdue job's as free.
            return None
        if not (minutes := self.longest(lane, entry.least_seconds // 60, entry.seconds // 60)):
            return None
        slices = self.plan.found()
        if passes_limit(books, lane, slices, minutes):
            return None
        return Start(job, partition, slices, lane.within_reservation(minutes, books.now), priority)

    def _leave(self, entry: Entry) -> None:
        """It stays in the queue, and those behind must keep out of its way."""
        if entry.lane.is_parked:
            return
        self._unbooked.append(entry)
        if not self._backfills and not entry.lane.obstacle and entry.lane.nodes & self._unfenced:
            self._unfenced &= ~entry.lane.nodes
            for lane in [lane for lane in self._hopeful if not lane.nodes & self._unfenced]:
                del self._hopeful[lane]

    def book(self, most: int | None = None) -> None:
        entries, self._unbooked[:most] = self._unbooked[:most], []
        plan, estimates, work = self.plan, self.estimates, self.plan.outcome.work
        plan.use_only(self._books.available)
        for entry in entries:
            if entry.places and entry.job not in estimates and (start := self._book_one(entry)):
                shown = self.to_the_end and len(estimates) < _JOBS_WITH_NODES
                estimates[entry.job] = start, self._nodelist() if shown else ""
                for _ in range(1, entry.tasks):
                    if not self._book_one(entry):
                        break
        self._cost += (plan.outcome.work - work) // _NODES_PER_UNIT

    def _book_one(self, entry: Entry) -> int:
        lane, plan, key = entry.lane, self.plan, (entry.lane, entry.seconds)
        self._cost += _PER_SEARCH
        if lane.unplanned and not self._books.quotas.set_aside(
            self._set_aside, lane.unplanned, lane.tres, lane.kind.minutes, self._books.now
        ):
            return 0  # No room is kept for more than these limits let run.
        # A plan only fills, so a job cannot start before an identical one that came first.
        earliest = self._not_before.get(key) or int(self._books.now) + 1
        # The last wish is what it needs, without what it merely prefers.
        for wish in reversed(lane.wishes):
            if start := plan.later(wish, earliest, entry.seconds):
                if plan.outcome.earliest and len(lane.wishes) == 1:
                    self._not_before[key] = start
                return start
        return 0

    def _nodelist(self) -> str:
        names = (self._books.inventory.names[part.node] for part in self.plan.found())
        return hostlist.compress(sorted(names, key=hostlist.natural_order))

    def make_way_for(self, entries: list[Entry]) -> None:
        """Books these without trying to start them, so that `longest` answers for a job behind."""
        for entry in entries:
            self._leave(entry)
        if self._backfills:
            self.book()
