"""Jobs that are alike in all but priority and time limit, so that what is learned of one holds for
the rest: how they can be placed, and what holds them all up."""

from collections import Counter
from collections.abc import Callable
from functools import reduce
from math import inf
from operator import or_
from typing import NamedTuple

from shoal_messages.answers import Error, Refused
from shoal_messages.jobs import JobSpec, Reason, Terms
from shoal_messages.limits import Measure
from shoal_messages.policy import Tres
from shoal_placement import MemoryUnit, NodeSet, Slice, Stock, Wish, nodes_in
from shoal_scheduler.decisions.books import Books
from shoal_scheduler.decisions.entitlements import small_enough
from shoal_scheduler.decisions.pacing import PER_LANE, PER_LAYOUT
from shoal_scheduler.decisions.quotas import Bound, Bounds, against_ever
from shoal_scheduler.decisions.reserving import access
from shoal_scheduler.decisions.shapes import Shape, fits_when_idle, grants, place, requests_for
from shoal_state import metering

FADING_S = 60  # How often a limit on minutes is looked at, as usage fades.


class Kind(NamedTuple):
    shape: Shape
    reservation: str
    bounds: Bounds
    minutes: int  # Only where a limit depends on it.


def kind_of(books: Books, spec: JobSpec, terms: Terms) -> Kind:
    quotas, shape = books.quotas, Shape(terms.partition, spec.resources, terms.size)
    if not quotas.in_force:
        return Kind(shape, spec.reservation, (), 0)
    bounds = quotas.bounds(quotas.subject(spec, terms.partition))
    is_timed = any(bound.is_on_minutes or bound.limit.measure is Measure.WALL for bound in bounds)
    return Kind(shape, spec.reservation, bounds, terms.minutes * is_timed)


