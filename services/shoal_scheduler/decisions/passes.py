"""One pass over the queue: each job in turn starts, or is booked a later start in the plan.

A job starts only where it gets in the way of no booking. Booking is put off until some job behind
could use what is free, and the pass ends when none is left that could.
"""

from bisect import bisect_left
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from shoal_placement import Plan, Slice
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.queueing import Entry, Lane, Queue, lacks_licences
from shoal_state import Job, metering
from shoal_syntax import hostlist

MAX_PLANNED_TASKS = 1000  # Of one array.
_JOBS_WITH_NODES = 1000  # Those further back get a time alone.
# Costs, in about microseconds. Decisions read no clock.
_SLICE, _PER_ENTRY, _PER_SEARCH, _NODES_PER_UNIT = 3000, 2, 4, 25


class Start(NamedTuple):
    job: Job
    partition: str
    slices: list[Slice]  # Empty if the job's array is at its throttle.
    minutes: int
    priority: int


class Pass:
    def __init__(self, books: Books, queue: Queue, plan: Plan, *, to_the_end: bool = False) -> None:
        """`to_the_end` books every job, for estimates."""
        self._books, self._queue, self.plan = books, queue, plan
        self.to_the_end, self.began_at = to_the_end, books.now
        self.estimates: dict[int, tuple[int, str]] = {}
        self._backfills = books.state.config.scheduler_type == "sched/backfill"
        self._unfenced = books.inventory.pool.everything  # Without backfill.
        self._hopeful: dict[Lane, int] = {}  # Lanes that may have room, and their jobs to come.
        self._too_long: dict[Lane, int] = {}
        self._not_before: dict[tuple[Lane, int], int] = {}
        self._unbooked: list[Entry] = []
        self._cost = self._pause_at = 0
        plan.reset()
        plan.use_only(books.available)
        self.steps = self._run()  # Each is a job that the caller must start, or None for a pause.

    def _is_time_to_pause(self) -> bool:
        spent = self._cost + self.plan.outcome.work // _NODES_PER_UNIT
        if is_time := spent > self._pause_at + _SLICE:
            self._pause_at = spent
        return bool(is_time)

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
        seen: set[int] = set()
        for _, minus_priority, _, _, _, _, entry in self._queue.in_order(partitions):
            lane = entry.lane
            if not entry.places or (key := entry.job << 64 | id(lane)) in seen:
                continue
            seen.add(key)
            self._cost += _PER_ENTRY
            if lane in hopeful:
                yield from self._try(entry, -minus_priority)
            else:
                self._leave(entry)
            if self.to_the_end:
                self.book()
            elif not hopeful:
                return
            if self._is_time_to_pause():
                yield None

    def _rivals(self, lanes: list[Lane]) -> list[str]:
        """The partitions whose jobs could matter to a hopeful one, by nodes or by licences."""
        waiting = self._queue.partitions
        if len(waiting) == 1 or any(lane.kind.shape.resources.licenses for lane in lanes):
            return waiting
        nodes_in, reach = self._books.inventory.nodes_in, 0
        found = {lane.kind.shape.partition for lane in self._hopeful}
        while (wider := _union(nodes_in[name] for name in found)) != reach:
            reach = wider
            found |= {name for name in waiting if nodes_in[name] & reach}
        return [name for name in waiting if name in found]

    def _has_room(self, lane: Lane) -> bool:
        """If nobody were in front."""
        books, base = self._books, self._books.plan
        work = base.outcome.work
        found = lane.shortest and self._search(base, lane, min(lane.shortest))
        self._cost += (base.outcome.work - work) // _NODES_PER_UNIT
        lane.full_in = -1 if found else books.epoch
        return bool(found)

    def _search(self, plan: Plan, lane: Lane, seconds: int) -> bool:
        books, now = self._books, int(self._books.now)
        self._cost += _PER_SEARCH
        seconds = int(min(seconds, max(lane.closes_at - now, 1)))
        plan.use_only(books.available & self._unfenced)
        return any(plan.now(books.load, wish, now, seconds) for wish in lane.wishes)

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

    def _try(self, entry: Entry, priority: int) -> Iterator[Start | None]:
        books, lane, hopeful = self._books, entry.lane, self._hopeful
        while entry.least_seconds < self._too_long.get(lane, inf):
            while self._unbooked and self._backfills:
                if lane.full_in == books.epoch or not self._has_room(lane):
                    hopeful.pop(lane)
                    self._leave(entry)
                    return
                while self._unbooked:
                    self.book(most=32)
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
            entry = rest[0]
        hopeful[lane] -= 1
        if not hopeful[lane] or self._too_long.get(lane, inf) <= min(lane.shortest, default=0):
            del hopeful[lane]
        if entry.places:
            self._leave(entry)

    def _start(self, entry: Entry, priority: int) -> Start | None:
        books, lane = self._books, entry.lane
        job, partition = books.state.jobs[entry.job], lane.kind.shape.partition
        if job.array_id and books.state.arrays[job.array_id].throttled:
            return Start(job, partition, [], 0, priority)
        if lacks_licences(books, lane.kind.shape):  # The plan has an overdue job's as free.
            return None
        if not (minutes := self.longest(lane, entry.least_seconds // 60, entry.seconds // 60)):
            return None
        slices = self.plan.found()
        if subject := lane.kind.subject:  # It may be given more than it asked for.
            shares = books.inventory.to_shares(slices, lambda _: ())
            tres = metering.given(shares, partition, books.state.config)
            if bound := books.quotas.against_starting(subject, tres, minutes, books.now):
                lane.tres, lane.obstacle = tres, bound.code
                return None
        minutes = int(min(minutes, max((lane.closes_at - books.now) / 60, 1)))
        return Start(job, partition, slices, minutes, priority)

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
        books, plan, estimates = self._books, self.plan, self.estimates
        plan.use_only(books.available)
        for entry in entries:
            if entry.job in estimates or not entry.places:
                continue
            job = books.state.jobs[entry.job]
            if start := self._book_one(entry):
                shown = self.to_the_end and len(estimates) < _JOBS_WITH_NODES
                estimates[entry.job] = start, self._nodelist() if shown else ""
            if start and job.tasks:
                array = books.state.arrays[job.array_id]
                room = array.throttle - array.running if array.throttle else MAX_PLANNED_TASKS
                for _ in range(min(len(job.tasks), room, MAX_PLANNED_TASKS) - 1):
                    self._book_one(entry)

    def _book_one(self, entry: Entry) -> int:
        lane, plan = entry.lane, self.plan
        self._cost += _PER_SEARCH
        # A plan only fills, so a job cannot start before an identical one that came first.
        earliest = self._not_before.get((lane, entry.seconds)) or int(self._books.now) + 1
        for wish in reversed(lane.wishes):  # Not held back by what it merely prefers.
            if start := plan.later(wish, earliest, entry.seconds):
                if plan.outcome.earliest and len(lane.wishes) == 1:
                    self._not_before[lane, entry.seconds] = start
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


def _union(sets: Iterator[int]) -> int:
    union = 0
    for each in sets:
        union |= each
    return union
