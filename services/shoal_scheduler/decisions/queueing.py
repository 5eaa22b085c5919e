"""The jobs that could start, by priority and by kind.

Priorities move with time, but never among the jobs of one payer with one fixed part. Each such
group is kept in order, and the groups are merged when the queue is read. Jobs that are alike in all
but priority and time limit share a lane, so that what is learned of one holds for the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce
from heapq import merge
from itertools import islice
from math import inf
from operator import or_
from typing import NamedTuple

from msgspec import Struct, field
from sortedcontainers import SortedList

from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import Reason, Terms
from shoal_messages.policy import Payer, Tres
from shoal_placement import Barrier, NodeSet, Stock, Wish
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.entitlements import small_enough
from shoal_scheduler.decisions.quotas import Bound, Subject
from shoal_scheduler.decisions.ranking import standing
from shoal_scheduler.decisions.reserving import access
from shoal_scheduler.decisions.shapes import Shape, place, requests_for
from shoal_state import Job, metering, priority
from shoal_state.fair_tree import fair_shares

MAX_PLANNED_TASKS = 1000  # Of one array.
_BATCH = 128
_PAYERS_PER_S = 100  # Fair shares are worked out afresh no more often than this allows.
FADING_S = 60  # How often a limit on minutes is looked at, as usage fades.


class Kind(NamedTuple):
    shape: Shape
    reservation: str
    subject: Subject | None  # These two only where there are limits.
    minutes: int


class Lane(Struct, eq=False):
    kind: Kind
    wishes: list[Wish]  # The ways to place it, best first.
    nodes: NodeSet  # Those that could take part of such a job.
    barriers: list[Barrier]
    tres: Tres
    closes_at: float  # The end of its reservation.
    unplanned: list[Bound]  # Its limits that are not stocks in the plan.
    jobs: set[int] = set()
    shortest: Counter[int] = field(default_factory=Counter)  # Jobs, by the least time they take.
    obstacle: str = ""  # A reason that holds up the whole lane, apart from busy nodes.
    passed: Bound | None = None  # The limit, if that is the obstacle.
    is_parked: bool = False  # No plan can tell when the obstacle will go.
    told: str = ""
    judged: object = None
    has_nodes_in: tuple[NodeSet, bool] | None = None
    full_in: int = -1  # The epoch in which there was found to be no room.

    def within_reservation(self, minutes: int, now: float) -> int:
        return int(min(minutes, max((self.closes_at - now) / 60, 1)))


class Entry(NamedTuple):
    """A job's place in one partition. It sorts by its first four fields."""

    since: float
    array: int
    task: int
    job: int
    seconds: int
    least_seconds: int  # With --time-min.
    tasks: int  # To be booked.
    lane: Lane
    places: list[tuple["Group", "Entry"]]  # All of the job's. Empty once it has left the queue.

    def unreserved(self, now: float) -> NodeSet:
        """Those of its nodes that no reservation would keep it from, if it started now."""
        usable = self.lane.nodes
        for nodes, start, end in self.lane.barriers:
            usable &= ~nodes if now < end and start < now + self.seconds else -1
        return usable


class Group(NamedTuple):
    partition: str
    standing: int
    payer: Payer | None  # None if its priority does not move.
    fixed: int


# Minus its standing and its priority; its array, task, id and partition; and the entry.
Ranked = tuple[int, int, int, int, int, str, Entry]