class Lane:
    def __init__(self, kind: Kind, on_verdict: Callable[["Lane"], None]) -> None:
        self.kind, self.on_verdict = kind, on_verdict
        self.jobs: set[int] = set()
        self.listed_at = 0  # Its place in the queue's roster, while it has jobs.
        self._lengths: dict[int, int] = {}  # How many jobs take at least so many seconds.
        self._shortest = 0  # Until it is next asked for.
        self.obstacle = ""  # A reason that holds up the whole lane, apart from busy nodes.
        self.passed: Bound | None = None  # The limit, if that is the obstacle.
        self.is_parked = False  # No plan can tell when the obstacle will go.
        self.told = ""  # The obstacle, as its jobs' reasons have it.
        self.full_in = -1  # The epoch in which there was found to be no room.
        self._judged: object = None
        self._laid_out = -1

    @property
    def shortest(self) -> int:
        """The least time that any of its jobs takes, or 0 if it has none."""
        self._shortest = self._shortest or min(self._lengths, default=0)
        return self._shortest

    def add(self, job: int, seconds: int) -> None:
        self.jobs.add(job)
        if seconds not in self._lengths and not 0 < self._shortest < seconds:
            self._shortest, self.full_in = 0, -1
        self._lengths[seconds] = self._lengths.get(seconds, 0) + 1

    def remove(self, job: int, seconds: int) -> None:
        self.jobs.remove(job)
        self._lengths[seconds] -= 1
        if not self._lengths[seconds]:
            del self._lengths[seconds]
            self._shortest *= seconds != self._shortest

    def lay_out(self, books: Books) -> int:
        """Follows the configuration, and returns the work that took. Call it before all else.

        Raises Refused if the configuration has lost something that is named.
        """
        if self._laid_out == books.layout_version:
            return 0
        inventory, (shape, reservation, bounds, minutes) = books.inventory, self.kind
        within, self.barriers, closes_at = access(books, reservation)
        self.closes_at = closes_at or inf  # The end of its reservation.
        if bounds and shape.resources.exclusive:
            within &= small_enough(books, bounds, shape.partition, minutes)
        self.tres = metering.asked_for(shape.size, shape.partition, inventory.config)
        limits = {bound: books.holdings.stock_for(bound, self.tres) for bound in bounds}
        self.stocks = [*_licences(books, shape), *filter(None, limits.values())]
        self.unplanned = [bound for bound, stock in limits.items() if not stock]
        requests = requests_for(inventory, shape)
        # The ways to place it, best first, and the nodes that could take a part of it.
        self.wishes = [Wish(request, within, self.barriers, self.stocks) for request in requests]
        self.nodes: NodeSet = reduce(or_, (wish.suitable for wish in self.wishes))
        # For nodes that its limits count already, it takes nothing of those.
        self.footprints = [
            (footprint, bound.most)
            for bound in bounds
            if (footprint := books.quotas.footprint(bound))
        ]
        uncounted = {footprint.stock for footprint, _ in self.footprints}
        stocks = [each for each in self.stocks if each.stock not in uncounted]
        self.sharing_wishes = [
            Wish(request, within, self.barriers, stocks) for request in requests if uncounted
        ]
        # A booking counts against limits the most that it might be given.
        self.booked_tres, self.booked_stocks = self.tres, self.stocks
        self.booked_wishes = self.wishes
        is_sized = any(bound.limit.is_by_resource for bound in bounds)
        given = grants(inventory, shape, self.nodes) if is_sized else {}
        self.takes_all_memory = requests[0].demand.memory_unit is MemoryUnit.ALL
        may_vary = self.takes_all_memory or len(set(given.values())) > 1
        self.sizes = (list(given)[1:] or list(given)) if may_vary else []
        for tres in {each for each in given.values() if not against_ever(bounds, each, minutes)}:
            self.expect(books, tres)
        self._laid_out = books.layout_version
        return PER_LAYOUT * (1 + 2 * len(given)) + shape.size.nodes * len(given)

    def expect(self, books: Books, given: Tres) -> None:
        """Has its bookings count at least so much against its limits."""
        if (most := Tres(*map(max, self.booked_tres, given))) != self.booked_tres:
            limits = filter(None, (books.holdings.stock_for(b, most) for b in self.kind.bounds))
            stocks = [*_licences(books, self.kind.shape), *limits]
            self.booked_tres, self.booked_stocks = most, stocks
            self.booked_wishes = [
                Wish(wish.request, wish.suitable, self.barriers, stocks) for wish in self.wishes
            ]

    def judge(self, books: Books) -> int:
        """Brings its obstacle up to date. Returns the work that took."""
        used = books.state.licenses_used
        conditions = (
            books.standing_version,
            self.kind.bounds
            and (
                books.quotas.version,
                bool(self.footprints) and books.epoch,
                books.now // FADING_S,
            ),
            tuple(used.values()) if self.kind.shape.resources.licenses else (),
        )
        if self._judged == conditions:
            return 0
        work = PER_LANE + self.lay_out(books)
        self._judged, self.passed = conditions, None
        self.obstacle = self._obstacle(books)
        self.is_parked = self.obstacle is Reason.NODES_UNAVAILABLE
        self.is_parked |= bool(self.passed and not self.can_foresee(books, self.passed))
        self.on_verdict(self)
        return work

    def can_foresee(self, books: Books, bound: Bound) -> bool:
        """Whether a plan can tell when the limit will have room."""
        fades = bound.is_on_minutes and books.state.config.half_life_s
        return bool(fades) or bound not in self.unplanned

    def _obstacle(self, books: Books) -> str:
        shape, reservation, bounds, minutes = self.kind
        usable = self.nodes & books.available
        if not fits_when_idle(books.inventory, shape, usable):
            return Reason.NODES_UNAVAILABLE
        nodes = 0
        if self.footprints:
            requests = [wish.request for wish in self.wishes]
            allowed = self.affordable(nodes_in(place(books.load, requests, usable)))
            nodes = nodes_in(place(books.load, requests, usable & allowed))
        if bound := books.quotas.against_starting(bounds, self.tres, minutes, books.now, nodes):
            self.passed = bound
            return bound.code
        if (own := books.state.register.reservations.get(reservation)) and own.start > books.now:
            return Reason.RESERVATION
        return Reason.LICENSES if lacks_licences(books, shape) else ""

    def affordable(self, wanted: NodeSet) -> NodeSet:
        """The nodes that its limits count already, and as many `wanted` as they have room for."""
        allowed = -1
        for footprint, most in self.footprints:
            extra = wanted & ~footprint.nodes
            for _ in range(min(extra.bit_count(), (extra | footprint.nodes).bit_count() - most)):
                extra &= extra - 1
            allowed &= footprint.nodes | extra
        return allowed

    def within_reservation(self, minutes: int, now: float) -> int:
        if now + 60 * minutes <= self.closes_at:
            return minutes
        return max(int(self.closes_at - now) // 60, 1)


def passes_limit(books: Books, lane: Lane, slices: list[Slice], minutes: int) -> bool:
    """A job may be given more than it asked for. If that passes a limit, its lane waits."""
    if not (bounds := lane.kind.bounds):
        return False
    tres = books.inventory.tres_of(slices, lane.kind.shape.partition)
    if bound := books.quotas.against_starting(bounds, tres, minutes, books.now, nodes_in(slices)):
        lane.obstacle, lane.passed = bound.code, bound
        lane.is_parked = not lane.can_foresee(books, bound) or bool(
            against_ever(bounds, tres, minutes)
        )
        if not lane.is_parked:
            lane.expect(books, tres)
        lane.on_verdict(lane)
    return bound is not None


def _licences(books: Books, shape: Shape) -> list[Stock]:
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
    return any(used.get(names[at], 0) + n > total for at, n, total in _licences(books, shape))
