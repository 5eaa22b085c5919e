"""One pass over the queue: each job in turn starts, or is booked a later start in the plan.

A job starts only where it gets in the way of no booking. Booking is put off until some job behind
could use what is free, and the pass ends when none is left that could.

A pass that events have overtaken goes on as if they had not happened: it books the jobs that have
left the queue since, and passes over those that have joined it.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from heapq import heappop, heappush
from itertools import chain
from math import inf
from operator import or_
from typing import NamedTuple

from shoal_placement import Plan, Slice, booked_nodes, booked_start
from shoal_scheduler.decisions.bookings import ENDLESS_S, Bookings, as_estimate
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.estimates import Estimates
from shoal_scheduler.decisions.lanes import Lane, lacks_licences
from shoal_scheduler.decisions.ordering import Entry, Ranked
from shoal_scheduler.decisions.pacing import PER_ENTRY, PER_SHARE, PER_START, Pace
from shoal_scheduler.decisions.queueing import Queue
from shoal_scheduler.decisions.rebookings import Rebookings
from shoal_scheduler.decisions.rosters import Round
from shoal_scheduler.decisions.tables import Table
from shoal_state import Job

_BOOKED_AT_ONCE = 16
_WHILE_STARTING = 2  # So many more turns' work, to share out the turn's append.
_LANES_SCANNED = 5000  # With more, it would take too long to rule a partition out.
_JOBS_WITH_NODES = 1000  # Those further back get a time alone.


class Start(NamedTuple):
    job: Job
    partition: str
    slices: list[Slice]
    minutes: int
    priority: int


Steps = Iterator[Start | None]  # Each is a job that the caller must start, or None for a pause.


class Pass:
    def __init__(
        self,
        books: Books,
        queue: Queue,
        plan: Plan,
        pace: Pace,
        number: int,
        *,
        to_the_end: bool = False,
    ) -> None:
        """A later pass has a higher `number`, and one numbered 0 changes no job's booking.

        `to_the_end` books every job, for estimates.
        """
        self._books, self._queue, self.number = books, queue, number
        self.bookings = Bookings(books, plan, pace)
        self.to_the_end, self.order, self.began_at = to_the_end, queue.order, books.now
        self.books_eagerly = to_the_end
        # Once it has been overtaken: whether a start may go ahead.
        self.vet: Callable[[Pass, Entry, Start], bool] | None = None
        self.has_passed_over = False  # Some job that it has come to is left waiting.
        self.estimates = Estimates() if to_the_end else None
        # It has opened a gap: by a move, or by a start in one partition of a job booked in another.
        self.calls_for_another = False
        self._unseen, self._seen = Round(queue.roster), Table[Lane, bool]()
        self._hopeful: dict[Lane, int] = {}  # Lanes that may have room, and their jobs to come.
        self._too_long: dict[Lane, int] = {}
        self._partitions: list[str] = []
        self._reached: Ranked | None = None
        self._latecomers: list[Ranked] = []  # A heap.
        self._taken_aside: set[Entry] = set()  # The queue's own stream may bring these again.
        self._departed: set[Entry] = set()  # They have left the queue, but not by this pass.
        self._unbooked: deque[Entry] = deque()
        self._booked_elsewhere: dict[int, range] = {}  # Of jobs that have several partitions.
        self._owners: list[Entry] = []  # Of the plan's bookings.
        # The waiting jobs that have joined the queue since it began.
        self.newcomers: dict[Lane, set[Entry]] = defaultdict(set)
        self.rebookings = Rebookings()
        self.overrides: list[Rebookings] = []  # Those of the older passes that go on beside it.
        self._work = self._pause_at = pace.work
        self._has_started = False  # In this turn.

    def admit(self, entry: Entry) -> bool:
        """Takes in a job that has joined the queue, unless the pass has gone past its place."""
        ranked, is_ranked = self.order.rank(entry), self.order.knows(entry)
        is_to_come = self._reached is not None and ranked > self._reached
        if not (is_to_come and is_ranked and entry.group.partition in self._partitions):
            return False
        # Its licences or limits could be wanted in a partition that the pass has left out.
        if entry.lane.stocks and len(self._partitions) < len(self._queue.partitions):
            return False
        heappush(self._latecomers, ranked)
        self._taken_aside.add(entry)
        self._unseen.add(entry.lane)
        self._seen.part_for(hash(entry.lane)).pop(entry.lane, None)
        return True

    def note_departure(self, entry: Entry, *, is_own: bool) -> None:
        """`is_own` is for a job that this pass has started."""
        if alike := self.newcomers.get(entry.lane):
            alike.discard(entry)
            if not alike:
                del self.newcomers[entry.lane]
        if is_own:
            return
        self._departed.add(entry)
        if self._reached and entry not in self._taken_aside:
            ranked = self.order.rank(entry)
            if ranked > self._reached and entry.group.partition in self._partitions:
                heappush(self._latecomers, ranked)
                self._taken_aside.add(entry)

    def note_newcomer(self, entry: Entry) -> None:
        self._taken_aside.add(entry)
        self.newcomers[entry.lane].add(entry)
        if entry.bookings:
            self.rebookings.note(entry)

    def booked_before(self, entry: Entry) -> int:
        """How many of the plan's bookings are of jobs in front of this one."""
        rank = self.order.rank
        return bisect_left(self._owners, rank(entry), key=rank) if self.order.knows(entry) else 0

    def _pause(self) -> Iterator[None]:
        yield None
        self._pause_at, self._has_started = self.bookings.cost + self._work, False
        self._survey()

    def _survey(self) -> None:
        """Gives half of a turn's work to finding the lanes with room. The front has the rest.

        While every job starts it is enough to know of one, unless partitions are to be chosen.
        """
        bookings, until = self.bookings, self._pause_at - self._work / 2
        is_choosing = not self._partitions and len(self._queue.partitions) > 1
        wants_all = self.has_passed_over or is_choosing
        while bookings.cost < until and (wants_all or not self._hopeful) and self._unseen:
            bookings.cost += PER_ENTRY
            lane = self._unseen.pop()
            if self._look_at(lane) and not bookings.has_room(lane):
                del self._hopeful[lane]

    def _look_at(self, lane: Lane) -> bool:
        """Whether it is new to the pass, and hopeful as far as can be told without a search."""
        if lane in (seen := self._seen.part_for(hash(lane))):
            return False
        seen[lane] = True
        if not lane.jobs:
            return False
        self.bookings.cost += lane.judge(self._books)
        if is_hopeful := lane.full_in != self._books.epoch and not lane.obstacle:
            self._hopeful[lane] = len(lane.jobs)
        return is_hopeful

    def run(self) -> Steps:
        bookings, hopeful, unseen = self.bookings, self._hopeful, self._unseen
        self._survey()
        if not (hopeful or unseen or self.to_the_end):
            return
        self._partitions = self._queue.partitions if self.to_the_end else self._rivals()
        for ranked in self._in_order():
            self._reached, entry = ranked, ranked[-1]
            bookings.cost += PER_ENTRY
            self._look_at(entry.lane)
            if entry.lane in hopeful and entry.is_queued:
                yield from self._try(ranked)
            else:
                self._leave(entry)
            if not (self.to_the_end or hopeful or unseen):
                return
            if self.books_eagerly and len(self._unbooked) >= _BOOKED_AT_ONCE:
                yield from self._book()
            if bookings.cost > self._pause_at:
                yield from self._pause()
        self._reached = None  # It can admit no more.
        if self.to_the_end:
            yield from self._book()

    def _in_order(self) -> Iterator[Ranked]:
        late, aside = self._latecomers, self._taken_aside
        for ranked in self._queue.in_order(self._partitions, self.bookings.charge):
            while late and late[0] < ranked:
                yield heappop(late)
            if ranked[-1] not in aside:
                yield ranked
        while late:
            yield heappop(late)

    def _rivals(self) -> list[str]:
        """The partitions whose jobs could matter to a hopeful one, by nodes, licences or limits."""
        waiting, lanes = self._queue.partitions, self._queue.roster.lanes
        if len(waiting) == 1 or len(lanes) > _LANES_SCANNED:
            return waiting
        if any(lane.stocks or lane.unplanned for lane in lanes):
            return waiting
        nodes_in, reach = self._books.inventory.nodes_in, 0
        found = {lane.kind.shape.partition for lane in chain(self._hopeful, self._unseen)}
        while (wider := reduce(or_, map(nodes_in.__getitem__, found))) != reach:
            reach = wider
            found |= {name for name in waiting if nodes_in[name] & reach}
        return [name for name in waiting if name in found]

    def _try(self, ranked: Ranked) -> Steps:
        bookings, hopeful = self.bookings, self._hopeful
        entry, lane = ranked[-1], ranked[-1].lane
        while entry.least_seconds < self._too_long.get(lane, inf):
            if self._unbooked and bookings.backfills:
                if not bookings.has_room(lane):
                    hopeful.pop(lane, None)
                    break
                yield from self._book()
            if not entry.is_queued:
                break
            start = self._start(entry, ranked[1])
            if not start and self._make_way(entry):
                start = self._start(entry, ranked[1])
                self.calls_for_another |= bool(start)
            if not start or (self.vet and not self.vet(self, entry, start)):
                self._too_long[lane] = entry.least_seconds
                break
            self.calls_for_another |= entry.job in self._booked_elsewhere
            bookings.note_start(lane, start.minutes)
            bookings.cost += PER_START + PER_SHARE * len(start.slices)
            if not (self._has_started or self.vet):
                self._pause_at += _WHILE_STARTING * self._work
                self._has_started = True
            yield start
            if not (again := self._take_in_rest(ranked)):
                break
            entry, ranked = again[-1], again
            if bookings.cost > self._pause_at:
                yield from self._pause()
        if hopeful.get(lane, 0) > 1 and self._too_long.get(lane, inf) > lane.shortest:
            hopeful[lane] -= 1
        else:
            hopeful.pop(lane, None)
        self._leave(entry)

    def _make_way(self, entry: Entry) -> bool:
        """Whether bookings have been moved to other nodes, so that it fits."""
        owners = self._owners
        if self.vet or not (owners and (way := self.bookings.make_way(entry))):
            return False
        for index, booking in way.moved.items():
            owner = owners[index]
            task = index - owners.index(owner, max(index - owner.tasks, 0))
            self._record(owner, (*owner.bookings[:task], booking, *owner.bookings[task + 1 :]))
        self._record(entry, (way.booking, *entry.bookings[1:]))  # So it starts just there.
        return True

    def _take_in_rest(self, started: Ranked) -> Ranked | None:
        """What is left of an array has new entries. Returns the one that takes this one's place."""
        again = None
        for entry in self._queue.entries_of(started[-1].job):
            self._taken_aside.add(entry)
            ranked = self.order.rank(entry)
            if entry.lane is started[-1].lane:
                again = ranked
            elif ranked > started:
                heappush(self._latecomers, ranked)
                self._unseen.add(entry.lane)
        return again

    def _start(self, entry: Entry, priority: int) -> Start | None:
        books, lane = self._books, entry.lane
        job, partition = books.state.jobs[entry.job], lane.kind.shape.partition
        if lacks_licences(books, lane.kind.shape):  # The plan has an overdue job's as free.
            return None
        if own := self._booked_elsewhere.get(entry.job):  # That is not in its own way.
            with self.bookings.plan.without(own):
                slices, minutes = self.bookings.place_now(entry)
        else:
            slices, minutes = self.bookings.place_now(entry)
        if not slices:
            return None
        return Start(job, partition, slices, lane.within_reservation(minutes, books.now), priority)

    def _leave(self, entry: Entry) -> None:
        """Unless this pass has started it, those behind must keep out of its way."""
        lane, bookings = entry.lane, self.bookings
        if not (entry.is_queued or entry in self._departed):
            return
        if not self.has_passed_over:
            self.has_passed_over = True
            self._survey()
        if lane.is_parked:
            if self.number and entry.bookings:
                self._record(entry, ())
            return
        if bookings.backfills or self.to_the_end:
            self._unbooked.append(entry)
        if not bookings.backfills and not lane.obstacle and lane.nodes & bookings.unfenced:
            bookings.unfenced &= ~lane.nodes
            for other in [other for other in self._hopeful if not other.nodes & bookings.unfenced]:
                del self._hopeful[other]

    def _book(self) -> Iterator[None]:
        bookings, unbooked, booked = self.bookings, self._unbooked, self._booked_elsewhere
        while unbooked:
            entry = unbooked.popleft()
            made: tuple[bytes, ...] = ()
            if (entry.is_queued or entry in self._departed) and entry.job not in booked:
                formers = iter(entry.bookings)
                while len(made) < entry.tasks and (one := bookings.book(entry, next(formers, b""))):
                    made += (one,)
                    self._owners.append(entry)
                    if bookings.cost > self._pause_at:
                        yield from self._pause()
            if self.number:
                self._record(entry, made)
            if made:
                if entry.has_siblings:
                    end = len(self._owners)
                    booked[entry.job] = range(end - len(made), end)
                if self.estimates and entry.is_queued and entry.bookings:
                    self._estimate(self.estimates, entry.job, entry.bookings[0])

    def _record(self, entry: Entry, made: tuple[bytes, ...]) -> None:
        """Any pass that then has other bookings than the entry's is told of those."""
        if entry.booked_by <= self.number:
            former, entry.bookings, entry.booked_by = entry.bookings, made, self.number
            if self.overrides and made != former:
                for rebookings in self.overrides:
                    rebookings.note(entry)
        elif made != entry.bookings:  # A later pass knows better.
            self.rebookings.note(entry)

    def _estimate(self, estimates: Estimates, job: int, booking: bytes) -> None:
        start, nodelist = booked_start(booking), ""
        if start >= ENDLESS_S:
            start = as_estimate(start, self._books.now)
        if len(estimates.in_line) < _JOBS_WITH_NODES:
            nodelist = self.bookings.nodelist(booked_nodes(booking))
        estimates.add((job, start, nodelist))

    def book_all(self, ahead: Iterable[Ranked]) -> bool:
        """Books these without starting them, so that `bookings` answers for a job behind.

        Returns False if that was more work than the pass may do without a pause.
        """
        self._unseen.clear()
        for *_, entry in ahead:
            self.bookings.cost += PER_ENTRY + entry.lane.judge(self._books)
            self._leave(entry)
            if self.bookings.cost > self._pause_at or any(True for _ in self._book()):
                return False
        return True