class Queue:
    def __init__(self, books: Books) -> None:
        self._books, self._weights = books, priority.weights(books.state.config)
        self._lanes: dict[Kind, Lane] = {}
        self._groups: dict[str, dict[Group, SortedList[Entry]]] = defaultdict(dict)
        self._places: dict[int, list[tuple[Group, Entry]]] = {}
        self._shares: dict[Payer, float] = {}
        self._shares_until = 0.0
        self.unexplained: set[int] = set()  # Jobs whose reason may have changed.

    def add(self, job: Job, options: list[Terms]) -> None:
        """Raises Refused if the configuration has lost something that the job names."""
        books, state = self._books, self._books.state
        lanes = [self.lane(job, terms) for terms in options]
        moves = self._weights.age or self._weights.fair_share
        payer = state.register.payer(job.spec) if moves and priority.accrues(job) else None
        if payer and payer not in self._shares:
            self._shares_until = 0
        since = (job.eligible_at or books.now) if payer and self._weights.age else 0
        throttle = state.arrays[job.array_id].throttle if job.tasks else 1
        tasks = min(len(job.tasks or [job]), throttle or MAX_PLANNED_TASKS, MAX_PLANNED_TASKS)
        places = self._places[job.id] = []
        for terms, lane in zip(options, lanes, strict=True):
            rank, fixed = standing(state, job, terms), priority.fixed_part(state, job, terms)
            group = Group(terms.partition, rank, payer, fixed)
            least = min(job.spec.min_minutes or terms.minutes, terms.minutes)
            key = since, job.array_id or job.id, job.first_task, job.id
            entry = Entry(*key, 60 * terms.minutes, 60 * least, tasks, lane, places)
            groups = self._groups[terms.partition]
            if group not in groups:
                groups[group] = SortedList()
            groups[group].add(entry)
            places.append((group, entry))
            lane.jobs.add(job.id)
            lane.full_in = lane.full_in if entry.least_seconds in lane.shortest else -1
            lane.shortest[entry.least_seconds] += 1
        self.unexplained.add(job.id)

    def remove(self, job_id: int) -> bool:
        """Whether the job was in the queue."""
        if not (places := self._places.pop(job_id, None)):
            return False
        for group, entry in places:
            groups, lane = self._groups[group.partition], entry.lane
            groups[group].remove(entry)
            if not groups[group]:
                del groups[group]
            lane.jobs.remove(job_id)
            lane.shortest[entry.least_seconds] -= 1
            if not lane.shortest[entry.least_seconds]:
                del lane.shortest[entry.least_seconds]
        places.clear()
        return True

    def entries_of(self, job_id: int) -> list[Entry]:
        return [entry for _, entry in self._places.get(job_id, ())]

    def lane(self, job: Job, terms: Terms) -> Lane:
        quotas, shape = self._books.quotas, Shape(terms.partition, job.spec.resources, terms.size)
        subject = quotas.subject(job.spec, terms.partition) if quotas.in_force else None
        subject = subject if subject and quotas.bounds(subject) else None
        kind = Kind(shape, job.spec.reservation, subject, terms.minutes if subject else 0)
        if kind not in self._lanes:
            self._lanes[kind] = new_lane(self._books, kind)
        return self._lanes[kind]

    def lanes(self) -> list[Lane]:
        """Those that hold a job, each with its obstacle up to date."""
        books, lanes = self._books, self._lanes.values()
        busy = [lane for lane in lanes if lane.jobs]
        if len(lanes) > 2 * len(busy) + 1000:
            self._lanes = {lane.kind: lane for lane in busy}
        licences = tuple(books.state.licenses_used.values())
        conditions = books.standing_version, books.quotas.version, licences, books.now // FADING_S
        for lane in busy:
            if lane.judged != conditions:
                lane.judged, lane.passed = conditions, None
                lane.obstacle = self._obstacle(lane)
                lane.is_parked = (
                    lane.obstacle is Reason.NODES_UNAVAILABLE or lane.passed in lane.unplanned
                )
        return busy

    def _obstacle(self, lane: Lane) -> str:
        books, (shape, reservation, subject, minutes) = self._books, lane.kind
        if not lane.has_nodes_in or lane.has_nodes_in[0] != books.available:
            requests, usable = requests_for(books.inventory, shape), lane.nodes & books.available
            lane.has_nodes_in = books.available, bool(place(books.inventory.idle, requests, usable))
        if not lane.has_nodes_in[1]:
            return Reason.NODES_UNAVAILABLE
        if subject and (
            bound := books.quotas.against_starting(subject, lane.tres, minutes, books.now)
        ):
            lane.passed = bound
            return bound.code
        if (own := books.state.register.reservations.get(reservation)) and own.start > books.now:
            return Reason.RESERVATION
        return Reason.LICENSES if lacks_licences(books, shape) else ""

    @property
    def partitions(self) -> list[str]:
        return [name for name, groups in self._groups.items() if groups]

    def in_order(self, partitions: Iterable[str]) -> Iterator[Ranked]:
        """The queue may change meanwhile: entries that have left may come, and new ones may."""
        books = self._books
        streams = [(g, entries) for name in partitions for g, entries in self._groups[name].items()]
        if streams and self._weights.fair_share and books.now >= self._shares_until:
            self._shares = fair_shares(books.state, books.now)
            self._shares_until = books.now + len(self._shares) / _PAYERS_PER_S
        ranked = [self._ranked(group, entries) for group, entries in streams]
        return ranked[0] if len(ranked) == 1 else merge(*ranked)

    def _ranked(self, group: Group, entries: "SortedList[Entry]") -> Iterator[Ranked]:
        config, now, age_weight = self._books.state.config, self._books.now, self._weights.age
        share = self._shares.get(group.payer, 0) if group.payer else 0
        base, batch = group.fixed + int(self._weights.fair_share * share), list(islice(entries, 8))
        last_since, total = 0.0, base
        while batch:
            for entry in batch:
                since, array, task, job = entry[:4]
                if since != last_since:
                    last_since = since
                    total = base + int(age_weight * priority.age_factor(config, since, now))
                yield -group.standing, -total, array, task, job, group.partition, entry
            onward = entries.irange((since, array, task, job + 1))  # type: ignore[arg-type]
            batch = list(islice(onward, _BATCH))


def _stocks(books: Books, shape: Shape) -> list[Stock]:
    wanted: Counter[str] = Counter()
    for licence in shape.resources.licenses:
        wanted[licence.name] += licence.count
    if gone := wanted.keys() - books.holdings.licences.keys():
        raise Refused(Error.LICENSES, f"there is no licence {gone.pop()}")
    return [books.holdings.licences[name]._replace(wanted=count) for name, count in wanted.items()]


def lacks_licences(books: Books, shape: Shape) -> bool:
    if not shape.resources.licenses:
        return False
    used, names = books.state.licenses_used, list(books.holdings.licences)
    return any(used.get(names[at], 0) + n > total for at, n, total in _stocks(books, shape))


def new_lane(books: Books, kind: Kind) -> Lane:
    inventory, shape = books.inventory, kind.shape
    within, barriers, closes_at = access(books, kind.reservation)
    if kind.subject and shape.resources.exclusive:
        within &= small_enough(books, kind.subject, kind.minutes)
    tres = metering.asked_for(shape.size, shape.partition, inventory.config)
    bounds = books.quotas.bounds(kind.subject) if kind.subject else ()
    limits = {bound: books.holdings.stock_for(bound, tres) for bound in bounds}
    stocks = [*_stocks(books, shape), *filter(None, limits.values())]
    wishes = [
        Wish(inventory.idle, request, within, barriers, stocks)
        for request in requests_for(inventory, shape)
    ]
    nodes = reduce(or_, (wish.suitable for wish in wishes))
    unplanned = [bound for bound, stock in limits.items() if not stock]
    return Lane(kind, wishes, nodes, barriers, tres, closes_at or inf, unplanned)
