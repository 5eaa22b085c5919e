"""The jobs that could start, by priority and by lane."""

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from math import inf
from operator import attrgetter

from msgspec.structs import replace
from sortedcontainers import SortedKeyList

from shoal_config.model import Config
from shoal_messages.jobs import JobSpec, Terms
from shoal_messages.policy import Payer
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.lanes import Kind, Lane, kind_of
from shoal_scheduler.decisions.ordering import Entry, Group, Key, Lineup, Order, Ranked, tie_break
from shoal_scheduler.decisions.pacing import PER_HEAD, PER_TREE_STEP, spend
from shoal_scheduler.decisions.ranking import standing
from shoal_scheduler.decisions.rosters import Roster
from shoal_scheduler.decisions.tables import Table
from shoal_scheduler.decisions.verdicts import Verdicts
from shoal_state import Job, State, priority
from shoal_state.fair_tree import FairTree

MAX_PLANNED_TASKS = 1000  # Of one array.
# Priorities are worked out afresh no more often than these allow.
_PAYERS_PER_S, _GROUPS_PER_S = 100, 1000
_AGING_S = 60  # How often age alone calls for a new plan.
_SPARE_LANES, _LANES_SWEPT = 1000, 4
_KEY = attrgetter("key")


class Queue:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._lanes = Table[Kind, Lane]()
        self._to_sweep: deque[Lane] = deque()  # Every lane. An OrderedDict is slow to grow.
        self.roster = Roster()
        self._groups: dict[Group, SortedKeyList[Entry, Key]] = {}
        self._groups_in: Counter[str] = Counter()  # By partition.
        self._entries = Table[int, tuple[Entry, ...]]()
        self.verdicts = Verdicts()
        self.work = 0  # Spent on laying out lanes.
        self.version = 0  # Changes with its jobs and their order.
        self.reweigh()
        # The one in force, and any that is being made to follow it.
        self._lineups = [Lineup(Order(Config(), self._weights, {}, 0), self._groups)]
        self._ranking: Iterator[int] | None = None

    def reweigh(self) -> None:
        """After a change of policy or configuration."""
        self._weights = priority.weights(self._books.state.config)
        self._ranked_until = -inf

    @property
    def order(self) -> Order:
        return self._lineups[0].order

    @property
    def is_ranked(self) -> bool:
        """By the present configuration, if not by the latest usage."""
        return self.order.config is self._books.state.config

    @property
    def is_being_ranked(self) -> bool:
        return self._ranking is not None or self._ranked_until == -inf

    def follow_priorities(self, work: int) -> bool:
        """One turn's share of ranking afresh. Returns whether the order may have changed."""
        self._lineups[0].place_all()
        if not self._ranking and self._books.now > self._ranked_until:
            self._ranking = self._rank()
        before = self.version
        if self._ranking and spend(self._ranking, work):
            self._ranking = None
        return self.version != before

    def _rank(self) -> Iterator[int]:
        state, now, weights, old = self._books.state, self._books.now, self._weights, self.order
        config, self._ranked_until = state.config, inf
        shares = (yield from _fair_shares(state, now)) if weights.fair_share else {}
        yield len(shares)  # For dropping the tree.
        has_aged = bool(weights.age) and now // _AGING_S != old.now // _AGING_S
        has_changed = has_aged or shares != old.shares
        yield len(shares)
        self._lineups.append(lineup := Lineup(Order(config, weights, shares, now), self._groups))
        while lineup.unplaced:
            lineup.place_one()
            yield PER_HEAD
        former = self._lineups.pop(0)
        self.version += has_changed and bool(self._groups)
        if weights.fair_share or weights.age:
            pause_s = len(shares) / _PAYERS_PER_S + len(self._groups) / _GROUPS_PER_S
            self._ranked_until = min(self._ranked_until, now + pause_s)
        yield from former.take_apart()

    def entry_for(self, job: Job, terms: Terms) -> Entry:
        """Raises Refused if the configuration has lost something that the job names."""
        state, weights = self._books.state, self._weights
        moves = (weights.age or weights.fair_share) and priority.accrues(job)
        payer = state.register.payer(job.spec) if moves else None
        if payer and weights.fair_share and payer not in self.order.shares:
            self._ranked_until = -inf
        since = (job.eligible_at or self._books.now) if payer and weights.age else 0
        fixed = priority.fixed_part(state, job, terms)
        return Entry(
            (since, tie_break(job, terms.partition)),
            job.id,
            job.first_task,
            60 * terms.minutes,
            60 * min(job.spec.min_minutes or terms.minutes, terms.minutes),
            self._tasks_to_book(job),
            self.lane(job.spec, terms),
            Group(terms.partition, standing(state, job, terms), payer, fixed),
            self._books.inventory.pool,
            len(job.terms) > 1,
        )

    def _tasks_to_book(self, job: Job) -> int:
        if job.tasks is None:
            return 1
        throttle = self._books.state.arrays[job.array_id].throttle
        return min(len(job.tasks), throttle or MAX_PLANNED_TASKS, MAX_PLANNED_TASKS)

    def add(self, job: Job, options: list[Terms], former: tuple[Entry, ...]) -> tuple[Entry, ...]:
        """It keeps the bookings of its `former` entries. Raises Refused as `entry_for` does."""
        entries = tuple([self.entry_for(job, terms) for terms in options])
        self._entries.part_for(job.id)[job.id] = entries
        for entry, old in zip(entries, former, strict=False):
            has_lost_a_task = entry.first_task != old.first_task
            entry.bookings = old.bookings[has_lost_a_task:] if old.pool is entry.pool else ()
        for entry in entries:
            group, lane = entry.group, entry.lane
            if (members := self._groups.get(group)) is None:
                members = self._groups[group] = SortedKeyList(key=_KEY)
                self._groups_in[group.partition] += 1
            members.add(entry)
            self._note_change(group)
            if not lane.jobs:
                self.roster.add(lane)
            lane.add(job.id, entry.least_seconds)
        return entries

    def remove(self, job_id: int) -> tuple[Entry, ...]:
        entries = self._entries.part_for(job_id).pop(job_id, ())
        for entry in entries:
            group, lane = entry.group, entry.lane
            if len(members := self._groups[group]) > 1:
                members.remove(entry)
            else:
                del self._groups[group]
                self._groups_in[group.partition] -= 1
            self._note_change(group)
            lane.remove(job_id, entry.least_seconds)
            if not lane.jobs:
                self.roster.remove(lane)
            entry.is_queued = False
        return entries

    def drop_first_task(self, job: Job, former: Entry) -> Entry:
        """For an array that has lost it, and has not changed otherwise. It keeps its lane."""
        key = former.key[0], tie_break(job, former.group.partition)
        rest = replace(
            former,
            key=key,
            first_task=job.first_task,
            tasks=self._tasks_to_book(job),
            bookings=former.bookings[1:],
            booked_by=0,
        )
        members = self._groups[former.group]
        members.add(rest)
        members.remove(former)
        former.is_queued = False
        self._entries.part_for(job.id)[job.id] = (rest,)
        self._note_change(former.group)
        return rest

    def _note_change(self, group: Group) -> None:
        self.version += 1
        for lineup in self._lineups:
            lineup.unplaced[group] = None

    def entries_of(self, job_id: int) -> tuple[Entry, ...]:
        return self._entries.part_for(job_id).get(job_id, ())

    def lane(self, spec: JobSpec, terms: Terms) -> Lane:
        kind = kind_of(self._books, spec, terms)
        if not (lane := (known := self._lanes.part_for(hash(kind.shape))).get(kind)):
            self._forget_a_few_lanes()
            lane = known[kind] = Lane(kind, self.verdicts.note)
            self._to_sweep.append(lane)
        self.work += lane.lay_out(self._books)
        return lane

    def _forget_a_few_lanes(self) -> None:
        """Freeing all the empty ones at once would hold up a turn."""
        empty = len(self._to_sweep) - len(self.roster.lanes)
        for _ in range(_LANES_SWEPT if empty > _SPARE_LANES else 0):
            if (lane := self._to_sweep.popleft()).jobs:
                self._to_sweep.append(lane)
            else:
                del self._lanes.part_for(hash(lane.kind.shape))[lane.kind]

    @property
    def partitions(self) -> list[str]:
        return [name for name, groups in self._groups_in.items() if groups]

    def in_order(
        self, partitions: Iterable[str], charge: Callable[[int], None] = lambda _work: None
    ) -> Iterator[Ranked]:
        return self._lineups[0].read(partitions, charge)


def _fair_shares(state: State, now: float) -> Generator[int, None, dict[Payer, float]]:
    tree = FairTree(state, now)
    yield from (PER_TREE_STEP for _ in tree.steps())
    return tree.fair_shares
